//! Starts a bash, and ends everything that it started.

use std::{
    fs::File,
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Command, Stdio},
};

use preflight_proto::v1::SandboxWindow;
use rustix::{
    fs::{Mode, OFlags},
    io::{Errno, FdFlags},
    process::{self, Pid, Resource, Rlimit, Signal, WaitOptions, WaitStatus},
    pty::{self, OpenptFlags},
    termios::{self, Winsize},
};
use tokio::net::unix::pipe;

use super::{Agent, Jailed, reader, writer};
use crate::wire::{Confinement, Start};

const OPEN_FILES: u64 = 1024;

/// A running bash. Dropping it kills whatever is left.
pub struct Process {
    pid: Pid,
    jailed: Option<Jailed>,
    exit_code: Option<i32>,
}

/// The agent's ends of a process's standard streams.
pub struct Streams {
    pub stdin: Option<pipe::Sender>,
    pub stdout: Option<pipe::Receiver>,
    pub stderr: Option<pipe::Receiver>,
}

impl Process {
    #[allow(unsafe_code, reason = "a session can only be started between fork and exec")]
    pub fn spawn(
        &Agent { ref bash, ref setup, jailed, .. }: &Agent,
        start: &Start,
        has_input: bool,
    ) -> io::Result<(Self, Streams)> {
        let mut command = Command::new(bash);
        // No start-up file, so that one command cannot leave code for the next to run unasked.
        command.arg0("bash").args(["--noprofile", "--norc"]).env_clear().envs(&setup.env).envs(&start.env);
        let streams = connect(&mut command, start, has_input)?;

        // A closure forces a full fork, which is slower. A jail has no terminal for a plain command to be kept from.
        let terminal = start.window.is_some();
        if terminal || jailed.is_none() {
            // SAFETY: the closure makes only system calls, and allocates nothing.
            unsafe {
                command.pre_exec(move || {
                    process::setsid()?;
                    if terminal {
                        process::ioctl_tiocsctty(rustix::stdio::stdin())?;
                    }
                    Ok(())
                });
            }
        } else {
            command.process_group(0);
        }
        let pid = Pid::from_child(&command.spawn()?);
        Ok((Self { pid, jailed, exit_code: None }, streams))
    }

    /// Reaps what has ended, orphans included, and says whether bash itself has.
    pub fn has_ended(&mut self) -> bool {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            self.note(pid, status);
        }
        self.exit_code.is_some()
    }

    /// Kills and reaps everything that the command started, and gives bash's exit code.
    pub fn finish(&mut self) -> i32 {
        // In a jail, signalling "group 1" is kill(-1): every process but the agent, whatever session it moved to.
        let group = if self.jailed.is_some() { Pid::INIT } else { self.pid };
        // Every process in a jail descends from the agent, so there it is enough to find that it has no child.
        let mut look_first = self.jailed.is_some();
        loop {
            if !look_first {
                let _ = process::kill_process_group(group, Signal::KILL);
            }
            match process::wait(if std::mem::take(&mut look_first) {
                WaitOptions::NOHANG
            } else {
                WaitOptions::empty()
            }) {
                Ok(Some((pid, status))) => self.note(pid, status),
                Ok(None) | Err(Errno::INTR) => {}
                Err(_) => return *self.exit_code.get_or_insert(128 + Signal::KILL.as_raw()),
            }
        }
    }

    fn note(&mut self, pid: Pid, status: WaitStatus) {
        if pid == self.pid {
            self.exit_code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.exit_code.is_none() {
            self.finish();
        }
    }
}

/// Set on the agent, from which every command inherits them.
pub fn limit(jail: &Confinement) -> io::Result<()> {
    let wanted = [(Resource::Data, jail.memory_bytes), (Resource::Nofile, OPEN_FILES), (Resource::Core, 0)];
    for (resource, limit) in wanted.into_iter().chain(jail.processes.map(|limit| (Resource::Nproc, limit))) {
        let limit = Some(limit.min(process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

fn connect(command: &mut Command, start: &Start, has_input: bool) -> io::Result<Streams> {
    if let Some(window) = start.window {
        let (ours, theirs) = open_terminal()?;
        resize(&ours, window);
        command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
        return Ok(Streams { stdin: Some(writer(&ours)?), stdout: Some(reader(&ours)?), stderr: None });
    }
    let mut streams = Streams { stdin: None, stdout: None, stderr: None };
    command.stdin(Stdio::null());
    if has_input {
        let (theirs, ours) = io::pipe()?;
        command.stdin(theirs);
        streams.stdin = Some(writer(ours)?);
    }
    let (ours, their_stdout) = io::pipe()?;
    streams.stdout = Some(reader(ours)?);
    if let Some(script) = &start.script {
        let (ours, theirs) = io::pipe()?;
        command.args(["-c", "--", script]).stderr(theirs);
        streams.stderr = Some(reader(ours)?);
    } else {
        command.stderr(their_stdout.try_clone()?);
    }
    command.stdout(their_stdout);
    Ok(streams)
}

fn open_terminal() -> io::Result<(OwnedFd, File)> {
    let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&ours, FdFlags::CLOEXEC)?;
    pty::grantpt(&ours)?;
    pty::unlockpt(&ours)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let theirs = rustix::fs::open(pty::ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
    Ok((ours, theirs.into()))
}

/// Does nothing to a pipe.
pub fn resize(terminal: impl std::os::fd::AsFd, window: SandboxWindow) {
    let clamp = |size: u32| size.try_into().unwrap_or(u16::MAX);
    let size = Winsize { ws_row: clamp(window.rows), ws_col: clamp(window.columns), ws_xpixel: 0, ws_ypixel: 0 };
    let _ = termios::tcsetwinsize(terminal, size);
}
