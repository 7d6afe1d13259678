//! Chips always come back.

use super::*;

#[test]
fn a_deciding_line_ends_the_run_though_every_process_hangs_on() {
    let (cluster, preflight) = small();
    cluster.script(|host| if host.index == 2 { Script::new().log(TRACEBACK).hang() } else { busy() }.ignore_sigterm());
    fails(preflight.derive(&source(), &[]), Blame::Workload, "CRASH");
    assert_no_chips_held(&cluster);
    cluster.wait_until_empty();
}

#[test]
fn ctrl_c_gives_the_chips_back_and_deletes_only_what_we_made() {
    let (cluster, preflight) = small();
    cluster.script(|_| busy());
    let running = preflight.start_derive(&source(), &[]);
    await_running(&cluster, 4);
    let labels = json!({"preflight.internal/run": cluster.list("jobs")[0]["metadata"]["name"]});
    let metadata = json!({"name": "bystander", "labels": labels});
    let spec = json!({"nodeSelector": {"never": "bound"}, "containers": [{"name": "main", "image": "idle"}]});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string());

    running.signal(libc::SIGINT);
    assert_ne!(running.wait().code, Some(0));
    assert_no_chips_held(&cluster);
    eventually("only the bystander is left", || cluster.leftovers() == ["pods/bystander"]);
}

#[test]
fn after_kill_9_the_objects_own_deadlines_give_the_chips_back() {
    let (cluster, preflight) = small();
    cluster.script(|_| busy());
    let running = preflight
        .start_derive(&source(), &["--queue-timeout", "25s", "--start-timeout", "20s", "--run-timeout", "20s"]);
    await_running(&cluster, 4);
    let dependents = || [cluster.list("services"), cluster.list("configmaps")].concat();
    eventually("the dependents have an owner", || {
        dependents().iter().filter(|object| object["metadata"]["ownerReferences"].is_array()).count() >= 2
    });
    running.signal(libc::SIGKILL);
    running.wait();

    eventually("the deadlines end the pods", || cluster.pods_run().iter().all(|pod| pod.ended.is_some()));
    // As its TTL will.
    assert!(cluster.list("jobs")[0]["spec"]["ttlSecondsAfterFinished"].is_number());
    cluster.kubectl(&["delete", "jobs", "--all"]);
    cluster.wait_until_empty();
}

#[test]
fn the_sweep_removes_an_expired_orphan_and_nothing_else() {
    let (cluster, preflight) = small();
    let suspended = |name: &str, labels| {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "idle"}]});
        let annotations = json!({"preflight.internal/lifetime-seconds": "-1000"});
        let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
        let spec = json!({"suspend": true, "template": {"spec": pod}});
        cluster
            .apply(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}).to_string());
    };
    suspended("orphan", json!({"preflight.internal/run": "orphan", "preflight.internal/derivation": "0"}));
    suspended("by-hand", json!({"preflight.internal/run": "by-hand"}));

    let server = preflight.serve(&[]);
    server.client().derive(&source(), &[]).exits(0);
    eventually("only the orphan has gone", || cluster.leftovers() == ["jobs/by-hand"]);
}
