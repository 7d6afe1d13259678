//! The ways to install Preflight: the manifests in `deploy`, and `cargo install`.

mod install;
mod manifests;
mod network;
mod page;
mod real_nodes;
mod rights;

use preflight_testbed::{Cluster, Options, process::eventually};
use serde_json::Value;

use crate::support::repository;

/// A control plane of its own with `deploy/FOLDER` applied. It makes no pod for a Deployment.
fn installed(folder: &str) -> Cluster {
    let cluster = Cluster::start_with(&Options { fast: true });
    apply(&cluster, folder);
    await_quota(&cluster);
    cluster
}

/// Until the test namespace's quota is counted, it refuses every object.
pub fn await_quota(cluster: &Cluster) {
    let quota = || cluster.get("/api/v1/namespaces/test-preflight/resourcequotas/preflight").unwrap();
    eventually("the quota is counted", || quota()["status"]["used"].is_object());
}

/// Applies `deploy/FOLDER`, and returns its objects as the API server has them.
fn apply(cluster: &Cluster, folder: &str) -> Vec<Value> {
    let folder = repository("deploy").join(folder);
    let list = cluster.kubectl(&["apply", "--output=json", "--kustomize", folder.to_str().unwrap()]);
    serde_json::from_str::<Value>(&list).unwrap()["items"].as_array().unwrap().clone()
}
