//! Pools, entries and runs for tests of the logic.

use jiff::{SignedDuration, Timestamp};
use preflight_proto::v1::{Blame, Entry, Finding, Host, Outcome, Pool, Preflight, Run, Shape, Verdict};
use preflight_rpc::convert;

use super::Survey;

pub(crate) const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// One idle slice of 16 chips.
pub(crate) fn pool(name: &str, version: &str) -> Pool {
    let (accelerator, topology, node_versions) = ("v5e".into(), "4x4".into(), vec![version.into()]);
    Pool { name: name.into(), accelerator, topology, hosts: 4, chips_per_host: 4, node_versions, idle_hosts: 4 }
}

pub(crate) fn shape(slices: i32) -> Shape {
    Shape { accelerator: "v5e".into(), topology: "4x4".into(), slices, hosts_per_slice: 4, chips_per_host: 4 }
}

/// Its name is also its fingerprint.
pub(crate) fn entry(name: &str, runs: Vec<Run>) -> Entry {
    let preflight = Preflight { name: name.into(), fingerprint: name.into(), ..Preflight::default() };
    Entry { preflight: Some(preflight), shape: Some(shape(1)), runs, ..Entry::default() }
}

pub(crate) fn survey(pools: Vec<Pool>, entries: Vec<Entry>) -> Survey {
    Survey { cluster_id: "here".into(), pools, entries, now: NOW }
}

fn run(hours_ago: i64, version: &str, outcome: Outcome, blame: Blame) -> Run {
    let hosts = ["n-0", "n-1"].map(|node| Host { node: node.into(), ..Host::default() }).to_vec();
    Run {
        id: format!("run-{hours_ago}"),
        verdict: Some(Verdict { outcome: outcome.into(), blame: blame.into(), hosts, ..Verdict::default() }),
        cluster_id: "here".into(),
        node_versions: vec![version.into()],
        step_seconds: Some(1.0),
        end_time: Some(convert::timestamp(NOW - SignedDuration::from_hours(hours_ago))),
        ..Run::default()
    }
}

pub(crate) fn pass(hours_ago: i64, version: &str) -> Run {
    run(hours_ago, version, Outcome::Pass, Blame::Unspecified)
}

pub(crate) fn fail(hours_ago: i64, version: &str) -> Run {
    warned(run(hours_ago, version, Outcome::Fail, Blame::Cluster), "CRASH", "n-1")
}

pub(crate) fn inconclusive(hours_ago: i64, blame: Blame, code: &str) -> Run {
    warned(run(hours_ago, "v1", Outcome::Inconclusive, blame), code, "")
}

pub(crate) fn warned(mut run: Run, code: &str, node: &str) -> Run {
    let finding = Finding { code: code.into(), message: code.into(), node: node.into(), ..Finding::default() };
    run.verdict.get_or_insert_default().findings.push(finding);
    run
}
