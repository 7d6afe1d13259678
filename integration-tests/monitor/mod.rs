//! The monitor, gaps, lookup and chat. What is idle depends on every node, so these have control planes of their own.

pub mod channel;
mod chat;
mod gaps;
mod lookup;
mod reruns;

use preflight_testbed::{Cluster, Host, Options, Pool, Script};
use serde_json::{Value, json};

use crate::support::{Preflight, assert_says, one_host_job};

const V5E: &str = "tpu-v5-lite-podslice";
/// The image of work that holds its chips until it is deleted.
const PRODUCTION: &str = "registry.example/production";

/// Pools of one host each, and a user.
fn cluster(pools: &[&str]) -> (Cluster, Preflight) {
    let cluster = Cluster::start_with(&Options { fast: true });
    pools.iter().for_each(|name| drop(cluster.add_pool(&Pool::tpu(name, V5E, "2x2"))));
    cluster.add_namespace("training");
    let preflight = Preflight::new().on(&cluster);
    (cluster, preflight)
}

/// Preflights follow the script, and production runs on.
fn script(cluster: &Cluster, preflight: impl Fn(&Host) -> Script + Send + Sync + 'static) {
    let is_production = |host: &Host| host.pod["spec"]["containers"][0]["image"] == PRODUCTION;
    cluster.script(move |host| if is_production(host) { Script::new().hang() } else { preflight(host) });
}

/// The spec of a pod that needs the whole of a host in this pool.
fn production(pool: &str) -> Value {
    let container = json!({"name": "main", "image": PRODUCTION, "resources": {"limits": {"google.com/tpu": 4}}});
    json!({
        "containers": [container],
        "nodeSelector": {"cloud.google.com/gke-nodepool": pool},
        "tolerations": [{"key": "google.com/tpu", "operator": "Exists"}],
        "terminationGracePeriodSeconds": 1,
    })
}

fn submit_production(cluster: &Cluster, pool: &str) {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "production"}, "spec": production(pool)});
    cluster.apply(&pod.to_string());
}

fn upgrade(cluster: &Cluster, node: &str, version: &str) {
    let patch = json!({"status": {"nodeInfo": {"kubeletVersion": version}}}).to_string();
    cluster.kubectl(&["patch", "node", node, "--subresource=status", "--type=merge", "--patch", &patch]);
}

/// The node of each preflight's pod, in order.
fn nodes_used(cluster: &Cluster) -> Vec<String> {
    cluster.pods_run().into_iter().filter(|pod| pod.name != "production").map(|pod| pod.node).collect()
}
