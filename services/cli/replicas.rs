//! How a server shares work with its replicas, and how it stops.

use std::{
    num::{NonZeroU16, NonZeroU32},
    time::Duration,
};

use clap::Args;
use preflight_checker::Checker;
use preflight_generator::{Config, Generator, Successors};

use crate::terminal;

const SHORTEST_LEASE: Duration = Duration::from_secs(1);
const LONGEST_LEASE: Duration = Duration::from_mins(10);
/// Within the 30 s that Kubernetes allows by default. What is not handed over by then is taken over as after a crash.
const HAND_OVER: Duration = Duration::from_secs(15);

#[derive(Debug, Args)]
#[command(next_help_heading = "Replicas")]
pub struct ReplicaFlags {
    /// How long work stays with a generator or checker that has gone silent
    #[arg(long, env = "PREFLIGHT_LEASE", value_name = "DURATION", default_value = "10s", value_parser = lease)]
    lease: Duration,
    /// The most chips in flight, over all checkers; further runs wait their turn [default: no cap]
    #[arg(long, env = "PREFLIGHT_MAX_CHIPS", value_name = "N")]
    max_chips: Option<NonZeroU32>,
    /// The most derivations under way in this generator; further callers are told to wait
    #[arg(long, env = "PREFLIGHT_MAX_DERIVATIONS", value_name = "N", default_value = "1000")]
    max_derivations: NonZeroU16,
}

fn lease(text: &str) -> Result<Duration, String> {
    let lease = preflight_core::settings::parse_duration(text).map_err(|error| error.to_string())?;
    (SHORTEST_LEASE..=LONGEST_LEASE).contains(&lease).then_some(lease).ok_or_else(|| "expected 1s to 10m".to_owned())
}

impl ReplicaFlags {
    pub fn checker(&self, config: preflight_checker::Config) -> preflight_checker::Config {
        preflight_checker::Config { lease: self.lease, max_chips: self.max_chips.map(u32::from), ..config }
    }

    /// `shares_library` says that other servers can reach the same library without this one.
    pub fn generator(&self, config: Config, shares_library: bool) -> Config {
        let successors = if shares_library { Successors::Replicas } else { Successors::Restarts };
        Config { lease: self.lease, max_derivations: self.max_derivations.get().into(), successors, ..config }
    }
}

/// Returns once this process's work is with other replicas or, if there can be none, its chips are released.
pub async fn drain(mut generator: Option<Generator>, checker: Option<Checker>) {
    if let Some(lone) = generator.take_if(|generator| generator.successors() != Successors::Replicas) {
        terminal::note("Stopping: cancelling the derivations under way, and releasing their chips.");
        lone.shut_down().await;
    } else if generator.is_some() || checker.is_some() {
        terminal::note("Stopping: leaving the work under way to other replicas.");
    }
    let handed_over = async {
        if let Some(generator) = generator {
            generator.shut_down().await;
        }
        if let Some(checker) = checker {
            checker.shut_down().await;
        }
    };
    if tokio::time::timeout(HAND_OVER, handed_over).await.is_err() {
        tracing::warn!("some work was not handed over; it is taken over when its lease lapses");
    }
}
