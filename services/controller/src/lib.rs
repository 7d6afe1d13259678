//! The controller: watches jobs, gates them in Kueue, and monitors the cluster.
//!
//! Of all its replicas only the `leader` works. The `watcher` derives jobs that have succeeded, within the [`budget`],
//! and the [`gate`] answers Kueue's admission checks. What must outlast a leader is in the library, as [`state`], and
//! every derivation has a request id by which the next leader finds it again.

pub mod budget;
mod chores;
mod derivations;
pub mod gate;
pub mod jobs;
mod json;
pub mod leader;
pub mod state;
mod watcher;

use std::sync::Arc;

use preflight_rpc::{GeneratorClient, LibraryClient};
use tokio_util::sync::CancellationToken;

use crate::{budget::Budget, chores::Chores, state::State};

/// The operator's choices for a controller.
#[derive(Debug, Clone)]
pub struct Config {
    /// Where finished jobs are looked for.
    pub namespaces: Vec<String>,
    /// Where preflights run.
    pub test_namespace: String,
    /// What a day's work may spend, apart from the gate's runs on jobs' own quota.
    pub budget: budget::Limits,
    /// How the gate answers.
    pub gate: gate::Settings,
    /// How replicas agree on a leader.
    pub election: leader::Election,
}

/// The controller.
pub struct Controller(Arc<Context>);

/// What its tasks share.
struct Context {
    config: Config,
    cluster: kube::Client,
    generator: GeneratorClient,
    state: State,
    budget: Budget,
    chores: Chores,
}

impl Controller {
    /// A controller that reads jobs from `cluster`, has `generator` derive them, and keeps its state in `library`.
    pub fn new(config: Config, cluster: kube::Client, generator: GeneratorClient, library: LibraryClient) -> Self {
        let (state, budget) = (State::new(library.clone()), Budget::new(library, config.budget));
        let chores = Chores::new(&state);
        Self(Arc::new(Context { config, cluster, generator, state, budget, chores }))
    }

    /// Works whenever it is the leader, until `stop`. It cancels no derivation then: the next leader takes them up.
    pub async fn run(self, stop: CancellationToken) {
        leader::campaign(&self.0.cluster, &self.0.config.election, &stop, || lead(&self.0)).await;
    }
}

/// The tasks of a leader. None of them ends: they are dropped with the lease.
async fn lead(context: &Arc<Context>) {
    tokio::join!(watcher::run(context), gate::run(context));
}
