//! Several replicas of each service, and what becomes of their work when one dies, stalls or is stopped.

mod caller;
mod faults;
mod fleet;
mod processes;
mod survival;

use std::collections::{BTreeMap, BTreeSet};

use preflight_proto::v1::{Derivation, Outcome, State};
use preflight_testbed::{Cluster, Gate, PodRecord, Pool, Script, process::eventually};
use serde_json::Value;

use self::caller::Caller;
use crate::{agents, cli::JOBSET, support::TRACEBACK};

const HOSTS: usize = 2;
const CHIPS: usize = 4 * HOSTS;

/// A job of two hosts a slice, which its image's tag tells from any other. It fails if its name ends in `-bad`.
/// If it ends in `-new`, no recipe knows its program.
fn job(name: &str) -> String {
    if name.ends_with("-new") {
        return agents::job().replace("bigram:v1", &format!("{name}:{name}"));
    }
    JOBSET.replace(": 64", ": 2").replace("16x16", "2x4").replace(":nightly", &format!(":{name}"))
}

fn name_of(pod: &Value) -> &str {
    pod["spec"]["containers"][0]["image"].as_str().unwrap().rsplit(':').next().unwrap()
}

fn cluster_of(slices: usize) -> Cluster {
    let cluster = Cluster::shared();
    for slice in 0..slices {
        cluster.add_pool(&Pool::tpu(&format!("s{slice}"), "tpu-v5-lite-podslice", "2x4"));
    }
    cluster
}

/// Hosts that start from now on wait for the gate. In a bad job one then crashes, and the other keeps its chips.
fn hold(cluster: &Cluster) -> Gate {
    let gate = Gate::new();
    let awaited = gate.clone();
    cluster.script(move |host| {
        Script::new().log("compiling").until(&awaited).then(match (name_of(&host.pod).ends_with("-bad"), host.index) {
            (false, _) => Script::new().log("update 1 of 1: loss 4.1589").then(host.healthy()),
            (true, 1) => Script::new().log(TRACEBACK).exit(1),
            (true, _) => Script::new().hang(),
        })
    });
    gate
}

fn await_running(cluster: &Cluster, slices: usize) {
    let running = || cluster.pods_run().iter().filter(|pod| pod.phase == "Running" && pod.ended.is_none()).count();
    eventually("the slices run", || running() >= slices * HOSTS);
}

/// The pods in which a trainer has started.
fn started(cluster: &Cluster) -> Vec<PodRecord> {
    cluster.pods_run().into_iter().filter(|pod| !pod.trainer().log().is_empty()).collect()
}

/// How many Jobs have run for each job, by its name.
fn runs(cluster: &Cluster) -> BTreeMap<String, usize> {
    let mut owners = BTreeMap::<_, BTreeSet<_>>::new();
    for pod in started(cluster) {
        let owner = pod.object()["metadata"]["ownerReferences"][0]["uid"].to_string();
        owners.entry(name_of(pod.object()).to_owned()).or_default().insert(owner);
    }
    owners.into_iter().map(|(name, owners)| (name, owners.len())).collect()
}

fn most_chips_at_once(cluster: &Cluster) -> usize {
    let pods = started(cluster);
    let held_at =
        |time| pods.iter().filter(|pod| pod.arrived <= time && pod.ended.is_none_or(|end| time < end)).count();
    pods.iter().map(|pod| held_at(pod.arrived)).max().unwrap_or(0) * CHIPS / HOSTS
}

/// Asserts the verdict that the job's name calls for.
#[track_caller]
fn assert_right(name: &str, derivation: &Derivation) {
    let verdict = derivation.verdict.as_ref().unwrap();
    let outcome = if name.ends_with("-bad") { Outcome::Fail } else { Outcome::Pass };
    assert_eq!((derivation.state(), verdict.outcome()), (State::Succeeded, outcome), "{name}: {verdict:#?}");
    let found = verdict.findings.first().map_or("", |finding| &finding.log_excerpt);
    assert_eq!(found.contains("KeyError"), outcome == Outcome::Fail, "{name}: {verdict:#?}");
}
