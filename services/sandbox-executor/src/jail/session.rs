//! The executor's end of the link to an agent.

use std::{future::pending, io, process::Stdio, sync::LazyLock, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use tokio::{
    io::AsyncReadExt,
    process::Child,
    runtime::Handle,
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    backend::{Command, Ending, Error, Input, Output, Sandbox, Shell, Watcher, WorkspacePath},
    proxy::Proxy,
    wire::{CHUNK, Download, Frame, Link, Setup, Start, Upload, tunnel::Tunnels},
};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// The most of an agent's own error output that is kept.
pub const MAX_COMPLAINT: usize = 2000;

/// Awaited once the link is closed. It ends whatever holds the agent, and gives what that said on standard error.
pub type Teardown = BoxFuture<'static, String>;

/// A sandbox with our agent in it.
pub struct Session {
    link: Link,
    proxy: Option<Proxy>,
    teardown: Teardown,
}

impl Session {
    /// Waits until the agent is ready. If it never is, tears down and says why.
    pub async fn start(mut link: Link, setup: Setup, proxy: Option<Proxy>, teardown: Teardown) -> Result<Self, String> {
        link.send(Frame::Setup(setup)).await;
        if let Ok(Ok(Frame::Done(_))) = timeout(START_TIMEOUT, link.receive()).await {
            return Ok(Self { link, proxy, teardown });
        }
        drop(link);
        let complaint = teardown.await;
        Err(if complaint.trim().is_empty() { "its agent did not answer".into() } else { complaint.trim().into() })
    }

    /// Starts a process that is, or becomes, the agent. `keep` is dropped once it has ended.
    pub async fn spawn(
        mut command: tokio::process::Command,
        setup: Setup,
        proxy: Option<Proxy>,
        keep: impl Send + 'static,
    ) -> Result<Self, String> {
        // A group of its own, so that Ctrl-C at a terminal reaches the executor alone, which then closes in order.
        command.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let program = command.as_std().get_program().to_string_lossy().into_owned();
        let mut child = spawn_for_life(command).await.map_err(|error| format!("cannot run {program}: {error}"))?;
        let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are piped")
        };
        let teardown = async move {
            if timeout(EXIT_TIMEOUT, child.wait()).await.is_err() {
                let _ = child.kill().await;
            }
            drop(keep);
            let mut complaint = Vec::new();
            let _ = timeout(EXIT_TIMEOUT, stderr.take(MAX_COMPLAINT as u64).read_to_end(&mut complaint)).await;
            String::from_utf8_lossy_owned(complaint)
        };
        Self::start(Link::new(stdout, stdin), setup, proxy, teardown.boxed()).await
    }

    async fn ask(&mut self, frame: Frame) -> Result<Bytes, Error> {
        self.link.send(frame).await;
        match self.link.receive().await.map_err(lost)? {
            Frame::Done(data) => Ok(data),
            Frame::Refused(reason) => Err(Error::Refused(reason.chars().take(MAX_COMPLAINT).collect())),
            _ => Err(out_of_turn()),
        }
    }

    async fn follow(
        &mut self,
        start: Start,
        deadline: impl Future<Output = ()>,
        mut input: Option<mpsc::Receiver<Input>>,
        watcher: Watcher,
    ) -> Result<Ending, Error> {
        self.link.send(Frame::Start(start)).await;
        // Both are dropped when the command ends, and its watches with them.
        let (mut tunnels, mut served) = (Tunnels::new(self.link.sender()), JoinSet::new());
        let (mut killed, mut timed_out, mut input_sent) = (false, false, false);
        tokio::pin!(deadline);
        loop {
            let frame = tokio::select! {
                frame = self.link.receive() => frame.map_err(lost)?,
                late = async { tokio::select! { () = &mut deadline => true, () = watcher.kill.cancelled() => false } },
                    if !killed =>
                {
                    (killed, timed_out) = (true, late);
                    self.link.send(Frame::Kill(())).await;
                    continue;
                }
                Some(next) = async { input.as_mut()?.recv().await }, if !input_sent => {
                    input_sent = matches!(next, Input::Data(_));
                    let frame = match next {
                        Input::Data(data) => Frame::Input(data),
                        Input::Resize(window) => Frame::Resize(window),
                    };
                    self.link.send(frame).await;
                    continue;
                }
                Some(_) = served.join_next() => continue,
            };
            match (frame, &self.proxy) {
                (Frame::Stdout(data), _) => drop(watcher.output.send(Output::Stdout(data)).await),
                (Frame::Stderr(data), _) => drop(watcher.output.send(Output::Stderr(data)).await),
                (Frame::InputTaken(()), _) => input_sent = false,
                (Frame::Connected(id), Some(proxy)) => {
                    let (near, far) = tokio::io::duplex(CHUNK);
                    served.spawn(proxy.clone().serve(far));
                    tunnels.open(id, near).await;
                }
                (Frame::Tunnel(packet), _) => tunnels.deliver(packet),
                (Frame::Exited(_), _) if timed_out => return Ok(Ending::TimedOut),
                (Frame::Exited(code), _) => return Ok(Ending::Exited(code)),
                _ => return Err(out_of_turn()),
            }
        }
    }
}

#[async_trait]
impl Sandbox for Session {
    async fn run(&mut self, command: Command, watcher: Watcher) -> Result<Ending, Error> {
        let start = Start { script: Some(command.script), env: command.env, window: None };
        self.follow(start, sleep(command.timeout), None, watcher).await
    }

    async fn shell(&mut self, shell: Shell, watcher: Watcher) -> Result<Ending, Error> {
        let start = Start { script: None, env: shell.env, window: shell.window };
        self.follow(start, pending(), Some(shell.input), watcher).await
    }

    async fn upload(&mut self, path: &WorkspacePath, data: Bytes, executable: bool) -> Result<(), Error> {
        self.ask(Frame::Upload(Upload { path: path.to_string(), data, executable })).await.map(drop)
    }

    async fn download(&mut self, path: &WorkspacePath, max_bytes: usize) -> Result<Bytes, Error> {
        self.ask(Frame::Download(Download { path: path.to_string(), max_bytes: max_bytes as u64 })).await
    }

    async fn close(self: Box<Self>) {
        drop(self.link);
        let complaint = self.teardown.await;
        if !complaint.is_empty() {
            tracing::warn!(complaint, "a sandbox's agent failed");
        }
    }
}

fn lost(error: io::Error) -> Error {
    Error::Lost(format!("its agent stopped answering ({error})"))
}

fn out_of_turn() -> Error {
    Error::Lost("its agent answered out of turn".into())
}

/// bubblewrap's `--die-with-parent` follows the thread that spawned it, not the process. So children are spawned from
/// one thread that never ends.
async fn spawn_for_life(mut command: tokio::process::Command) -> io::Result<Child> {
    type Task = Box<dyn FnOnce() + Send>;
    static THREAD: LazyLock<std::sync::mpsc::Sender<Task>> = LazyLock::new(|| {
        let (sender, tasks) = std::sync::mpsc::channel::<Task>();
        std::thread::spawn(move || tasks.into_iter().for_each(|task| task()));
        sender
    });
    let (runtime, (reply, spawned)) = (Handle::current(), oneshot::channel());
    let _ = THREAD.send(Box::new(move || {
        let _entered = runtime.enter();
        let _ = reply.send(command.spawn());
    }));
    spawned.await.map_err(io::Error::other)?
}
