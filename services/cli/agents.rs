//! The flags of the agents, and their way to a sandbox-executor.

use std::{path::PathBuf, sync::Arc};

use preflight_agent::{Agents, Ran, Sandboxes, Shell};
use preflight_model::ModelFlags;
use preflight_proto::v1::{
    ListSandboxBackendsRequest, SandboxCapabilities, SandboxCommand, SandboxSpec,
    sandbox_service_client::SandboxServiceClient,
};
use preflight_rpc::Channel;
use preflight_sandbox_executor::{
    Settings,
    client::{Error, Finished, Sandbox},
};
use tonic::Status;

use crate::{
    failure::{Failure, Result},
    input,
};

#[derive(Debug, clap::Args)]
pub struct AgentFlags {
    #[command(flatten)]
    models: ModelFlags,
    /// Prose for the generator's prompt, such as the team's conventions
    #[arg(long, env = "PREFLIGHT_POLICY_FILE", value_name = "FILE")]
    policy_file: Option<PathBuf>,
    #[command(flatten)]
    pub sandbox: Settings,
}

impl AgentFlags {
    /// One of these flags, if any was given.
    pub fn given(&self) -> Option<&'static str> {
        self.models.given().or(self.policy_file.as_ref().map(|_| "--policy-file")).or(self.sandbox.operator_flag())
    }

    pub fn names_a_model(&self) -> bool {
        self.models.provider.is_some() || self.models.generator_script.is_some()
    }

    /// `None` if no model is named. Only then is `executor` not asked for.
    pub fn load(&self, executor: impl FnOnce() -> Result<Channel>) -> Result<Option<Agents>> {
        let policy = self.policy_file.as_deref().map(input::read).transpose()?.unwrap_or_default();
        let Some(models) = self.models.load().map_err(Failure::usage)? else { return Ok(None) };
        Ok(Some(Agents { models, limits: self.models.limits(), sandboxes: Arc::new(Remote(executor()?)), policy }))
    }
}

/// A role imports no other, so the executor's client reaches the agents from here.
struct Remote(Channel);

struct Open(Sandbox);

fn status(error: Error) -> Status {
    match error {
        Error::Refused(reason) => Status::invalid_argument(reason),
        Error::Fault(status) => status,
    }
}

#[tonic::async_trait]
impl Sandboxes for Remote {
    async fn capabilities(&self) -> std::result::Result<SandboxCapabilities, Status> {
        let listed =
            SandboxServiceClient::new(self.0.clone()).list_sandbox_backends(ListSandboxBackendsRequest {}).await?;
        let selected = listed.into_inner().backends.into_iter().find(|backend| backend.selected);
        Ok(selected.and_then(|backend| backend.capabilities).unwrap_or_default())
    }

    async fn open(&self, owner: &str, files: &[(&str, String)]) -> std::result::Result<Box<dyn Shell>, Status> {
        let spec = SandboxSpec { owner: owner.to_owned(), ..SandboxSpec::default() };
        let mut sandbox = Sandbox::open(self.0.clone(), spec).await.map_err(status)?;
        for (path, text) in files {
            sandbox.upload(path, text.as_bytes(), false).await.map_err(status)?;
        }
        Ok(Box::new(Open(sandbox)))
    }
}

#[tonic::async_trait]
impl Shell for Open {
    async fn run(&mut self, command: &str) -> std::result::Result<std::result::Result<Ran, String>, Status> {
        match self.0.run(SandboxCommand { command: command.to_owned(), ..SandboxCommand::default() }).await {
            Ok(Finished { exit, stdout, stderr }) => Ok(Ok(Ran { exit, stdout, stderr })),
            Err(Error::Refused(reason)) => Ok(Err(reason)),
            Err(Error::Fault(status)) => Err(status),
        }
    }

    async fn close(self: Box<Self>) {
        if let Err(error) = self.0.close().await {
            tracing::warn!("an agent's sandbox did not close in order: {error}");
        }
    }
}
