//! `preflight serve`: the order in which a server starts and stops.

mod door;
mod roles;

use std::{process::ExitCode, time::Duration};

use preflight_checker::Checker;
use preflight_generator::Generator;
use tokio_util::sync::CancellationToken;

use self::{
    door::{Door, DoorFlags},
    roles::{RoleFlags, Roles},
};
use crate::{
    agents::AgentFlags,
    controller::ControllerFlags,
    failure::{Failure, Result},
    flags::{Globals, ReuseFlags, RuleFlags, TimeoutFlags},
    replicas::{self, ReplicaFlags},
    signals,
    telemetry::TelemetryFlags,
    terminal, wiring,
};

/// How long callers get to read their last answers once the server has drained.
const LINGER: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    roles: RoleFlags,
    #[command(flatten)]
    door: DoorFlags,
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    reuse: ReuseFlags,
    #[command(flatten)]
    timeouts: TimeoutFlags,
    #[command(flatten)]
    agents: AgentFlags,
    #[command(flatten)]
    controller: ControllerFlags,
    #[command(flatten)]
    replicas: ReplicaFlags,
    #[command(flatten)]
    pub telemetry: TelemetryFlags,
}

pub async fn run(args: &Args, globals: &Globals) -> Result {
    if globals.server.is_some() {
        return Err(Failure::usage("--server (or PREFLIGHT_SERVER) is for clients; `serve` takes --listen"));
    }
    let here = args.roles.here()?;
    let door = Door::new(&args.door, globals, &here).await?;
    let Roles { public, checker, generator, executor, controller } =
        roles::assemble(args, globals, &here, &door).await?;
    let interruption = signals::interruption()?;
    args.telemetry.serve_metrics().await?;

    if checker.is_some() && globals.cluster.given().is_none() {
        terminal::note("No cluster is named, so only LEVEL_STATIC can be verified.");
    }
    let server = door.open(&here)?;
    let health = server.health();
    checker.iter().for_each(Checker::start_sweeping);
    generator.iter().for_each(Generator::start_taking_over);

    let drained = CancellationToken::new();
    let draining = async {
        match controller {
            // It stops before the generator, or it would take the end of its derivations for a fault, and admit their jobs.
            Some(controller) => controller.run(interruption).await,
            None => interruption.cancelled().await,
        }
        health.drain().await;
        replicas::drain(generator, checker).await;
        drained.cancel();
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        served = server.serve(public, drained.cancelled()) => served.map_err(Failure::unable)?,
        () = draining => {}
    }
    wiring::drain(executor).await;
    Ok(ExitCode::SUCCESS)
}
