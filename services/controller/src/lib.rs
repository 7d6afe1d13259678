//! The controller: watches jobs, gates them in Kueue, and monitors the cluster.
//!
//! Of all its replicas only the `leader` works. The `watcher` derives jobs that have succeeded, within the [`budget`],
//! and the [`gate`] answers Kueue's admission checks. What must outlast a leader is in the library, as [`state`], and
//! every derivation has a request id by which the next leader finds it again.
//!
//! The [`monitor`] runs stored preflights again, [`gaps`] ranks what has not been tested, and [`chat`] tells people.

pub mod budget;
pub mod chat;
mod chores;
mod derivations;
pub mod gaps;
pub mod gate;
mod jobs;
pub mod leader;
pub mod monitor;
pub mod state;
mod watcher;

use std::{sync::Arc, time::Duration};

use preflight_rpc::{CheckerClient, GeneratorClient, LibraryClient};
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
    /// How long after its last run a stored preflight is run again. With none, the monitor only reports.
    pub monitor_interval: Option<Duration>,
    /// Where verdicts and regressions are posted.
    pub webhook: Option<chat::Webhook>,
}

/// The controller.
pub struct Controller(Arc<Context>);

/// What its tasks share.
struct Context {
    config: Config,
    cluster: kube::Client,
    generator: GeneratorClient,
    checker: CheckerClient,
    library: LibraryClient,
    chat: chat::Chat,
    courier: chat::Courier,
    state: State,
    budget: Budget,
    chores: Chores,
}

impl Controller {
    /// A controller that reads jobs from `cluster`, has `generator` derive them, and keeps its state in `library`.
    pub fn new(
        config: Config,
        cluster: kube::Client,
        generator: GeneratorClient,
        checker: CheckerClient,
        library: LibraryClient,
    ) -> Self {
        let (state, budget) = (State::new(library.clone()), Budget::new(library.clone(), config.budget));
        let chores = Chores::new(&state);
        let (chat, courier) = chat::open(config.webhook.clone(), library.clone());
        Self(Arc::new(Context { config, cluster, generator, checker, library, chat, courier, state, budget, chores }))
    }

    /// Works whenever it is the leader, until `stop`. It cancels no derivation then: the next leader takes them up.
    pub async fn run(self, stop: CancellationToken) {
        leader::campaign(&self.0.cluster, &self.0.config.election, &stop, || lead(&self.0)).await;
    }
}

/// The tasks of a leader. None of them ends: they are dropped with the lease.
async fn lead(context: &Arc<Context>) {
    tokio::join!(watcher::run(context), gate::run(context), monitor::run(context), context.courier.run());
}
