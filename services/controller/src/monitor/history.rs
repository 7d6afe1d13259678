//! What a preflight's runs say about one cluster.

use jiff::Timestamp;
use preflight_judge::Cause;
use preflight_proto::v1::{Blame, Entry, Finding, Outcome, Pool, Run, Shape};
use preflight_rpc::convert;

/// The runs that were made on the cluster and that tested the preflight, newest first. One that found no chips, lost
/// them or was cancelled tested nothing.
pub(crate) fn tests<'a>(entry: &'a Entry, cluster_id: &str) -> Vec<&'a Run> {
    let tested = |run: &Run| {
        run.verdict.as_ref().is_some_and(|verdict| {
            let was_cancelled = verdict.findings.first().is_some_and(|finding| finding.code == Cause::Cancelled.code());
            verdict.outcome() != Outcome::Inconclusive || verdict.blame() != Blame::Capacity && !was_cancelled
        })
    };
    entry.runs.iter().filter(|run| !run.imported && run.cluster_id == cluster_id && tested(run)).collect()
}

pub(crate) fn passed(run: &Run) -> bool {
    run.verdict.as_ref().is_some_and(|verdict| verdict.outcome() == Outcome::Pass)
}

/// Whether it passed, with no warning about its speed.
pub(crate) fn is_sound(run: &Run) -> bool {
    passed(run) && stragglers(run).next().is_none() && !has_changed_pace(run)
}

pub(crate) fn findings(run: &Run) -> impl Iterator<Item = &Finding> {
    run.verdict.iter().flat_map(|verdict| &verdict.findings)
}

pub(crate) fn stragglers(run: &Run) -> impl Iterator<Item = &Finding> {
    findings(run).filter(|finding| finding.code == Cause::Straggler.code())
}

pub(crate) fn has_changed_pace(run: &Run) -> bool {
    findings(run).any(|finding| finding.code == Cause::StepTimeChanged.code())
}

pub(crate) fn ended(run: &Run) -> Timestamp {
    run.end_time.and_then(convert::from_timestamp).unwrap_or_default()
}

pub(crate) fn ran_on(run: &Run, version: &str) -> bool {
    run.node_versions.iter().any(|it| it == version)
}

/// Whether the pool's nodes are of the sort that a shape asks for, however many there are.
pub(crate) fn suits(pool: &Pool, shape: &Shape) -> bool {
    let named = shape.accelerator.is_empty() || shape.accelerator == pool.accelerator;
    named && pool.topology == shape.topology && pool.chips_per_host >= shape.chips_per_host
}

/// The pools that hold one slice of the entry.
pub(crate) fn homes<'a>(entry: &Entry, pools: &'a [Pool]) -> Vec<&'a Pool> {
    let holds = |pool: &Pool, shape: &Shape| suits(pool, shape) && pool.hosts >= hosts_needed(pool, shape);
    pools.iter().filter(|pool| entry.shape.as_ref().is_some_and(|shape| holds(pool, shape))).collect()
}

/// Pods that need few chips share a host.
pub(crate) fn hosts_needed(pool: &Pool, shape: &Shape) -> i32 {
    let sharing = (pool.chips_per_host / shape.chips_per_host.max(1)).max(1);
    shape.hosts_per_slice.saturating_add(sharing - 1) / sharing
}

pub(crate) fn has_idle_slice(pool: &Pool, shape: &Shape) -> bool {
    suits(pool, shape) && pool.idle_hosts >= hosts_needed(pool, shape)
}

/// Whether the latest run, which is all that a list gives, says all that there is to know.
pub(crate) fn latest_suffices(summary: &Entry, cluster_id: &str, pools: &[Pool]) -> bool {
    let homes = homes(summary, pools);
    let covers = |run: &Run| homes.iter().flat_map(|pool| &pool.node_versions).all(|version| ran_on(run, version));
    homes.is_empty()
        || summary.unverified
        || tests(summary, cluster_id).first().is_some_and(|run| is_sound(run) && covers(run))
}
