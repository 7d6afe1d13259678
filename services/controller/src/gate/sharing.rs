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

type Endings = HashMap<Shrinking, (Instant, Ending)>;

/// What shrinking took from a job. The fingerprint leaves that out, though the blame for a failure depends on it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Shrinking {
    slices: i32,
    /// The path and the reason of each change, but for those to names and labels.
    changes: Vec<(String, String)>,
}

impl Shrinking {
    pub(super) fn of(derivation: &Derivation) -> Self {
        let changes = derivation.preflight.iter().flat_map(|preflight| &preflight.changes);
        let changes = changes.filter(|change| !change.path.contains("metadata."));
        Self {
            slices: derivation.shape.as_ref().map_or(0, |shape| shape.slices),
            changes: changes.map(|change| (change.path.clone(), change.reason.clone())).collect(),
        }
    }
}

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
    pub(super) fn ending(&self, shrinking: &Shrinking, since: Instant) -> Option<Ending> {
        let is_pass = |run: &Derivation| run.verdict.as_ref().is_some_and(|verdict| verdict.outcome() == Outcome::Pass);
        let fitting = self.0.iter().filter(|(of, (at, ending))| {
            *at >= since && (*of == shrinking || ending.as_ref().is_ok_and(|run| is_pass(run)))
        });
        fitting.map(|(_, ended)| ended).max_by_key(|(at, _)| *at).map(|(_, ending)| ending.clone())
    }

    pub(super) fn end(mut self, shrinking: Shrinking, ending: Ending) {
        self.0.insert(shrinking, (Instant::now(), ending));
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
    async fn a_run_speaks_for_those_who_waited_and_a_failure_only_for_jobs_shrunk_alike() {
        let one = Shrinking { slices: 1, changes: Vec::new() };
        let four = Shrinking { slices: 4, ..one.clone() };
        let secretive = Shrinking { changes: vec![("env[HF_TOKEN]".into(), "a Secret".into())], ..one.clone() };
        let (sharing, before) = (Sharing::new(Duration::from_hours(1)), Instant::now());
        sharing.turn("failing").await.end(one.clone(), ran(Outcome::Fail));
        sharing.turn("passing").await.end(one.clone(), ran(Outcome::Pass));
        let (failing, passing) = (sharing.turn("failing").await, sharing.turn("passing").await);
        assert!(failing.ending(&one, before).is_some() && failing.ending(&four, before).is_none());
        assert!(failing.ending(&secretive, before).is_none());
        assert!(passing.ending(&four, before).is_some());
        assert!(passing.ending(&one, Instant::now() + Duration::from_secs(1)).is_none());
    }
}
