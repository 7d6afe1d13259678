//! When an earlier pass still speaks for a preflight.

use std::collections::BTreeSet;

use jiff::Timestamp;
use preflight_core::Verified;
use preflight_proto::v1::{Level, Outcome, Run, Verdict};
use preflight_rpc::convert::{self, RunOptions};

/// Where and when a run would be made now.
pub(crate) struct Present<'a> {
    pub cluster_id: &'a str,
    /// The kubelet versions of all the nodes that it could land on.
    pub node_versions: &'a BTreeSet<String>,
    pub now: Timestamp,
    /// When a run that the library lacks may have failed.
    pub doubt: Option<Timestamp>,
}

/// Whether what runs cannot have changed while the manifest stayed the same, and the caller allows reuse.
pub(crate) fn is_allowed(verified: &Verified, options: &RunOptions) -> bool {
    !options.no_reuse && verified.volatile.is_none() && (options.trust_tags || verified.unpinned_images.is_empty())
}

/// Whether a run passed on hardware, under a checker of this library.
pub(crate) fn passed(run: &Run) -> bool {
    let passed = |verdict: &Verdict| verdict.outcome() == Outcome::Pass && verdict.level() == Level::Hardware;
    !run.imported && run.verdict.as_ref().is_some_and(passed)
}

/// The pass to reuse, among runs that come newest first.
pub(crate) fn pass<'a>(runs: &'a [Run], present: &Present<'_>, max_age: std::time::Duration) -> Option<&'a Run> {
    let failed = |run: &Run| run.verdict.as_ref().is_some_and(|verdict| verdict.outcome() == Outcome::Fail);
    let fresh = |run: &Run| {
        let ended = run.end_time.and_then(convert::from_timestamp);
        // Both ways, so that a clock that was once far ahead makes no pass last for ever.
        ended > present.doubt && ended.is_some_and(|ended| present.now.duration_since(ended).unsigned_abs() < max_age)
    };
    let standing = runs.iter().take_while(|run| !failed(run));
    let standing: Vec<_> =
        standing.filter(|run| passed(run) && run.cluster_id == present.cluster_id && fresh(run)).collect();
    let tested = |version| standing.iter().any(|run| run.node_versions.contains(version));
    let known = !present.cluster_id.is_empty() && !present.node_versions.is_empty();
    standing.first().copied().filter(|_| known && present.node_versions.iter().all(tested))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const HOUR: i64 = 3600;

    fn run(outcome: Outcome, cluster: &str, version: &str, hours_ago: i64) -> Run {
        Run {
            verdict: Some(Verdict { outcome: outcome.into(), level: Level::Hardware.into(), ..Verdict::default() }),
            cluster_id: cluster.to_owned(),
            node_versions: vec![version.to_owned()],
            end_time: Some(convert::timestamp(Timestamp::from_second((100 - hours_ago) * HOUR).unwrap())),
            ..Run::default()
        }
    }

    fn reusable(runs: &[Run], versions: &[&str]) -> bool {
        let node_versions = &versions.iter().map(|version| version.to_string()).collect();
        let now = Timestamp::from_second(100 * HOUR).unwrap();
        let present = Present { cluster_id: "here", node_versions, now, doubt: None };
        pass(runs, &present, Duration::from_hours(24)).is_some()
    }

    #[test]
    fn a_pass_is_reused_only_on_its_cluster_and_node_version_and_while_fresh() {
        assert!(reusable(&[run(Outcome::Pass, "here", "v1", 23)], &["v1"]));
        assert!(!reusable(&[run(Outcome::Pass, "here", "v1", 25)], &["v1"]));
        assert!(!reusable(&[run(Outcome::Pass, "here", "v1", -25)], &["v1"]));
        assert!(!reusable(&[run(Outcome::Pass, "there", "v1", 1)], &["v1"]));
        assert!(!reusable(&[run(Outcome::Pass, "here", "v1", 1)], &["v2"]));
        assert!(!reusable(&[run(Outcome::Pass, "here", "v1", 1)], &[]));
    }

    #[test]
    fn an_imported_pass_is_never_reused_but_an_imported_failure_counts() {
        let imported = |outcome| Run { imported: true, ..run(outcome, "here", "v1", 1) };
        assert!(!reusable(&[imported(Outcome::Pass)], &["v1"]));
        assert!(!reusable(&[imported(Outcome::Fail), run(Outcome::Pass, "here", "v1", 2)], &["v1"]));
    }

    #[test]
    fn no_pass_from_before_an_unrecorded_run_is_reused() {
        let node_versions = &BTreeSet::from(["v1".to_owned()]);
        let [doubt, now] = [98, 100].map(|hour| Timestamp::from_second(hour * HOUR).unwrap());
        let present = Present { cluster_id: "here", node_versions, now, doubt: Some(doubt) };
        let reusable = |age| pass(&[run(Outcome::Pass, "here", "v1", age)], &present, Duration::MAX).is_some();
        assert_eq!((reusable(3), reusable(1)), (false, true));
    }

    #[test]
    fn every_version_that_the_job_could_land_on_needs_a_pass() {
        let runs = [run(Outcome::Pass, "here", "v2", 1), run(Outcome::Pass, "here", "v1", 2)];
        assert!(reusable(&runs, &["v1", "v2"]));
        assert!(!reusable(&runs[..1], &["v1", "v2"]));
    }

    #[test]
    fn a_later_failure_ends_reuse_but_an_inconclusive_run_does_not() {
        let then = |outcome| [run(outcome, "here", "v1", 1), run(Outcome::Pass, "here", "v1", 2)];
        assert!(!reusable(&then(Outcome::Fail), &["v1"]));
        assert!(reusable(&then(Outcome::Inconclusive), &["v1"]));
        assert!(reusable(&[run(Outcome::Pass, "here", "v1", 1), run(Outcome::Fail, "here", "v1", 2)], &["v1"]));
    }
}
