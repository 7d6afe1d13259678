//! No jail: the agent runs as we do, in a temporary folder.

use async_trait::async_trait;

use crate::{
    backend::{Backend, Context, Error, Sandbox, Spec, Sweep},
    jail::{
        layout,
        scratch::{self, Scratch},
        session::Session,
        staging::REMEDY,
    },
    wire::{AGENT_ARGUMENT, Setup},
};

const KIND: &str = "workspace";

pub struct Unjailed(Context);

impl Unjailed {
    pub fn new(context: Context) -> Self {
        Self(context)
    }
}

#[async_trait]
impl Backend for Unjailed {
    async fn open(&self, _spec: Spec) -> Result<Box<dyn Sandbox>, Error> {
        let failed = |error| Error::cannot_start(error, REMEDY);
        let workspace = Scratch::new(KIND, 0o700).map_err(failed)?;
        let mut command = tokio::process::Command::new(self.0.settings.agent().map_err(failed)?);
        command.arg(AGENT_ARGUMENT).current_dir(workspace.path());
        // No kubeconfig, so that a stray kubectl does not act on the user's current context, which may be production.
        let path = std::env::var("PATH").unwrap_or_default();
        let setup = Setup { env: layout::env(&path, &workspace.path().to_string_lossy(), "/dev/null"), jail: None };
        let session = Session::spawn(command, setup, None, workspace).await;
        Ok(Box::new(session.map_err(|cause| Error::cannot_start(cause, "Check that bash is on PATH"))?))
    }

    async fn cleanup(&self, sweep: &mut Sweep) {
        scratch::sweep(KIND, sweep).await;
    }
}
