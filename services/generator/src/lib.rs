//! The generator service: from a production manifest to a verified preflight.
//!
//! A request becomes a `plan`, with no effect on anything. Its `intake` records it in the library: ended if the answer
//! is known, or else under a lease. Whoever holds that `tenure` hands the candidate to the checker and follows the
//! `check` to its end, and after a `takeover` that is another generator. A program that no recipe knows gets its
//! `learned` recipe, or else goes to the `agent`.

mod agent;
mod batch;
mod check;
mod details;
mod intake;
mod lanes;
mod learned;
mod lookup;
mod plan;
mod prospect;
mod repeats;
mod rules;
mod service;
mod takeover;
mod telemetry;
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
use tokio::sync::{Semaphore, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// How often to look at a derivation that another process holds.
const POLL: Duration = Duration::from_millis(250);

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
    /// Who can finish a derivation that this process does not.
    pub successors: Successors,
    /// The most derivations under way here. Likewise, the most requests being read.
    pub max_derivations: usize,
}

/// Who can finish a generator's derivations. It takes over others' only if they could take over its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Successors {
    /// Only a repeat of the request, as for a command, which runs with its user's own credentials.
    Repeats,
    /// The next server on this library, after a crash. A server that is stopped cancels its work.
    Restarts,
    /// Any replica. A server that is stopped hands its work over.
    Replicas,
}

impl Config {
    /// The usual lease.
    pub const LEASE: Duration = Duration::from_secs(10);

    /// The usual timings.
    pub fn new(operator: Operator, defaults: Options) -> Self {
        Self {
            operator,
            defaults,
            lease: Self::LEASE,
            patience: Duration::from_mins(1),
            agents: None,
            successors: Successors::Repeats,
            max_derivations: 1000,
        }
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

    /// How often a holder saves its progress, and so how soon other processes see that and it sees a cancellation.
    fn heartbeat(&self) -> Duration {
        self.lease / 10
    }
}

/// The generator. Clones share their work.
#[derive(Clone)]
pub struct Generator {
    config: Arc<Config>,
    checker: CheckerClient,
    library: LibraryClient,
    active: Arc<Mutex<HashMap<String, Active>>>,
    turns: Arc<lanes::Lanes<()>>,
    prospects: Arc<batch::Batches<Result<Arc<prospect::Prospect>, tonic::Status>>>,
    repeats: repeats::Repeats,
    reading: Arc<Semaphore>,
    /// Turns at the rules. More at once would only evict one another's drafts before the checker asks for them.
    cores: Arc<Semaphore>,
    room: Arc<Semaphore>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

/// A derivation that this process is working on, or waiting for.
struct Active {
    updates: watch::Receiver<Derivation>,
    cancel: CancellationToken,
}

impl Generator {
    /// A generator that has candidates checked by `checker`, and keeps its state in `library`. It needs a runtime.
    pub fn new(config: Config, checker: CheckerClient, library: LibraryClient) -> Self {
        telemetry::declare();
        Self {
            reading: Arc::new(Semaphore::new(config.max_derivations)),
            cores: Arc::new(Semaphore::new(2 * std::thread::available_parallelism().map_or(1, usize::from))),
            room: Arc::new(Semaphore::new(config.max_derivations)),
            repeats: repeats::Repeats::to(library.clone()),
            config: Arc::new(config),
            checker,
            library,
            active: Arc::default(),
            turns: Arc::default(),
            prospects: Arc::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }
    }

    /// As it was configured.
    pub fn successors(&self) -> Successors {
        self.config.successors
    }

    /// Takes no more work, and returns once what it holds is handed over, or cancelled and its chips released.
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
