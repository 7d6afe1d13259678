//! `preflight doctor`: looks at everything that a derivation would need, and runs none.

mod cluster;
mod installed;
mod local;
mod report;
mod server;

use std::process::ExitCode;

use clap::ValueEnum;
use preflight_rpc::access::Role;

use self::report::{Check, Report};
use crate::{
    agents::AgentFlags,
    failure::{self, Failure, Result},
    flags::Globals,
    terminal,
    wiring::{self, ClusterUse},
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  preflight doctor                                   this machine
  preflight doctor --context test --provider gemini  also a cluster, what is installed there, and a model
  preflight doctor --server URL --token-file token   a server, as this caller sees it

Name the cluster, server, store and model as for `derive`. It takes no chips, and calls no model.
Exit codes: 0 no problem was found, 1 some were, 2 usage.")]
pub struct Args {
    /// Look only at what these roles need, as inside one of their pods [default: all]
    #[arg(long, env = "PREFLIGHT_ROLE", value_name = "ROLE,...", value_delimiter = ',')]
    role: Vec<Role>,
    #[command(flatten)]
    agents: AgentFlags,
}

pub async fn run(args: &Args, globals: &Globals) -> Result {
    let json = globals.wants_json()?;
    let mut checks = Vec::new();
    if globals.server.is_some() {
        args.agents.given().map_or(Ok(()), |flag| Err(wiring::not_with_server(flag)))?;
        checks.extend(server::examine(wiring::server(globals, ClusterUse::Source)).await);
    }
    let roles = match (&globals.server, args.role.as_slice()) {
        (Some(_), _) => &[],
        (None, []) => Role::value_variants(),
        (None, roles) => roles,
    };
    let client = match cluster::connect(globals).await {
        Ok(Some((client, check))) => {
            checks.push(check);
            Some(client)
        }
        Ok(None) => {
            let none = Check::skipped("cluster", "none is named, so only the static level can be verified");
            checks.extend(roles.contains(&Role::Checker).then_some(none));
            None
        }
        Err(check) => {
            checks.push(check);
            None
        }
    };
    checks.extend(local::examine(roles, &args.agents, globals, client.as_ref()).await);
    if let Some(client) = client.filter(|_| args.role.is_empty()) {
        checks.extend(installed::examine(&client).await);
    }

    let report = Report::new(checks);
    terminal::print_as(json, &report, Report::page)?;
    Ok(if report.healthy { ExitCode::SUCCESS } else { failure::FAILED.into() })
}

/// Gives up on what hangs, so that the rest is still looked at.
async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(std::time::Duration::from_mins(1), work).await;
    answer.map_err(|_| Failure::unable("there was no answer in a minute"))?
}

async fn ask<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    patiently(async { call.await.map_err(|error| Failure::unable(preflight_live::explain(&error))) }).await
}
