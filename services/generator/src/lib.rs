//! The generator service: from a production manifest to a verified preflight.
//!
//! A request becomes a `plan`, with no effect on anything. It is then recorded in the library under a lease, and
//! whoever holds that `tenure` hands the candidate to the checker and follows the `check` to its end. A program that no
//! recipe knows gets its `learned` recipe, or else goes to the `agent`.

mod agent;
mod check;
mod details;
mod learned;
mod lookup;
mod plan;
mod rules;
mod service;
mod tenure;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use preflight_agent::Agents;
use preflight_core::settings::Operator;
use preflight_proto::v1::{Derivation, Options};
use preflight_rpc::{CheckerClient, LibraryClient};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// The operator's choices for a generator.
#[derive(Debug, Clone)]
pub struct Config {
    /// What the rules apply.
    pub operator: Operator,
    /// What a request's unset options fall back on. Its recipes are tried after the request's own.
    pub defaults: Options,
    /// How long a derivation stays this process's own after its last sign of life.
    pub lease: Duration,
    /// How long to keep trying a checker or library that cannot be reached.
    pub patience: Duration,
    /// With none, no model is called.
    pub agents: Option<Agents>,
}

impl Config {
    /// The usual timings.
    pub fn new(operator: Operator, defaults: Options) -> Self {
        Self { operator, defaults, lease: Duration::from_secs(10), patience: Duration::from_mins(1), agents: None }
    }

    fn with_defaults(&self, given: Option<Options>) -> Options {
        let (given, defaults) = (given.unwrap_or_default(), &self.defaults);
        Options {
            steps: if given.steps == 0 { defaults.steps } else { given.steps },
            recipes: [given.recipes.as_slice(), &defaults.recipes].concat(),
            queue_timeout: given.queue_timeout.or(defaults.queue_timeout),
            start_timeout: given.start_timeout.or(defaults.start_timeout),
            run_timeout: given.run_timeout.or(defaults.run_timeout),
            no_node_timeout: given.no_node_timeout.or(defaults.no_node_timeout),
            max_age: given.max_age.or(defaults.max_age),
            trust_tags: given.trust_tags || defaults.trust_tags,
            no_reuse: given.no_reuse || defaults.no_reuse,
            ..given
        }
    }

    /// How often a holder renews its lease, and so how soon other processes see progress and it sees a cancellation.
    fn heartbeat(&self) -> Duration {
        self.lease / 10
    }

    /// How often to look at a derivation that another process holds.
    fn poll(&self) -> Duration {
        self.lease / 40
    }
}

/// The generator. Clones share their work.
#[derive(Clone)]
pub struct Generator {
    config: Arc<Config>,
    checker: CheckerClient,
    library: LibraryClient,
    active: Arc<Mutex<HashMap<String, Active>>>,
    turns: Arc<agent::Turns>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

/// A derivation that this process is working on, or waiting for.
struct Active {
    updates: watch::Receiver<Derivation>,
    cancel: CancellationToken,
}

impl Generator {
    /// A generator that has candidates checked by `checker`, and keeps its state in `library`.
    pub fn new(config: Config, checker: CheckerClient, library: LibraryClient) -> Self {
        Self {
            config: Arc::new(config),
            checker,
            library,
            active: Arc::default(),
            turns: Arc::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }
    }

    /// Takes no more work, cancels what it holds, and returns once the chips are released.
    pub async fn shut_down(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn updates_of(&self, id: &str) -> Option<watch::Receiver<Derivation>> {
        self.active().get(id).map(|active| active.updates.clone())
    }

    fn active(&self) -> MutexGuard<'_, HashMap<String, Active>> {
        self.active.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
