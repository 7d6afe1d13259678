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
    #[allow(unsafe_code, reason = "sessions and limits can only be set between fork and exec")]
    pub fn spawn(&Agent { ref bash, ref setup, jailed, .. }: &Agent, start: &Start) -> io::Result<(Self, Streams)> {
        let mut command = Command::new(bash);
        // No start-up file, so that one command cannot leave code for the next to run unasked.
        command.arg0("bash").args(["--noprofile", "--norc"]).env_clear().envs(&setup.env).envs(&start.env);
        let streams = connect(&mut command, start)?;

        let limits = setup.jail.as_ref().map(limits).unwrap_or_default();
        let terminal = start.window.is_some();
        // SAFETY: the closure makes only system calls, and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                process::setsid()?;
                if terminal {
                    process::ioctl_tiocsctty(rustix::stdio::stdin())?;
                }
                Ok(limits.iter().try_for_each(|(resource, limit)| process::setrlimit(*resource, *limit))?)
            });
        }
        let pid = Pid::from_child(&command.spawn()?);
        if jailed.is_some() {
            // If the machine runs short of memory, the command should go before the executor. There may be no /proc.
            let _ = std::fs::write(format!("/proc/{}/oom_score_adj", pid.as_raw_nonzero()), "1000");
        }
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
        loop {
            let _ = process::kill_process_group(group, Signal::KILL);
            match process::wait(WaitOptions::empty()) {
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

fn limits(jail: &Confinement) -> Vec<(Resource, Rlimit)> {
    let wanted = [
        (Resource::Nproc, jail.processes),
        (Resource::Data, Some(jail.memory_bytes)),
        (Resource::Nofile, Some(OPEN_FILES)),
        (Resource::Core, Some(0)),
    ];
    let lowered = |(resource, limit): (Resource, Option<u64>)| {
        let limit = Some(limit?.min(process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        Some((resource, Rlimit { current: limit, maximum: limit }))
    };
    wanted.into_iter().filter_map(lowered).collect()
}

fn connect(command: &mut Command, start: &Start) -> io::Result<Streams> {
    if let Some(window) = start.window {
        let (ours, theirs) = open_terminal()?;
        resize(&ours, window);
        command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
        return Ok(Streams { stdin: Some(writer(&ours)?), stdout: Some(reader(&ours)?), stderr: None });
    }
    let (stdout, their_stdout) = io::pipe()?;
    let stdout = Some(reader(stdout)?);
    if let Some(script) = &start.script {
        let (stderr, their_stderr) = io::pipe()?;
        command.args(["-c", "--", script]).stdin(Stdio::null()).stdout(their_stdout).stderr(their_stderr);
        Ok(Streams { stdin: None, stdout, stderr: Some(reader(stderr)?) })
    } else {
        let (their_stdin, stdin) = io::pipe()?;
        command.stdin(their_stdin).stdout(their_stdout.try_clone()?).stderr(their_stdout);
        Ok(Streams { stdin: Some(writer(stdin)?), stdout, stderr: None })
    }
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
