//! Wait, or never.

use super::*;

/// A topology that no test has a pool of.
fn homeless() -> String {
    source_on("tpu-v6e-slice", "8x16")
}

fn tell_of_a_pod(cluster: &Cluster, reason: &str, message: &str) {
    eventually("a pod exists", || !cluster.list("pods").is_empty());
    let pod =
        json!({"kind": "Pod", "namespace": cluster.namespace(), "name": cluster.list("pods")[0]["metadata"]["name"]});
    let event =
        json!({"metadata": {"generateName": "said-"}, "involvedObject": pod, "reason": reason, "message": message});
    cluster.post(&format!("/api/v1/namespaces/{}/events", cluster.namespace()), event);
}

#[test]
fn no_matching_node_and_no_autoscaler_is_inconclusive() {
    let cluster = Cluster::shared();
    let ended = Preflight::new().on(&cluster).derive(&homeless(), &["--no-node-timeout", "2s"]);
    assert_eq!(is_inconclusive(ended, Blame::Capacity, "NO_MATCHING_NODE").usage.unwrap().chip_seconds, 0.0);
    cluster.wait_until_empty();
}

#[test]
fn a_request_larger_than_every_matching_node_fails() {
    let (_cluster, preflight) = small();
    let greedy = source().replace(r#""limits":{"#, r#""limits":{"memory":"900Ti","#);
    fails(preflight.derive(&greedy, &["--no-node-timeout", "3s"]), Blame::Workload, "NEVER_SCHEDULES");
}

#[test]
fn a_stock_out_is_waited_through_and_the_wait_says_why() {
    let cluster = Cluster::shared();
    let running =
        Preflight::new().on(&cluster).start_derive(&source_on("tpu-v6e-slice", "4x8"), &["--no-node-timeout", "10m"]);
    tell_of_a_pod(&cluster, "FailedScaleUp", "Node scale up failed: GCE out of resources.");
    eventually("the wait is explained", || running.stderr().contains("out of resources"));
    cluster.add_pool(&Pool::tpu("late", "tpu-v6e-slice", "4x8"));
    running.wait().exits(0);
}

#[test]
fn busy_nodes_are_waited_for_until_the_queue_timeout() {
    let cluster = Cluster::shared();
    cluster.script(healthy_but_for_squatters);
    for (i, node) in cluster.add_pool(&Pool::tpu("a", "tpu-v4-podslice", "2x2x2")).iter().enumerate() {
        squat(&cluster, &format!("squatter-{i}"), node);
    }
    let flags = ["--queue-timeout", "5s", "--no-node-timeout", "1s"];
    let ended = Preflight::new().on(&cluster).derive(&source_on("tpu-v4-podslice", "2x2x2"), &flags);
    is_inconclusive(ended, Blame::Capacity, "QUEUE_TIMEOUT");
}

#[test]
fn part_of_a_gang_is_not_held_past_the_start_timeout() {
    let cluster = Cluster::shared();
    cluster.add_pool(&Pool::tpu("short", "tpu-v4-podslice", "2x2x4").hosts(3));
    cluster.script(|_| busy());
    let ended =
        Preflight::new().on(&cluster).derive(&source_on("tpu-v4-podslice", "2x2x4"), &["--start-timeout", "8s"]);
    let verdict = ended.exits(3).verdict();
    assert_eq!((verdict.blame(), cluster.pods_run().len()), (Blame::Capacity, 3), "{verdict:#?}");
    assert_no_chips_held(&cluster);
}

#[test]
fn a_timeout_is_inconclusive_unless_a_log_shows_a_known_hang() {
    let (cluster, preflight) = small();
    cluster.script(|_| busy());
    is_inconclusive(preflight.derive(&source(), &["--run-timeout", "2s"]), Blame::Unspecified, "RUN_TIMEOUT");
    on_one_host(&cluster, |_| {
        Script::new().log("UserWarning: TPU backend initialization is taking more than 60.0 seconds.").hang()
    });
    fails(preflight.derive(&source(), &["--run-timeout", "8s"]), Blame::Workload, "HANG");
}
