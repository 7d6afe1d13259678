//! The rig behaves as Kubernetes does, in the ways that the product's tests rely on.

mod real;
mod scripted;

use serde_json::{Value, json};

const V5E: &str = "tpu-v5-lite-podslice";

/// An Indexed Job `gang` on two TPU hosts, with its Service. `extra` replaces fields of the pod's spec.
fn gang(command: &[&str], extra: Value) -> [Value; 2] {
    let mut pod = json!({
        "restartPolicy": "Never",
        "subdomain": "gang",
        "terminationGracePeriodSeconds": 1,
        "nodeSelector": {"cloud.google.com/gke-tpu-accelerator": V5E, "cloud.google.com/gke-tpu-topology": "2x4"},
        "containers": [{
            "name": "main",
            "image": "example/trainer:1",
            "command": command,
            "env": [{"name": "PREFLIGHT_NONCE", "value": "abc"}, {"name": "PREFLIGHT_SALT", "value": "7"}],
            "resources": {"limits": {"google.com/tpu": 4}},
        }],
    });
    pod.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    let job = json!({
        "parallelism": 2,
        "completions": 2,
        "completionMode": "Indexed",
        "backoffLimitPerIndex": 0,
        "template": {"spec": pod},
    });
    let service = json!({"clusterIP": "None", "selector": {"job-name": "gang"}});
    [
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "gang"}, "spec": service}),
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "gang"}, "spec": job}),
    ]
}

fn yaml(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}
