//! What the roles need when they run in this process.

use kube::Client;
use preflight_core::settings::Operator;
use preflight_proto::v1::ListEntriesRequest;
use preflight_rpc::{Services, access::Role};
use preflight_sandbox_executor::Executor;

use super::{Check, cluster, patiently};
use crate::{agents::AgentFlags, failure::Failure, flags::Globals, wiring};

pub async fn examine(roles: &[Role], agents: &AgentFlags, globals: &Globals, client: Option<&Client>) -> Vec<Check> {
    let (mut checks, runs) = (Vec::new(), |role| roles.contains(&role));
    let operator = globals.operator.load().unwrap_or_else(|failure| {
        checks.push(Check::problem("policy", &failure, "Mend the file of --cluster-policy."));
        globals.operator.without_policy()
    });
    if let Some(client) = client.filter(|_| runs(Role::Checker)) {
        checks.extend(cluster::examine(client, &operator, globals).await);
    }
    if runs(Role::Library) {
        checks.push(library(globals).await);
    }
    if runs(Role::Generator) || runs(Role::Checker) {
        checks.push(model(agents));
    }
    if runs(Role::SandboxExecutor) {
        let needed = agents.names_a_model() || roles == [Role::SandboxExecutor];
        checks.push(sandbox(agents, &operator, client, needed).await);
    }
    checks
}

async fn library(globals: &Globals) -> Check {
    let first = ListEntriesRequest { page_size: 1, ..Default::default() };
    match patiently(async { Ok(wiring::library(globals)?.list_entries(first).await?) }).await {
        Ok(_) => Check::ok("library", "it opens, and answers"),
        Err(failure) => Check::problem(
            "library",
            failure,
            "Give --state-dir a folder that you can write. With Redis, check its URL, password and CA file.",
        ),
    }
}

fn model(agents: &AgentFlags) -> Check {
    match agents.load(|| Ok(Services::default().into_channel())) {
        Ok(Some(_)) => Check::ok("model", "its settings are complete; only a call would show that a key is accepted"),
        Ok(None) => Check::skipped("model", "none is named, so a program that no recipe knows gets NEEDS_RECIPE"),
        Err(failure) => Check::problem("model", failure, "Give what is missing, or leave out the models' flags."),
    }
}

async fn sandbox(agents: &AgentFlags, operator: &Operator, client: Option<&Client>, needed: bool) -> Check {
    let executor = Executor::new(agents.sandbox.clone(), client.cloned(), &operator.namespace);
    let probed = patiently(async { executor.probe().await.map_err(Failure::unable) }).await;
    wiring::drain(Some(executor)).await;
    let remedy = "Do as it says, or choose another --sandbox; `preflight sandbox backends` lists them.";
    match (probed, agents.sandbox.sandbox.name) {
        (Ok(()), "none") => {
            Check::warning("sandbox", "an agent's commands would run unjailed", "Leave out `--sandbox none`.")
        }
        (Ok(()), name) => Check::ok("sandbox", format!("{name} works")),
        (Err(failure), _) if needed => Check::problem("sandbox", failure, remedy),
        (Err(failure), _) => {
            Check::warning("sandbox", format!("only agents on this machine need one: {failure}"), remedy)
        }
    }
}
