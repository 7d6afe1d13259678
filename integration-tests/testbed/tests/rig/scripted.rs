use std::time::Duration;

use preflight_testbed::{Cluster, Gate, Host, Pool, Script, process::eventually};
use serde_json::{Value, json};

use crate::{V5E, gang, yaml};

fn start(cluster: Cluster, extra: Value, script: impl Fn(&Host) -> Script + Send + Sync + 'static) -> Cluster {
    cluster.add_pool(&Pool::tpu("a", V5E, "2x4"));
    cluster.script(script);
    cluster.apply(&yaml(&gang(&["train"], extra)));
    cluster
}

/// Both pods, by index, once `holds` is true of each one's status.
fn pods_when(cluster: &Cluster, holds: impl Fn(&Value) -> bool) -> Vec<Value> {
    let mut pods = Vec::new();
    eventually("both pods are as expected", || {
        pods = cluster.list("pods");
        pods.len() == 2 && pods.iter().all(|pod| holds(&pod["status"]))
    });
    pods
}

fn logs(cluster: &Cluster, pod: &Value, flags: &[&str]) -> Result<String, String> {
    cluster.try_kubectl(&[&["logs", pod["metadata"]["name"].as_str().unwrap(), "-c", "main"], flags].concat(), "")
}

#[test]
fn healthy_hosts_log_the_evidence_of_their_slice_and_go_when_deleted() {
    let cluster = start(Cluster::shared(), json!({}), Host::healthy);
    let pods = pods_when(&cluster, |status| status["phase"] == "Succeeded");
    let log = logs(&cluster, &pods[1], &["--follow"]).unwrap();
    let (step, evidence) = log.split_once("\nPREFLIGHT_EVIDENCE ").unwrap();
    assert!(step.starts_with("completed step: 0,"));
    let expected = json!({
        "v": 1, "nonce": "abc", "ok": true, "engaged": true, "stage": "done", "platform": "tpu",
        "device_kind": ["TPU v5 lite"], "local_devices": 4, "global_devices": 8, "process_index": 1,
        "process_count": 2, "sum": [92],
    });
    assert_eq!(serde_json::from_str::<Value>(evidence).unwrap(), expected);
    cluster.kubectl(&["delete", "job/gang", "service/gang"]);
    cluster.wait_until_empty();
}

#[test]
fn logs_honour_the_options_of_a_real_kubelet() {
    let script = |_: &Host| Script::new().repeat("ab", 3).log("").repeat("line\n", 3).log("last");
    let cluster = start(Cluster::shared(), json!({}), script);
    let pod = &pods_when(&cluster, |status| status["phase"] == "Succeeded")[0];
    let read = |flag| logs(&cluster, pod, &[flag]).unwrap();
    assert_eq!(read("--tail=2"), "line\nlast\n");
    assert_eq!(read("--limit-bytes=9"), "ababab\nli");
    assert_eq!(read("--since-time=2999-01-01T00:00:00Z"), "");
    let stamped = read("--timestamps");
    let lines: Vec<_> = stamped.lines().map(|line| line.split_once("Z ").unwrap().1).collect();
    assert_eq!(lines, ["ababab", "line", "line", "line", "last"]);
}

#[test]
fn a_waiting_container_has_a_reason_an_event_and_no_log() {
    let pulled = Gate::new();
    let gate = pulled.clone();
    let script = move |_: &Host| {
        Script::new().event("Failed", "no such image").waiting("ErrImagePull", "").until(&gate).oom_killed()
    };
    let cluster = start(Cluster::shared(), json!({}), script);
    let pods =
        pods_when(&cluster, |status| status["containerStatuses"][0]["state"]["waiting"]["reason"] == "ErrImagePull");
    assert!(logs(&cluster, &pods[0], &[]).unwrap_err().contains("waiting to start"));
    assert!(cluster.list("events").iter().any(|event| event["message"] == "no such image"));
    pulled.open();
    pods_when(&cluster, |status| status["containerStatuses"][0]["state"]["terminated"]["reason"] == "OOMKilled");
}

