//! `preflight library gaps` and `regressions`.

use std::{process::ExitCode, time::Duration};

use preflight_controller::{
    budget::Budget,
    gaps::{Attempt, Clients, Gap},
    monitor::Survey,
};
use preflight_core::settings::parse_duration as duration;
use preflight_proto::v1::Outcome;
use serde_json::json;

use crate::{
    cluster::HOW_TO_NAME,
    controller::BudgetFlags,
    failure::{Failure, INCONCLUSIVE, Result},
    flags::{self, Globals},
    signals,
    terminal::{self, gaps as pages},
    wiring::{self, ClusterUse},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also count the jobs now in this namespace; may be repeated
    #[arg(long, env = "PREFLIGHT_WATCH_NAMESPACE", value_name = "NS", value_delimiter = ',', value_parser = flags::label)]
    watch_namespace: Vec<String>,
    /// How long a job counts as recent
    #[arg(long, env = "PREFLIGHT_SINCE", value_name = "DURATION", default_value = "7d", value_parser = duration)]
    since: Duration,
    /// An older pass is stale
    #[arg(long, env = "PREFLIGHT_MAX_AGE", value_name = "DURATION", default_value = "24h", value_parser = duration)]
    max_age: Duration,
    /// The most to list
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Test the first N that have a slice idle [default: 1]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "1")]
    run: Option<u32>,
    #[command(flatten)]
    budget: BudgetFlags,
}

async fn services(globals: &Globals, cluster_use: ClusterUse) -> Result<Clients> {
    if globals.server.is_none() && globals.cluster.given().is_none() {
        return Err(Failure::usage(format!("this needs a cluster's pools: {HOW_TO_NAME}, or use --server")));
    }
    wiring::for_others(globals, cluster_use).await
}

pub async fn gaps(args: &Args, globals: &Globals) -> Result {
    let (json, reads_jobs) = (globals.wants_json()?, !args.watch_namespace.is_empty());
    let services = services(globals, if reads_jobs { ClusterUse::Source } else { ClusterUse::Runs }).await?;
    let unnamed = || Failure::usage(format!("--watch-namespace reads a cluster; {HOW_TO_NAME}"));
    let cluster = if reads_jobs { Some(globals.cluster.client().await?.ok_or_else(unnamed)?) } else { None };
    let mut namespaces = args.watch_namespace.clone();
    namespaces.sort();
    namespaces.dedup();

    let live = cluster.as_ref().map(|cluster| (cluster, namespaces.as_slice()));
    let mut gaps = services.gaps(live, args.since, args.max_age).await?;
    let unlisted = gaps.split_off(gaps.len().min(args.limit as usize)).len();
    let mut closed = Ok(());
    if let Some(most) = args.run {
        let (budget, interruption) =
            (Budget::new(services.library.clone(), args.budget.limits()), signals::interruption()?);
        let announce = |gap: &Gap| terminal::note(&format!("testing {}", gap.subject));
        closed = services.close(&mut gaps, most as usize, &budget, &interruption, announce).await;
    }
    terminal::print_as(json, &json!({"gaps": gaps, "unlisted": unlisted}), |_| pages::gaps(&gaps, unlisted))?;
    closed?;
    Ok(exit_code(&gaps))
}

/// That of the worst run.
fn exit_code(gaps: &[Gap]) -> ExitCode {
    let outcomes = gaps.iter().filter_map(|gap| match &gap.run {
        Some(Attempt::Ended { verdict, .. }) => Some(verdict.outcome()),
        _ => None,
    });
    match outcomes.filter(|outcome| *outcome != Outcome::Pass).min_by_key(|outcome| *outcome != Outcome::Fail) {
        None => ExitCode::SUCCESS,
        Some(Outcome::Fail) => ExitCode::FAILURE,
        Some(_) => INCONCLUSIVE.into(),
    }
}

pub async fn regressions(globals: &Globals) -> Result {
    let (json, services) = (globals.wants_json()?, services(globals, ClusterUse::Runs).await?);
    let found = Survey::take(&services.checker, &services.library).await?.regressions();
    terminal::print_as(json, &json!({"regressions": found}), |_| pages::regressions(&found))?;
    Ok(if found.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
