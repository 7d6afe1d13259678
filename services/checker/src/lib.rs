//! The checker service: holds a candidate to the invariants, dry-runs it, runs it, judges it and cleans up.
//!
//! `check` is the path of one request, and the place to start reading.

mod admission;
mod alteration;
mod api;
mod check;
mod cluster;
mod connect;
mod flights;
mod follow;
mod idle;
mod inspect;
mod logs;
mod nodes;
mod objects;
mod observe;
mod placement;
mod queue;
mod release;
mod report;
mod reservation;
mod reuse;
mod review;
mod riders;
mod saved;
mod service;
mod spec;
mod submit;
mod sweep;
mod telemetry;
mod verdict;
mod watch;

use std::{path::PathBuf, sync::Arc, time::Duration};

pub use connect::connect;
use preflight_agent::Agents;
use preflight_core::settings::Operator;
use preflight_rpc::LibraryClient;
pub use report::verdict_with_hosts;

use crate::{cluster::Cluster, flights::Flights};

/// What a checker is set up with.
#[derive(Clone)]
pub struct Config {
    /// The operator's choices.
    pub operator: Operator,
    /// With none, only the static level can be checked. Make it with [`connect`].
    pub cluster: Option<kube::Client>,
    /// Where each run's observations are kept, as `RUN.json`. With none they are not kept.
    pub observations: Option<PathBuf>,
    /// With none, what a model wrote cannot be reviewed, and so cannot pass.
    pub agents: Option<Agents>,
    /// How long a run stays this checker's own after its last sign of life.
    pub lease: Duration,
    /// The most chips that the runs of all checkers on one library may have at once.
    pub max_chips: Option<u32>,
}

/// Implements `CheckerService`. It touches the cluster only when a call needs that.
#[derive(Clone)]
pub struct Checker(Arc<Shared>);

struct Shared {
    operator: Operator,
    cluster: Option<Arc<Cluster>>,
    observations: Option<PathBuf>,
    agents: Option<Agents>,
    library: LibraryClient,
    flights: Flights,
    max_chips: Option<u32>,
}

impl Checker {
    /// A checker that records its runs in this library.
    pub fn new(config: Config, library: LibraryClient) -> Self {
        telemetry::declare();
        let Config { operator, cluster, observations, agents, lease, max_chips } = config;
        let cluster = cluster.map(|client| Arc::new(Cluster::new(client, &operator.namespace)));
        let flights = Flights::new(library.clone(), lease);
        Self(Arc::new(Shared { operator, cluster, observations, agents, library, flights, max_chips }))
    }

    /// Takes no more runs, finishes those that are decided, and leaves the others for any checker to adopt.
    pub async fn shut_down(&self) {
        self.0.flights.shut_down().await;
    }

    /// Removes what dead checkers left in the test namespace, now and then every few minutes while this one lives.
    /// The first hardware run starts this by itself.
    pub fn start_sweeping(&self) {
        self.0.cluster.iter().for_each(|cluster| cluster.start_sweeping());
    }
}
