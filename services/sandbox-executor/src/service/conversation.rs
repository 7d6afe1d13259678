//! Serves the requests of one open sandbox, in order.

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use preflight_proto::v1::{
    OpenSandboxRequest, OpenSandboxResponse, SandboxCommand, SandboxExit, SandboxFile, SandboxOutput, SandboxShell,
    open_sandbox_request::Request as Ask, open_sandbox_response::Response as Reply,
};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use super::{capture::Capture, metrics, validate};
use crate::{
    Settings,
    backend::{Ending, Env, Error, Input, Output, Sandbox, Shell, Watcher, WorkspacePath},
    limits::{FILE_PART_BYTES, MAX_FILE_BYTES},
    proxy::Proxy,
};

/// How long past a command's timeout a backend has to report it, before the sandbox is given up.
const GRACE: Duration = Duration::from_secs(30);
/// Long enough for the largest file to reach a remote sandbox.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);
/// As timeout(1) exits.
const TIMED_OUT: i32 = 124;

pub struct Replies(pub mpsc::Sender<Result<OpenSandboxResponse, Status>>);

impl Replies {
    /// A caller that has left is noticed where the conversation is awaited.
    pub async fn send(&self, reply: Reply) {
        let _ = self.0.send(Ok(OpenSandboxResponse { response: Some(reply) })).await;
    }
}

/// The caller's requests, with room to put one back until its turn.
struct Requests {
    stream: Streaming<OpenSandboxRequest>,
    next: Option<Option<Ask>>,
    unreadable: Option<Status>,
}

impl Requests {
    /// None once there are no more, or one cannot be read. Safe to cancel.
    async fn receive(&mut self) -> Option<Ask> {
        if let Some(next) = self.next.take() {
            return next;
        }
        let request = self.stream.message().await.transpose()?;
        let request = request.and_then(|it| it.request.ok_or_else(|| Status::invalid_argument("a request is empty")));
        request.map_err(|status| self.unreadable = Some(status)).ok()
    }
}

pub struct Conversation<'a> {
    requests: Requests,
    replies: &'a Replies,
    settings: &'a Settings,
    env: Env,
    proxy: Option<Proxy>,
    upload: BytesMut,
}

impl<'a> Conversation<'a> {
    pub fn new(
        stream: Streaming<OpenSandboxRequest>,
        replies: &'a Replies,
        settings: &'a Settings,
        env: Env,
        proxy: Option<Proxy>,
    ) -> Self {
        Self {
            requests: Requests { stream, next: None, unreadable: None },
            replies,
            settings,
            env,
            proxy,
            upload: BytesMut::new(),
        }
    }

    pub async fn serve(&mut self, sandbox: &mut dyn Sandbox) -> Result<(), Status> {
        loop {
            let request = timeout(self.settings.idle_timeout(), self.requests.receive()).await.map_err(|_| {
                Status::deadline_exceeded("the sandbox was closed, unused for longer than --sandbox-idle-timeout")
            })?;
            let served = match request {
                None => return self.requests.unreadable.take().map_or(Ok(()), Err),
                Some(Ask::Run(command)) => self.run(sandbox, command).await,
                Some(Ask::Shell(shell)) => self.shell(sandbox, shell).await,
                Some(Ask::Upload(part)) => self.upload(sandbox, part).await,
                Some(Ask::Download(path)) => self.download(sandbox, path).await,
                Some(Ask::Open(_)) => Err(Error::Refused("the sandbox is already open".into())),
                // Meant for something that ended while it was on its way.
                Some(Ask::ShellInput(_) | Ask::Resize(_) | Ask::Kill(_)) => Ok(()),
            };
            match served {
                Err(Error::Refused(reason)) => self.replies.send(Reply::Refusal(reason)).await,
                other => other?,
            }
        }
    }

    #[tracing::instrument(name = "sandbox command", skip_all, fields(process.exit.code))]
    async fn run(&mut self, sandbox: &mut dyn Sandbox, request: SandboxCommand) -> Result<(), Error> {
        let (command, cap) = validate::command(request, &self.env, self.settings)?;
        let (watcher, mut output, kill) = watcher();
        let running = within(command.timeout + GRACE, sandbox.run(command, watcher));
        let (mut stdout, mut stderr) = (Capture::new(cap), Capture::new(cap));
        // A caller that reads slowly holds up nothing: its text waits in the captures.
        let relaying = async {
            loop {
                tokio::select! {
                    chunk = output.recv() => match chunk {
                        Some(Output::Stdout(data)) => stdout.push(&data),
                        Some(Output::Stderr(data)) => stderr.push(&data),
                        Some(Output::Omitted { stdout: out, stderr: err }) => {
                            stdout.omit(out);
                            stderr.omit(err);
                        }
                        None => break,
                    },
                    Ok(room) = self.replies.0.reserve(), if stdout.has_text() || stderr.has_text() => {
                        let output = SandboxOutput { stdout: stdout.take(), stderr: stderr.take() };
                        room.send(Ok(OpenSandboxResponse { response: Some(Reply::Output(output)) }));
                    }
                    request = self.requests.receive(), if self.requests.next.is_none() => match request {
                        Some(Ask::Kill(_)) => kill.cancel(),
                        later => self.requests.next = Some(later),
                    },
                }
            }
        };
        let began = Instant::now();
        let (ending, ()) = tokio::join!(running, relaying);
        metrics::count_command(&ending, began.elapsed());
        let mut exit = self.exit(ending?);
        tracing::Span::current().record("process.exit.code", exit.exit_code);

        (exit.stdout_bytes, exit.stderr_bytes) = (stdout.raw_bytes, stderr.raw_bytes);
        let ((stdout, stdout_cut), (stderr, stderr_cut)) = (stdout.finish(), stderr.finish());
        exit.truncated = stdout_cut || stderr_cut;
        if !stdout.is_empty() || !stderr.is_empty() {
            self.replies.send(Reply::Output(SandboxOutput { stdout, stderr })).await;
        }
        self.replies.send(Reply::Exit(exit)).await;
        Ok(())
    }