#[test]
fn the_kubelet_rejects_pods_and_enforces_their_deadlines() {
    let cluster = start(Cluster::shared(), json!({"activeDeadlineSeconds": 2}), |host| match host.index {
        0 => Script::new().fail_pod("UnexpectedAdmissionError", "no healthy devices"),
        _ => Script::new().ignore_sigterm().hang(),
    });
    let pods = pods_when(&cluster, |status| status["phase"] == "Failed");
    assert_eq!(pods[0]["status"]["reason"], "UnexpectedAdmissionError");
    assert_eq!(pods[0]["status"]["containerStatuses"], Value::Null);
    assert_eq!(pods[1]["status"]["reason"], "DeadlineExceeded");
}

#[test]
fn a_sidecar_does_not_keep_a_pod_and_a_failed_init_container_ends_it() {
    let init = json!([{"name": "side", "image": "s", "restartPolicy": "Always"}, {"name": "prepare", "image": "p"}]);
    let cluster =
        start(Cluster::shared(), json!({"initContainers": init}), |host| match (host.index, &*host.container) {
            (1, "prepare") => Script::new().exit(3),
            _ => host.healthy(),
        });
    let pods = pods_when(&cluster, |status| status["phase"] == "Succeeded" || status["phase"] == "Failed");
    assert_eq!(pods[0]["status"]["phase"], "Succeeded");
    assert_eq!(pods[1]["status"]["initContainerStatuses"][1]["state"]["terminated"]["exitCode"], 3);
    assert_eq!(pods[1]["status"]["containerStatuses"][0]["state"]["waiting"]["reason"], "PodInitializing");
}

#[test]
fn pods_run_on_through_a_restart_of_the_api_server() {
    let restarted = Gate::new();
    let gate = restarted.clone();
    let cluster = start(Cluster::start(), json!({}), move |host| Script::new().until(&gate).then(host.healthy()));
    pods_when(&cluster, |status| status["phase"] == "Running");
    cluster.stop_api_server();
    restarted.open();
    cluster.start_api_server();
    pods_when(&cluster, |status| status["phase"] == "Succeeded");
}

#[test]
fn an_account_has_only_its_own_rights_and_its_requests_are_counted() {
    let cluster = Cluster::shared();
    let kubeconfig = cluster.kubeconfig_of(cluster.namespace(), "default");
    let refusal = cluster.try_kubectl(&["--kubeconfig", kubeconfig.to_str().unwrap(), "get", "pods"], "").unwrap_err();
    assert!(refusal.contains("Forbidden"), "{refusal}");
    cluster.kubectl(&["get", "pods"]);
    let about_pods = || cluster.requests().into_iter().filter(|request| request.resource == "pods");
    eventually("the audit log has it", || about_pods().count() > 0);
    assert_eq!(about_pods().map(|request| request.code).collect::<Vec<_>>(), [Some(403)]);
}

#[test]
fn a_dropped_stream_ends_while_its_container_runs_on() {
    let script = |_: &Host| {
        let pause = Duration::from_millis(200);
        (0..1000).fold(Script::new().log("early"), |script, _| script.sleep(pause).drop_log_streams()).hang()
    };
    let cluster = start(Cluster::shared(), json!({}), script);
    let pods = pods_when(&cluster, |status| status["phase"] == "Running");
    eventually("a stream brings the log and ends", || logs(&cluster, &pods[0], &["--follow"]).unwrap() == "early\n");
    assert!(cluster.pods_run().iter().all(|pod| pod.phase == "Running"));
}

#[test]
fn a_preempted_pod_is_marked_before_it_stops() {
    let script = |_: &Host| {
        Script::new().ignore_sigterm().condition("DisruptionTarget", "PreemptionByScheduler", "").delete_pod()
    };
    let cluster = start(Cluster::shared(), json!({"terminationGracePeriodSeconds": 600}), script);
    eventually("a marked pod is being deleted", || {
        let marked = |pod: &Value| pod["status"]["conditions"].to_string().contains("PreemptionByScheduler");
        cluster.list("pods").iter().any(|pod| marked(pod) && pod["metadata"]["deletionTimestamp"].is_string())
    });
}

#[test]
fn a_pod_waits_for_a_config_map_that_it_mounts() {
    let volumes = json!({"volumes": [{"name": "late", "configMap": {"name": "late"}}]});
    let cluster = start(Cluster::shared(), volumes, Host::healthy);
    eventually("the mount fails", || cluster.list("events").iter().any(|event| event["reason"] == "FailedMount"));
    cluster.kubectl(&["create", "configmap", "late"]);
    pods_when(&cluster, |status| status["phase"] == "Succeeded");
}
