//! One run for all the jobs that wait with the same fingerprint.
//!
//! They take turns, and whoever finds no answer runs on its own reservation. So a run is always on the quota of one job,
//! and goes with it: if that job is evicted, the next in line runs on its own.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use preflight_proto::v1::{Derivation, Outcome};
use tokio::{sync::OwnedMutexGuard, time::Instant};
use tonic::Status;

pub(super) type Ending = Result<Arc<Derivation>, Status>;

/// By the job's number of slices, which the fingerprint leaves out though the blame for a failure depends on it.
type Endings = HashMap<i32, (Instant, Ending)>;

pub(super) struct Sharing {
    /// No job waits longer than this, so no older ending is wanted.
    memory: Duration,
    by_fingerprint: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Endings>>>>,
}

/// The right to run a fingerprint.
pub(super) struct Turn(OwnedMutexGuard<Endings>);

impl Sharing {
    pub(super) fn new(memory: Duration) -> Self {
        Self { memory, by_fingerprint: Mutex::default() }
    }

    pub(super) async fn turn(&self, fingerprint: &str) -> Turn {
        let line = {
            let mut lines = self.by_fingerprint.lock().unwrap_or_else(PoisonError::into_inner);
            let is_recent = |endings: &Endings| endings.values().any(|(at, _)| at.elapsed() < self.memory);
            if !lines.contains_key(fingerprint) {
                lines.retain(|_, line| Arc::strong_count(line) > 1 || line.try_lock().is_ok_and(|it| is_recent(&it)));
            }
            Arc::clone(lines.entry(fingerprint.to_owned()).or_default())
        };
        Turn(line.lock_owned().await)
    }
}

impl Turn {
    /// How a run ended that speaks for a job which has waited `since` then. Whether an earlier pass still does is for the
    /// checker to say, and an earlier failure speaks for no later job.
    pub(super) fn ending(&self, slices: i32, since: Instant) -> Option<Ending> {
        let is_pass = |run: &Derivation| run.verdict.as_ref().is_some_and(|verdict| verdict.outcome() == Outcome::Pass);
        let fitting = self.0.iter().filter(|(of, (at, ending))| {
            *at >= since && (**of == slices || ending.as_ref().is_ok_and(|run| is_pass(run)))
        });
        fitting.map(|(_, ended)| ended).max_by_key(|(at, _)| *at).map(|(_, ending)| ending.clone())
    }

    pub(super) fn end(mut self, slices: i32, ending: Ending) {
        self.0.insert(slices, (Instant::now(), ending));
    }
}

#[cfg(test)]
mod tests {
    use preflight_proto::v1::Verdict;

    use super::*;

    fn ran(outcome: Outcome) -> Ending {
        let verdict = Some(Verdict { outcome: outcome.into(), ..Verdict::default() });
        Ok(Arc::new(Derivation { verdict, ..Derivation::default() }))
    }

    #[tokio::test]
    async fn a_run_speaks_for_those_who_waited_and_a_failure_only_for_as_many_slices() {
        let (sharing, before) = (Sharing::new(Duration::from_hours(1)), Instant::now());
        sharing.turn("failing").await.end(1, ran(Outcome::Fail));
        sharing.turn("passing").await.end(1, ran(Outcome::Pass));
        let (failing, passing) = (sharing.turn("failing").await, sharing.turn("passing").await);
        assert!(failing.ending(1, before).is_some() && failing.ending(4, before).is_none());
        assert!(passing.ending(4, before).is_some());
        assert!(passing.ending(1, Instant::now() + Duration::from_secs(1)).is_none());
    }
}
