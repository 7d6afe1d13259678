//! A bash started ahead of its command, since starting bash is most of what a short command costs.
//!
//! It is started only once the last command is wholly gone, so no command can see it or tamper with it.

use std::io;

use super::{
    Agent,
    process::{Process, Streams},
};
use crate::wire::Start;

/// What a pipe always takes in one write.
const MAX_SCRIPT_BYTES: usize = 4096;

pub struct Spare(Process, Streams);

impl Spare {
    pub fn start(agent: &Agent) -> io::Result<Self> {
        // It leaves the shell as `bash -c` would: the same variable holds the script, and the clock starts with it.
        let waiting = format!(
            "read -r -N {MAX_SCRIPT_BYTES} BASH_EXECUTION_STRING; exec < /dev/null; SECONDS=0; \
             eval -- \"$BASH_EXECUTION_STRING\""
        );
        let (process, streams) = Process::spawn(agent, &Start { script: Some(waiting), ..Start::default() }, true)?;
        Ok(Self(process, streams))
    }

    /// Gives it a command to run. If it cannot take this one, it is killed.
    pub fn run(self, start: &Start) -> Option<(Process, Streams)> {
        let Self(process, mut streams) = self;
        let script = start.script.as_ref().filter(|script| script.len() <= MAX_SCRIPT_BYTES && start.env.is_empty())?;
        rustix::io::write(streams.stdin.take()?, script.as_bytes()).ok()?;
        Some((process, streams))
    }
}
