//! The caller's end of a sandbox's stream.

mod terminal;

use preflight_proto::v1::{
    OpenSandboxRequest, OpenSandboxResponse, SandboxCommand, SandboxExit, SandboxFile, SandboxKill, SandboxOpened,
    SandboxOutput, SandboxShell, SandboxSpec, SandboxWindow, open_sandbox_request::Request as Ask,
    open_sandbox_response::Response as Reply, sandbox_service_client::SandboxServiceClient,
};
use preflight_rpc::Channel;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::limits::{FILE_PART_BYTES, MAX_FILE_BYTES};

/// Why there is no result. A command that fails has one.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request was at fault. The sandbox can still be used.
    #[error("{0}")]
    Refused(String),
    /// There is no sandbox, or no longer one.
    #[error("{}", .0.message())]
    Fault(#[from] Status),
}

/// All that a command gave.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Finished {
    /// How it ended.
    pub exit: SandboxExit,
    /// Within the cap.
    pub stdout: String,
    /// Within the cap.
    pub stderr: String,
}

/// An open sandbox. Dropping it ends the sandbox; so must dropping one of its calls part-way.
#[derive(Debug)]
pub struct Sandbox {
    control: Control,
    replies: Streaming<OpenSandboxResponse>,
    /// What the executor said of it.
    pub opened: SandboxOpened,
}

/// Reaches a command or shell while it runs.
#[derive(Debug, Clone)]
pub struct Control(mpsc::Sender<OpenSandboxRequest>);

impl Control {
    /// A broken stream shows in the replies, with its reason.
    async fn send(&self, request: Ask) {
        let _ = self.0.send(OpenSandboxRequest { request: Some(request) }).await;
    }

    /// Kills what is running.
    pub async fn kill(&self) {
        self.send(Ask::Kill(SandboxKill {})).await;
    }

    /// Types into the shell. Nothing means the end of input.
    pub async fn input(&self, data: impl Into<Vec<u8>>) {
        self.send(Ask::ShellInput(data.into())).await;
    }

    /// Resizes the shell's terminal.
    pub async fn resize(&self, window: SandboxWindow) {
        self.send(Ask::Resize(window)).await;
    }
}

impl Sandbox {
    /// Returns once it is ready.
    pub async fn open(channel: Channel, spec: SandboxSpec) -> Result<Self, Error> {
        let (sender, requests) = mpsc::channel(4);
        let control = Control(sender);
        control.send(Ask::Open(spec)).await;
        let replies = SandboxServiceClient::new(channel).open_sandbox(ReceiverStream::new(requests)).await?;
        let mut sandbox = Self { control, replies: replies.into_inner(), opened: SandboxOpened::default() };
        let Reply::Opened(opened) = sandbox.receive().await? else { return Err(out_of_turn()) };
        Ok(Self { opened, ..sandbox })
    }

    /// A way to reach what runs next. The sandbox cannot close in order while one is held.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Runs a command, and gathers its output.
    pub async fn run(&mut self, command: SandboxCommand) -> Result<Finished, Error> {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        let gather = |output: SandboxOutput| {
            stdout += &output.stdout;
            stderr += &output.stderr;
        };
        let exit = self.stream(command, gather).await?;
        Ok(Finished { exit, stdout, stderr })
    }

    /// Runs a command, and hands over its output as it comes.
    pub async fn stream(
        &mut self,
        command: SandboxCommand,
        mut on_output: impl FnMut(SandboxOutput),
    ) -> Result<SandboxExit, Error> {
        self.control.send(Ask::Run(command)).await;
        loop {
            match self.receive().await? {
                Reply::Output(output) => on_output(output),
                Reply::Exit(exit) => return Ok(exit),
                _ => return Err(out_of_turn()),
            }
        }
    }

    /// Runs a shell until it exits. `typing` starts once the shell has been asked for, and is dropped when it ends.
    pub async fn shell(
        &mut self,
        shell: SandboxShell,
        typing: impl AsyncFnOnce(Control),
        mut on_output: impl FnMut(&[u8]),
    ) -> Result<SandboxExit, Error> {
        self.control.send(Ask::Shell(shell)).await;
        let mut typing = std::pin::pin!(futures::FutureExt::fuse(typing(self.control())));
        loop {
            tokio::select! {
                () = &mut typing => {}
                reply = self.receive() => match reply? {
                    Reply::ShellOutput(data) => on_output(&data),
                    Reply::Exit(exit) => return Ok(exit),
                    _ => return Err(out_of_turn()),
                },
            }
        }
    }

    /// Writes a file below the workspace.
    pub async fn upload(&mut self, path: &str, mut data: &[u8], executable: bool) -> Result<(), Error> {
        // One byte too many is enough to be refused.
        data = &data[..data.len().min(MAX_FILE_BYTES + 1)];
        loop {
            let (part, rest) = data.split_at(data.len().min(FILE_PART_BYTES));
            let more = !rest.is_empty();
            self.control
                .send(Ask::Upload(SandboxFile { path: path.into(), data: part.into(), more, executable }))
                .await;
            if !more {
                return if let Reply::Uploaded(_) = self.receive().await? { Ok(()) } else { Err(out_of_turn()) };
            }
            data = rest;
        }
    }

    /// Reads a file below the workspace.
    pub async fn download(&mut self, path: &str) -> Result<Vec<u8>, Error> {
        self.control.send(Ask::Download(path.into())).await;
        let mut data = Vec::new();
        loop {
            let Reply::File(part) = self.receive().await? else { return Err(out_of_turn()) };
            data.extend(part.data);
            if !part.more {
                return Ok(data);
            }
        }
    }

    /// Ends the sandbox, and returns once nothing of it is left.
    pub async fn close(self) -> Result<(), Error> {
        let Self { control, mut replies, .. } = self;
        drop(control);
        while replies.message().await?.is_some() {}
        Ok(())
    }

    async fn receive(&mut self) -> Result<Reply, Error> {
        match self.replies.message().await?.and_then(|message| message.response) {
            Some(Reply::Refusal(reason)) => Err(Error::Refused(reason)),
            Some(reply) => Ok(reply),
            None => Err(Status::aborted("the sandbox is closed").into()),
        }
    }
}

fn out_of_turn() -> Error {
    Status::internal("the sandbox-executor answered out of turn").into()
}