    async fn shell(&mut self, sandbox: &mut dyn Sandbox, request: SandboxShell) -> Result<(), Error> {
        let entry = self.settings.sandbox;
        entry.require(preflight_proto::v1::SandboxCapabilities { shell: true, ..Default::default() })?;
        let (typed, input) = mpsc::channel(1);
        let shell = Shell { window: request.window, env: validate::env(&self.env, request.env)?, input };
        let (watcher, mut output, kill) = watcher();
        let idle = self.settings.idle_timeout();
        let running = async {
            let abandoned = async {
                kill.cancelled().await;
                within(GRACE, std::future::pending()).await
            };
            tokio::select! { ending = sandbox.shell(shell, watcher) => ending, lost = abandoned => lost }
        };
        let relaying = async {
            let (mut waiting, mut idled) = (None, false);
            loop {
                tokio::select! {
                    chunk = output.recv() => match chunk {
                        Some(Output::Stdout(data) | Output::Stderr(data)) => {
                            self.replies.send(Reply::ShellOutput(data.into())).await;
                        }
                        Some(Output::Omitted { .. }) => {}
                        None => break idled,
                    },
                    Ok(room) = typed.reserve(), if waiting.is_some() => if let Some(input) = waiting.take() { room.send(input) },
                    request = self.requests.receive(), if waiting.is_none() && self.requests.next.is_none() => match request {
                        Some(Ask::ShellInput(data)) => waiting = Some(Input::Data(data.into())),
                        Some(Ask::Resize(window)) => waiting = Some(Input::Resize(window)),
                        Some(Ask::Kill(_)) => kill.cancel(),
                        later => (waiting, self.requests.next) = (Some(Input::Data(Bytes::new())), Some(later)),
                    },
                    () = sleep(idle), if !idled => {
                        idled = true;
                        kill.cancel();
                    }
                }
            }
        };
        let (ending, idled) = tokio::join!(running, relaying);
        let exit = self.exit(ending.map(|ending| if idled { Ending::TimedOut } else { ending })?);
        self.replies.send(Reply::Exit(exit)).await;
        Ok(())
    }

    fn exit(&self, ending: Ending) -> SandboxExit {
        let (exit_code, timed_out) = match ending {
            Ending::Exited(code) => (code, false),
            Ending::TimedOut => (TIMED_OUT, true),
        };
        let refused_requests = self.proxy.as_ref().map_or_default(Proxy::take_refused);
        SandboxExit { exit_code, timed_out, refused_requests, ..Default::default() }
    }

    async fn upload(&mut self, sandbox: &mut dyn Sandbox, part: SandboxFile) -> Result<(), Error> {
        // Past the limit the rest is dropped, so that a file has one answer however large it is.
        if self.upload.len() <= MAX_FILE_BYTES {
            self.upload.extend_from_slice(&part.data);
        }
        if part.more {
            return Ok(());
        }
        let data = std::mem::take(&mut self.upload).freeze();
        let size = data.len();
        if size > MAX_FILE_BYTES {
            return Err(Error::Refused(format!("a file has at most {MAX_FILE_BYTES} bytes")));
        }
        within(TRANSFER_TIMEOUT, sandbox.upload(&WorkspacePath::parse(&part.path)?, data, part.executable)).await?;
        self.replies.send(Reply::Uploaded(size as u64)).await;
        Ok(())
    }

    async fn download(&mut self, sandbox: &mut dyn Sandbox, path: String) -> Result<(), Error> {
        let mut rest =
            within(TRANSFER_TIMEOUT, sandbox.download(&WorkspacePath::parse(&path)?, MAX_FILE_BYTES)).await?;
        loop {
            let data = rest.split_to(rest.len().min(FILE_PART_BYTES)).into();
            let more = !rest.is_empty();
            self.replies.send(Reply::File(SandboxFile { path: path.clone(), data, more, executable: false })).await;
            if !more {
                return Ok(());
            }
        }
    }
}

fn watcher() -> (Watcher, mpsc::Receiver<Output>, CancellationToken) {
    let ((output, receiver), kill) = (mpsc::channel(4), CancellationToken::new());
    (Watcher { output, kill: kill.clone() }, receiver, kill)
}

/// The deadline that holds even if the sandbox, which is not trusted, never answers.
async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(Error::Lost("it did not answer in time".into())))
}
