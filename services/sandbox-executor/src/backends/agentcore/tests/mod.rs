//! The backend against a fake of AWS, on a clock that the tests move.

mod leases;
mod runtimes;
mod sessions;

use std::{sync::Arc, time::Duration};

use clap::Parser;
use preflight_fake_aws::{FakeAws, agentcore::Runtime};
use tokio::sync::mpsc;

use super::{Account, AgentCore};
use crate::{
    Settings,
    backend::{Backend, Command, Context, Ending, Env, Error, Output, Sandbox, Spec, Watcher},
};

const ROLE: &str = "arn:aws:iam::123456789012:role/runtime";
const CREATE: &str = "CreateAgentRuntime";
const INVOKE: &str = "InvokeAgentRuntimeCommand";
const STOP: &str = "StopRuntimeSession";
const TAG: &str = "TagResource";

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    settings: Settings,
}

/// As in a new process, on a machine with no Docker.
fn configured(fake: &FakeAws, flags: &[&str]) -> AgentCore {
    let settings = Arc::new(Flags::parse_from([""].iter().chain(flags)).settings);
    let account = Account::new(fake.client());
    let account = Account { publisher: account.publisher.with_docker("/no/docker"), ..account };
    AgentCore { account: account.into(), ..AgentCore::new(Context { settings, namespace: String::new() }) }
}

fn backend(fake: &FakeAws) -> AgentCore {
    configured(fake, &["--agentcore-role", ROLE, "--agentcore-codebuild-role", ROLE])
}

async fn open(backend: &AgentCore) -> Result<Box<dyn Sandbox>, Error> {
    backend.open(Spec { id: uuid::Uuid::new_v4().to_string(), proxy: None }).await
}

/// The message of a start that failed.
#[track_caller]
fn cannot_start<T>(result: Result<T, Error>) -> String {
    match result {
        Err(error @ Error::CannotStart { .. }) => error.to_string(),
        other => panic!("not a failed start: {:?}", other.err()),
    }
}

/// A command's ending, and its standard output.
async fn run(sandbox: &mut dyn Sandbox, script: &str, env: Env) -> Result<(Ending, String), Error> {
    let (output, mut written) = mpsc::channel(1000);
    let command = Command { script: script.into(), env, timeout: Duration::from_secs(300) };
    let ending = sandbox.run(command, Watcher { output, kill: Default::default() }).await?;
    let mut text = String::new();
    while let Some(Output::Stdout(data)) = written.recv().await {
        text += &String::from_utf8_lossy(&data);
    }
    Ok((ending, text))
}

async fn ok(sandbox: &mut dyn Sandbox, script: &str) -> String {
    let (ending, text) = run(sandbox, script, Env::new()).await.unwrap();
    std::assert_matches!(ending, Ending::Exited(0), "{script}");
    text
}

/// Reads or changes the account's one runtime.
fn only_runtime<T>(fake: &FakeAws, change: impl FnOnce(&mut Runtime) -> T) -> T {
    let mut runtimes = fake.agentcore().runtimes.lock().unwrap();
    assert_eq!(runtimes.len(), 1);
    change(&mut runtimes[0])
}
