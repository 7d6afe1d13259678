//! The gate: a Kueue AdmissionCheck that tests a job on the quota that Kueue has reserved for it.
//!
//! The `dispatcher` follows the Workloads in `kueue`, and gives each `workload` that waits for us a `hearing`. That
//! derives the job under its `flavors`, `sharing` a run with identical jobs, and makes a `decision`. Runs and retries
//! are in the `ledger`, since Kueue wipes our entry at each eviction. In `shadow` mode the run comes after the job.

mod decision;
mod dispatcher;
mod flavors;
mod hearing;
mod kueue;
mod ledger;
mod shadow;
mod sharing;
mod source;
mod workload;

use std::{sync::Arc, time::Duration};

use preflight_live::Kinds;
use tokio::sync::{Mutex, Semaphore};

use self::{kueue::Kueue, ledger::Ledger, sharing::Sharing};
use crate::Context;

/// How often to look for a Kueue that is not there.
const DISCOVERY: Duration = Duration::from_secs(10);
/// Jobs that are being fetched, or looked up in the library, at one time.
const INQUIRIES_AT_ONCE: usize = 16;

/// Whether the gate's answers count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Every job is admitted at once, and what the gate would have done is recorded.
    Shadow,
    /// Jobs are held, and may be requeued or rejected.
    Enforce,
}

/// How the gate answers.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Whether its answers count.
    pub mode: Mode,
    /// A job with fewer chips, over all its slices, is admitted untested.
    pub min_chips: u64,
    /// How long after its quota is reserved a job is admitted, whatever else is known.
    pub hold_limit: Duration,
    /// How often a job is sent back to its queue before it is admitted untested.
    pub retries: u32,
    /// The wait before the first retry. It doubles each time.
    pub retry_delay: Duration,
}

/// What the gate's tasks share, for as long as one version of Kueue is served.
struct Gate {
    context: Arc<Context>,
    kueue: Kueue,
    kinds: Mutex<Arc<Kinds>>,
    ledger: Ledger,
    sharing: Sharing,
    inquiries: Semaphore,
}

impl Gate {
    fn settings(&self) -> &Settings {
        &self.context.config.gate
    }
}

pub(crate) async fn run(context: &Arc<Context>) {
    let mut reported_absent = false;
    loop {
        match Kinds::discover(&context.cluster).await.map(|kinds| (Kueue::find(&context.cluster, &kinds), kinds)) {
            Ok((Some(kueue), kinds)) => {
                let gate = Gate {
                    context: Arc::clone(context),
                    kueue,
                    kinds: Mutex::new(Arc::new(kinds)),
                    ledger: Ledger::new(context.state.clone()),
                    sharing: Sharing::new(context.config.gate.hold_limit),
                    inquiries: Semaphore::new(INQUIRIES_AT_ONCE),
                };
                dispatcher::run(Arc::new(gate)).await;
            }
            Ok((None, _)) if reported_absent => {}
            Ok((None, _)) => {
                tracing::info!("the cluster has no Kueue, so there is nothing to gate");
                reported_absent = true;
            }
            Err(error) => tracing::warn!("{error}"),
        }
        tokio::time::sleep(DISCOVERY).await;
    }
}
