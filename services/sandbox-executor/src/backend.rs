//! What a backend must do. Nothing here assumes that the sandbox is on this machine.
//!
//! The service validates every request, caps output, counts sandboxes and keeps a deadline of its own, so a backend
//! does none of that.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use preflight_proto::v1::{SandboxCleanup, SandboxWindow};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{Settings, proxy::Proxy};

/// Why a backend did not do what was asked. A command's own failure is never one of these.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request was at fault, and the sandbox is unharmed.
    #[error("{0}")]
    Refused(String),
    /// No sandbox can be had until the operator acts.
    #[error("the sandbox cannot start, so nothing was run: {cause}. {remedy}")]
    CannotStart {
        /// What went wrong.
        cause: String,
        /// What to do about it.
        remedy: &'static str,
    },
    /// The sandbox is gone, or can no longer be trusted.
    #[error("the sandbox was lost: {0}")]
    Lost(String),
}

impl Error {
    pub(crate) fn cannot_start(cause: impl fmt::Display, remedy: &'static str) -> Self {
        Self::CannotStart { cause: cause.to_string(), remedy }
    }
}

/// What a backend is built from.
#[derive(Clone)]
pub struct Context {
    pub settings: Arc<Settings>,
    /// The test namespace. It also tells apart installations that share an engine or an account.
    pub namespace: String,
}

impl Context {
    /// Runs a backend's one-time look at the host, off the async threads.
    pub async fn blocking<T: Send + 'static>(&self, work: fn(&Self) -> Result<T, Error>) -> Result<T, Error> {
        let context = self.clone();
        tokio::task::spawn_blocking(move || work(&context)).await.map_err(|error| Error::Lost(error.to_string()))?
    }
}

/// A place where sandboxes run.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Learns, before anyone needs a sandbox, whether one could start.
    async fn probe(&self) -> Result<(), Error> {
        self.open(Spec { id: new_id(), proxy: None }).await?.close().await;
        Ok(())
    }

    /// Does ahead of `open` whatever is slow and shared, such as building an image. Safe to cancel.
    async fn prepare(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Waits until what a cancelled `prepare` had begun is cleaned up.
    async fn settle(&self) {}

    /// Starts a sandbox. It is never cancelled part-way: if the caller leaves, the sandbox is closed afterwards.
    async fn open(&self, spec: Spec) -> Result<Box<dyn Sandbox>, Error>;

    /// Removes what killed executors left behind, and notes it in `sweep`.
    async fn cleanup(&self, sweep: &mut Sweep);
}

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// The sandbox wanted.
pub struct Spec {
    /// Unique among all executors.
    pub id: String,
    /// Given only to backends with cluster access.
    pub proxy: Option<Proxy>,
}

/// One sandbox, which does one thing at a time. If a call is dropped part-way, only `close` follows.
#[async_trait]
pub trait Sandbox: Send {
    /// Runs a command in a fresh bash, in the workspace, with no input.
    async fn run(&mut self, command: Command, watcher: Watcher) -> Result<Ending, Error>;

    /// Runs an interactive bash. Everything it writes counts as standard output.
    async fn shell(&mut self, shell: Shell, watcher: Watcher) -> Result<Ending, Error>;

    /// Replaces a file whole, making its folders and following no link.
    async fn upload(&mut self, path: &WorkspacePath, data: Bytes, executable: bool) -> Result<(), Error>;

    /// Reads a regular file of at most `max_bytes`, following no link.
    async fn download(&mut self, path: &WorkspacePath, max_bytes: usize) -> Result<Bytes, Error>;

    /// Ends the sandbox, and returns once nothing of it is left.
    async fn close(self: Box<Self>);
}

pub type Env = BTreeMap<String, String>;

pub struct Command {
    pub script: String,
    pub env: Env,
    pub timeout: Duration,
}

pub struct Shell {
    /// None for a shell that reads a script, with no terminal.
    pub window: Option<SandboxWindow>,
    pub env: Env,
    pub input: mpsc::Receiver<Input>,
}

pub enum Input {
    /// Empty at the end of input.
    Data(Bytes),
    Resize(SandboxWindow),
}

/// The service's side of a running command.
pub struct Watcher {
    pub output: mpsc::Sender<Output>,
    pub kill: CancellationToken,
}

pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    /// Bytes left out at the source, after more of a stream's start, and before more of its end, than any cap keeps.
    Omitted {
        stdout: u64,
        stderr: u64,
    },
}

#[derive(Debug)]
pub enum Ending {
    Exited(i32),
    TimedOut,
}

/// A relative path with no `..`, naming something below the workspace.
#[derive(Debug, PartialEq)]
pub struct WorkspacePath {
    pub folders: Vec<String>,
    pub name: String,
}

impl WorkspacePath {
    pub fn parse(path: &str) -> Result<Self, Error> {
        if path.len() > 1024 || path.contains('\0') {
            return Err(Error::Refused("a path has at most 1,024 bytes, and no NUL".into()));
        }
        let mut folders: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).map(Into::into).collect();
        let escapes = path.starts_with('/') || folders.iter().any(|part| part == "..");
        match folders.pop() {
            Some(name) if !escapes && !path.ends_with('/') => Ok(Self { folders, name }),
            _ => Err(Error::Refused(format!("{path:?} must name a file relative to the workspace, with no `..`"))),
        }
    }
}

impl fmt::Display for WorkspacePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.folders.iter().try_for_each(|folder| write!(f, "{folder}/"))?;
        f.write_str(&self.name)
    }
}

/// One backend's cleanup. It holds the rule for what may go, so that every backend fails closed alike.
pub struct Sweep {
    /// Whether this is the backend in use. Every backend is swept, and the others may well not be set up.
    pub selected: bool,
    pub dry_run: bool,
    pub min_age: Duration,
    pub report: SandboxCleanup,
}

/// What a backend knows of something that it found.
pub enum Found {
    Unmanaged,
    Active,
    /// Ours, and unused. An unknown age spares it.
    Abandoned {
        age: Option<Duration>,
    },
}

impl Sweep {
    /// Counts a thing, and awaits `remove` only if it should go.
    pub async fn consider<E: fmt::Display>(
        &mut self,
        name: &str,
        found: Found,
        remove: impl Future<Output = Result<(), E>>,
    ) {
        self.report.scanned += 1;
        match found {
            Found::Unmanaged => self.report.unmanaged += 1,
            Found::Active => self.report.active += 1,
            Found::Abandoned { age } if age.is_none_or(|age| age < self.min_age) => self.report.recent += 1,
            Found::Abandoned { .. } => match if self.dry_run { Ok(()) } else { remove.await } {
                Ok(()) => self.report.deleted.push(name.into()),
                Err(error) => self.report.errors.push(format!("{name}: {error}")),
            },
        }
    }
}
