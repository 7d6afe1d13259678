//! Runs on the test cluster, and the ways that they fail.

mod admission;
mod adoption;
mod benchmarks;
mod chips;
mod docs;
mod kinds;
mod logs;
mod placement;
mod reuse;
mod verdicts;
mod waiting;

use preflight_proto::v1::{Blame, Derivation, Outcome};
use preflight_testbed::{Cluster, Host, Pool, Script, process::eventually};
use serde_json::json;

use crate::support::{self, Preflight, TRACEBACK};

const V5E: &str = "tpu-v5-lite-podslice";
const IMAGE: &str = "registry.example/maxtext:nightly";
const PINNED: &str = "registry.example/maxtext@sha256:7d9c1f0b6a5e4d3c2b1a09f8e7d6c5b4a39281706f5e4d3c2b1a09f8e7d6c5b4";

/// A MaxText JobSet of two slices.
fn source_on(accelerator: &str, topology: &str) -> String {
    let hosts = topology.split('x').map(|size| size.parse::<u32>().unwrap()).product::<u32>() / 4;
    let command = "python3 -m MaxText.train MaxText/configs/base.yml steps=9000 base_output_directory=gs://runs/a";
    let pod = json!({
        "restartPolicy": "Never",
        "nodeSelector": {"cloud.google.com/gke-tpu-accelerator": accelerator, "cloud.google.com/gke-tpu-topology": topology},
        "containers": [{"name": "main", "image": IMAGE, "command": ["bash", "-c", command], "resources": {"limits": {"google.com/tpu": 4}}}],
    });
    let job = json!({"parallelism": hosts, "completions": hosts, "backoffLimit": 0, "template": {"spec": pod}});
    let spec = json!({"replicatedJobs": [{"name": "slice", "replicas": 2, "template": {"spec": job}}]});
    json!({"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "pretrain"}, "spec": spec})
        .to_string()
}

/// Four hosts a slice.
fn source() -> String {
    source_on(V5E, "4x4")
}

fn slice(name: &str) -> Pool {
    Pool::tpu(name, V5E, "4x4")
}

/// A namespace on the shared control plane with one pool of four hosts, and a user of it.
fn small() -> (Cluster, Preflight) {
    let cluster = Cluster::shared();
    cluster.add_pool(&slice("a"));
    let preflight = Preflight::new().on(&cluster);
    (cluster, preflight)
}

/// A host that runs until it is stopped.
fn busy() -> Script {
    Script::new().log("compiling").hang()
}

/// Host 2 follows the script, and the others wait for it.
fn on_one_host(cluster: &Cluster, script: impl Fn(&Host) -> Script + Send + Sync + 'static) {
    cluster.script(move |host| if host.index == 2 { script(host) } else { busy() });
}

fn await_running(cluster: &Cluster, pods: usize) {
    let running = || cluster.list("pods").iter().filter(|pod| pod["status"]["phase"] == "Running").count();
    eventually("the pods run", || running() == pods);
}

/// A pod that belongs to no Job, and holds a node's chips until it is deleted.
fn squat(cluster: &Cluster, name: &str, node: &str) {
    let container = json!({"name": "squatter", "image": "busy", "resources": {"limits": {"google.com/tpu": 4}}});
    let spec = json!({"nodeName": node, "terminationGracePeriodSeconds": 1, "containers": [container]});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}).to_string());
}

fn healthy_but_for_squatters(host: &Host) -> Script {
    if host.container == "squatter" { busy() } else { host.healthy() }
}

/// Asserts the exit code, the outcome, the blame and the first finding's code.
#[track_caller]
fn ends(ended: support::Outcome, outcome: Outcome, blame: Blame, code: &str) -> Derivation {
    let derivation = ended.exits(if outcome == Outcome::Fail { 1 } else { 3 }).derivation();
    let verdict = derivation.verdict.as_ref().unwrap();
    assert_eq!(
        (verdict.outcome(), verdict.blame(), &*verdict.findings[0].code),
        (outcome, blame, code),
        "{verdict:#?}"
    );
    derivation
}

#[track_caller]
fn fails(ended: support::Outcome, blame: Blame, code: &str) -> Derivation {
    ends(ended, Outcome::Fail, blame, code)
}

#[track_caller]
fn is_inconclusive(ended: support::Outcome, blame: Blame, code: &str) -> Derivation {
    ends(ended, Outcome::Inconclusive, blame, code)
}

#[track_caller]
fn assert_no_chips_held(cluster: &Cluster) {
    let held: Vec<_> = cluster.pods_run().into_iter().filter(|pod| pod.ended.is_none()).map(|pod| pod.name).collect();
    assert!(held.is_empty(), "{held:?}");
}
