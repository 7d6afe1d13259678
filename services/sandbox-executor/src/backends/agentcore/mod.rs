//! AWS Bedrock AgentCore Runtime. An image becomes one runtime, which is shared and outlives its users, and each
//! sandbox is one session of it: a microVM.

mod answer;
mod channel;
mod lease;
mod provision;
mod reaper;
mod runtimes;
mod sandbox;
mod seal;
pub mod settings;
mod shell;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use preflight_aws::{
    Aws,
    agentcore::{Configuration, NOT_FOUND},
};
use preflight_image::{Plan, Publisher};
use tokio::sync::{Mutex, OnceCell};

use self::{
    channel::Channel,
    provision::Wanted,
    runtimes::{Runtime, Runtimes},
};
use crate::{
    backend::{Backend, Context, Error, Sandbox, Spec, Sweep},
    jail::scratch::{self, Scratch},
};

/// The folders of builds, which hold a copy of the context and, during a push, the registry's token.
const KIND: &str = "image";

/// Why AWS gave no sandbox, or no answer from one. Never a command's own failure.
#[derive(Clone, Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Aws(#[from] preflight_aws::Error),
    #[error(transparent)]
    Image(#[from] preflight_image::Error),
    #[error("{0}")]
    Settings(&'static str),
    #[error("the runtime {name} {problem}")]
    Runtime { name: String, problem: String },
    #[error("its microVM has ended, at --agentcore-idle-timeout or --agentcore-lifetime or by a fault")]
    Replaced,
    #[error("its microVM did not answer in time")]
    Stalled,
    #[error("the connection to its shell was closed")]
    ShellClosed,
    #[error("{0}")]
    Session(String),
}

impl Fault {
    fn is(&self, code: &str) -> bool {
        matches!(self, Self::Aws(error) if error.is(code))
    }

    fn at_start(self) -> Error {
        let remedy = match &self {
            Self::Aws(error) | Self::Image(preflight_image::Error::Aws(error)) => match error.status() {
                _ if error.is_throttling() => "AWS is limiting requests: try again later",
                Some(402) => "Ask AWS for more quota, or free runtimes with `preflight sandbox cleanup`",
                Some(403) => "Check the AWS credentials, and that they have deploy/aws/caller-policy.json",
                Some(424) => "Check that the image is for arm64 and has python3, and read the runtime's logs",
                _ => "See docs/agentcore.md",
            },
            Self::Session(_) => "The image needs bash, coreutils, python3 and openssl, and a writable /tmp",
            _ => "See docs/agentcore.md",
        };
        Error::cannot_start(self, remedy)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Lost(fault.to_string())
    }
}

pub struct AgentCore {
    context: Context,
    account: OnceCell<Account>,
    plan: Mutex<Option<Plan>>,
}

struct Account {
    aws: Aws,
    publisher: Publisher,
    runtimes: Runtimes,
}

impl Account {
    fn new(aws: Aws) -> Self {
        let publisher = Publisher::new(aws.clone()).with_scratch(|| Ok(Box::new(Scratch::new(KIND, 0o700)?)));
        Self { publisher, runtimes: Runtimes::new(aws.clone()), aws }
    }
}

impl AgentCore {
    pub fn new(context: Context) -> Self {
        Self { context, account: OnceCell::new(), plan: Mutex::default() }
    }

    fn settings(&self) -> &settings::Settings {
        &self.context.settings.agentcore
    }

    async fn account(&self) -> Result<&Account, Fault> {
        let connect = async || Ok(Account::new(Aws::from_env(self.settings().agentcore_region.clone()).await?));
        self.account.get_or_try_init(connect).await
    }

    /// Makes every refusal that needs no call.
    async fn plan(&self) -> Result<Plan, Fault> {
        self.settings().role()?;
        self.settings().lifecycle(self.context.settings.idle_timeout())?;
        let mut known = self.plan.lock().await;
        if let Some(plan) = &*known {
            return Ok(plan.clone());
        }
        let mut image = self.settings().image.clone();
        image.agentcore_image = image.agentcore_image.or_else(|| self.context.settings.sandbox_image.clone());
        let plan = tokio::task::spawn_blocking(move || Plan::new(&image)).await;
        Ok(known.insert(plan.unwrap_or(Err(preflight_image::Error::Interrupted))?).clone())
    }

    /// Makes no call once it has succeeded.
    async fn runtime(&self) -> Result<Arc<Runtime>, Fault> {
        let (plan, account) = (self.plan().await?, self.account().await?);
        let image = account.publisher.publish(&plan).await;
        if let Err(preflight_image::Error::Changed(_)) = image {
            *self.plan.lock().await = None;
        }
        let lifecycle = self.settings().lifecycle(self.context.settings.idle_timeout())?;
        let configuration = Configuration { image: image?, role: self.settings().role()?.into(), lifecycle };
        let runtime = account.runtimes.ensure(Wanted::new(plan.name(), plan.digest(), configuration)).await;
        // The cause may be an image that was deleted since.
        runtime.inspect_err(|_| account.publisher.forget(&plan))
    }

    async fn reap(&self, sweep: &mut Sweep) {
        // Credentials that happen to be there are no reason to look at an account.
        if self.settings().role().is_err() {
            return;
        }
        let swept = async { Ok::<_, Fault>(reaper::sweep(&self.account().await?.aws, sweep).await?) }.await;
        sweep.report.errors.extend(swept.err().map(|fault| fault.to_string()));
    }

    async fn start(&self, id: &str) -> Result<Channel, Fault> {
        let (runtime, account) = (self.runtime().await?, self.account().await?);
        let started = async {
            runtime.lease.renew(&account.aws, &runtime.arn).await?;
            Channel::open(&account.aws, &runtime.arn, id).await
        };
        started.await.inspect_err(|fault| {
            if fault.is(NOT_FOUND) {
                account.runtimes.forget(&runtime);
            }
        })
    }
}

#[async_trait]
impl Backend for AgentCore {
    async fn probe(&self) -> Result<(), Error> {
        let probing = async {
            let (plan, account) = (self.plan().await?, self.account().await?);
            account.aws.account().await?;
            // With no builder, it is enough that ECR has the image.
            if account.publisher.check_builder(&plan).await.is_err() {
                account.publisher.publish(&plan).await?;
            }
            Ok(())
        };
        probing.await.map_err(Fault::at_start)
    }

    async fn prepare(&self) -> Result<(), Error> {
        self.runtime().await.map(drop).map_err(Fault::at_start)
    }

    async fn open(&self, spec: Spec) -> Result<Box<dyn Sandbox>, Error> {
        let channel = match self.start(&spec.id).await {
            // The runtime was deleted since it was last used.
            Err(fault) if fault.is(NOT_FOUND) => self.start(&spec.id).await,
            other => other,
        };
        Ok(Box::new(channel.map_err(Fault::at_start)?))
    }

    async fn settle(&self) {
        if let Some(account) = self.account.get() {
            account.publisher.settle().await;
        }
    }

    async fn cleanup(&self, sweep: &mut Sweep) {
        scratch::sweep(KIND, sweep).await;
        self.reap(sweep).await;
    }
}
