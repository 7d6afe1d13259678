//! What the kustomizations make, on a real API server.

use std::fs;

use preflight_proto::v1::{Derivation, Level};
use preflight_testbed::{Cluster, Pool, process::eventually, tools};
use serde_json::{Value, json};

use super::{apply, installed, page};
use crate::support::{Preflight, repository};

fn pod(namespace: &Value, template: &Value) -> Value {
    let metadata = json!({"name": "trial", "namespace": namespace, "labels": template["metadata"]["labels"]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
}

fn dry_run(cluster: &Cluster, pod: &Value) -> Result<String, String> {
    cluster.try_kubectl(&["create", "--dry-run=server", "--filename=-"], &pod.to_string())
}

#[test]
fn every_kustomization_applies_and_its_pods_are_admitted_and_confined() {
    let cluster = installed(".");
    for namespace in ["preflight-system", "preflight-sandbox"] {
        let account = format!("/api/v1/namespaces/{namespace}/serviceaccounts/default");
        eventually("the namespace has its default account", || cluster.get(&account).is_some());
    }
    let overlays = fs::read_dir(repository("deploy/overlays")).unwrap();
    let overlays = overlays.map(|entry| format!("overlays/{}", entry.unwrap().file_name().display()));

    for folder in overlays.chain([".".to_owned()]) {
        // Its storage class cannot change from one overlay to the next.
        cluster.kubectl(&["delete", "statefulsets", "--all", "--namespace=preflight-system"]);
        let objects = apply(&cluster, &folder);
        let workloads: Vec<_> = objects.iter().filter(|object| object["spec"]["template"].is_object()).collect();
        assert!(workloads.len() >= 4, "{folder}");
        for workload in workloads {
            let place = format!("{} in {folder}", workload["metadata"]["name"]);
            let mut pod = pod(&workload["metadata"]["namespace"], &workload["spec"]["template"]);
            if workload["kind"] == "StatefulSet" {
                pod["spec"]["volumes"].as_array_mut().unwrap().push(json!({"name": "data", "emptyDir": {}}));
            }
            assert_eq!(dry_run(&cluster, &pod).err(), None, "{place}");

            assert_eq!(pod["spec"]["securityContext"]["runAsNonRoot"], true, "{place}");
            let container = &pod["spec"]["containers"][0];
            assert_ne!(container["image"], "preflight", "{place} misses deploy/image");
            assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true, "{place}");
            assert_eq!(container["securityContext"]["capabilities"], json!({"drop": ["ALL"]}), "{place}");
            assert!(container["resources"]["limits"]["memory"].is_string(), "{place}");
            assert!(container["readinessProbe"].is_object(), "{place}");
        }
    }

    let executor = cluster.get("/apis/apps/v1/namespaces/preflight-sandbox/deployments/preflight-sandbox-executor");
    let mut misplaced = pod(&json!("preflight-system"), &executor.unwrap()["spec"]["template"]);
    ["serviceAccount", "serviceAccountName"].iter().for_each(|key| misplaced["spec"][key] = json!("default"));
    assert!(dry_run(&cluster, &misplaced).unwrap_err().contains("violates PodSecurity"));
}

#[test]
fn the_test_namespace_alone_serves_the_command_line_at_a_low_priority_and_within_a_quota() {
    let cluster = installed("test-namespace");
    cluster.add_pool(&Pool::tpu("v5e", "tpu-v5-lite-podslice", "2x4"));
    let [install_and_derive] = page::commands("The test namespace");
    let [open_a_mirror] = page::commands("Open a package mirror or model hub");
    let user = Preflight::new().env("KUBECONFIG", cluster.kubeconfig()).env("PREFLIGHT_OUTPUT", "json");

    let script = format!("cd {:?}\n{install_and_derive}{open_a_mirror}", repository(""));
    let output = user.shell(&script, &tools::path_with(&["kubectl"])).exits(0).stdout;

    let derivation: Derivation =
        serde_json::from_str(&output[output.find('{').unwrap()..=output.rfind('}').unwrap()]).unwrap();
    assert_eq!(derivation.verdict.unwrap().level(), Level::Hardware);
    let pods = cluster.pods_run();
    assert_eq!(pods.len(), 2);
    for spec in pods.iter().map(|pod| &pod.object()["spec"]) {
        assert_eq!((&spec["priority"], &spec["preemptionPolicy"]), (&json!(-5), &json!("Never")));
    }

    let container = json!({"name": "greedy", "image": "any", "resources": {"limits": {"google.com/tpu": 1025}}});
    let greedy = pod(&json!("test-preflight"), &json!({"spec": {"containers": [container]}}));
    eventually("the quota holds", || {
        dry_run(&cluster, &greedy).is_err_and(|refusal| refusal.contains("exceeded quota"))
    });
}
