//! Joins a sandbox's shell to this process's standard streams.

use std::io::{self, IsTerminal, Read, Write};

use preflight_proto::v1::{SandboxExit, SandboxShell, SandboxWindow};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use super::{Control, Error, Sandbox};
use crate::wire::CHUNK;

impl Sandbox {
    /// Runs a shell on standard input and output: with a terminal if there is one, else reading a script.
    pub async fn attach(&mut self) -> Result<SandboxExit, Error> {
        let raw = Raw::enter();
        let term = std::env::var("TERM").ok().filter(|_| raw.is_some());
        let env = term.map(|term| ("TERM".to_owned(), term)).into_iter().collect();
        let shell = SandboxShell { window: raw.as_ref().map(|_| window()), env };
        let show = |data: &[u8]| drop(io::stdout().write_all(data).and_then(|()| io::stdout().flush()));
        self.shell(shell, type_into, show).await
    }
}

async fn type_into(control: Control) {
    // A thread of its own, because a read of standard input cannot be cancelled and must not hold up the runtime.
    let (sender, mut typed) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        while let Ok(count @ 1..) = io::stdin().read(&mut buffer)
            && sender.blocking_send(buffer[..count].to_vec()).is_ok()
        {}
    });
    let mut resized = signal(SignalKind::window_change()).ok();
    loop {
        tokio::select! {
            data = typed.recv() => match data {
                Some(data) => control.input(data).await,
                None => return control.input([]).await,
            },
            Some(()) = async { resized.as_mut()?.recv().await } => control.resize(window()).await,
        }
    }
}

fn window() -> SandboxWindow {
    let size = termios::tcgetwinsize(io::stdin()).ok().filter(|size| size.ws_col > 0);
    let (rows, columns) = size.map_or((24, 80), |size| (size.ws_row, size.ws_col));
    SandboxWindow { rows: rows.into(), columns: columns.into() }
}

/// While it is held, every key goes to the sandbox, Ctrl-C included.
struct Raw(Termios);

impl Raw {
    fn enter() -> Option<Self> {
        let before = termios::tcgetattr(io::stdin()).ok().filter(|_| io::stdout().is_terminal())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok()?;
        Some(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // Flush, so that no reply which the sandbox provoked from the terminal is left for the user's own shell.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Flush, &self.0);
    }
}
