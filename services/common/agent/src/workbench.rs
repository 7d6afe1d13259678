//! The tools that both agents have: a jailed shell, and a pause.

use std::{sync::OnceLock, time::Duration};

use async_trait::async_trait;
use preflight_model::{Step, ToolOutcome, Tools, as_data};
use preflight_proto::v1::{SandboxCapabilities, SandboxExit};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use tonic::Status;

const LONGEST_WAIT: f64 = 900.0;

/// The way to a sandbox-executor.
#[async_trait]
pub trait Sandboxes: Send + Sync {
    /// What its backend can do. Asking starts nothing.
    async fn capabilities(&self) -> Result<SandboxCapabilities, Status>;
    /// A new sandbox, with these files in its workspace. `owner` is for the audit log.
    async fn open(&self, owner: &str, files: &[(&str, String)]) -> Result<Box<dyn Shell>, Status>;
}

/// An open sandbox, which ends when it is dropped.
#[async_trait]
pub trait Shell: Send {
    /// The inner error is a refusal, which the sandbox outlives.
    async fn run(&mut self, command: &str) -> Result<Result<Ran, String>, Status>;
    /// Returns once nothing of the sandbox is left.
    async fn close(self: Box<Self>);
}

/// What a command gave.
pub struct Ran {
    /// How it ended.
    pub exit: SandboxExit,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// The argument of a tool that runs a command.
#[derive(Deserialize, JsonSchema)]
pub struct Command {
    /// A shell command.
    pub command: String,
}

#[derive(Deserialize, JsonSchema)]
struct Wait {
    /// At most 900.
    seconds: f64,
}

/// One conversation's sandbox, which is opened by its first command.
pub struct Workbench<'a> {
    sandboxes: &'a dyn Sandboxes,
    owner: String,
    files: Vec<(&'static str, String)>,
    shell: Mutex<Option<Box<dyn Shell>>>,
    fault: OnceLock<String>,
}

impl<'a> Workbench<'a> {
    /// A workbench whose workspace will hold these files.
    pub fn new(sandboxes: &'a dyn Sandboxes, owner: String, files: Vec<(&'static str, String)>) -> Self {
        Self { sandboxes, owner, files, shell: Mutex::default(), fault: OnceLock::new() }
    }

    /// What the shell can do, for a prompt.
    pub async fn describe(&self, has_cluster: bool) -> String {
        let Ok(can) = self.sandboxes.capabilities().await else { return "It is not available now.".to_owned() };
        let files: Vec<_> = self.files.iter().map(|(name, _)| *name).collect();
        let cluster = match can.cluster_access && has_cluster {
            true => "kubectl there can read the test namespace, and change nothing.",
            false => "It cannot reach a cluster.",
        };
        let network = if can.no_network { " It has no network." } else { "" };
        format!(
            "Its workspace holds copies of {}; editing them changes nothing. {cluster}{network}",
            files.join(" and ")
        )
    }

    /// The two tools, to which an agent adds its own.
    pub fn tools<T: Send + 'a>(&'a self) -> Tools<'a, T> {
        Tools::default()
            .with("sandbox_run_command", "Runs a command in a jailed shell, which is not the job's image.", |asked| {
                self.run(asked)
            })
            .with("wait_seconds", "Pauses. No tool needs it: each returns only when its work is done.", wait)
    }

    /// The first failure of the sandbox itself. What an agent concluded without its shell says nothing about the job.
    pub fn fault(&self) -> Option<&str> {
        self.fault.get().map(String::as_str)
    }

    /// Ends the sandbox in order, since the process may exit next.
    pub async fn close(&self) {
        if let Some(shell) = self.shell.lock().await.take() {
            shell.close().await;
        }
    }

    async fn run<T>(&self, Command { command }: Command) -> ToolOutcome<T> {
        if command.trim().is_empty() {
            return Err("the command is empty".to_owned());
        }
        let broken = |status: Status| {
            let fault = format!("the sandbox cannot be used: {}", status.message());
            self.fault.get_or_init(|| fault.clone());
            fault + ". Any next command starts in a new workspace"
        };
        // Held outside the slot while it runs, so that a call that fails or is dropped ends the sandbox.
        let mut slot = self.shell.lock().await;
        let mut shell = match slot.take() {
            Some(shell) => shell,
            None => self.sandboxes.open(&self.owner, &self.files).await.map_err(broken)?,
        };
        let ran = shell.run(&command).await.map_err(broken)?;
        *slot = Some(shell);
        let Ran { exit, stdout, stderr } = ran?;
        let marked = |name, text: &str| if text.is_empty() { String::new() } else { as_data(name, text) };
        Ok(Step::Continue(json!({
            "exit_code": exit.exit_code,
            "stdout": marked("stdout", &stdout),
            "stderr": marked("stderr", &stderr),
            "timed_out": exit.timed_out,
            "refused_cluster_requests": marked("refusals", &exit.refused_requests.join("\n")),
        })))
    }
}

async fn wait<T>(Wait { seconds }: Wait) -> ToolOutcome<T> {
    let waited = seconds.clamp(0.0, LONGEST_WAIT);
    tokio::time::sleep(Duration::from_secs_f64(waited)).await;
    Ok(Step::Continue(json!({"waited_seconds": waited, "capped": seconds > waited})))
}
