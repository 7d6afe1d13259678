//! A multi-host TPU gang gets one whole node pool.

use std::collections::{BTreeMap, BTreeSet};

use preflight_testbed::Options;

use super::*;

/// The pools that each run's pods reached.
fn pools_by_run(cluster: &Cluster) -> Vec<BTreeSet<String>> {
    let mut runs = BTreeMap::<_, BTreeSet<_>>::new();
    for pod in cluster.pods_run() {
        if let Some(run) = pod.object()["metadata"]["labels"]["preflight.internal/run"].as_str() {
            runs.entry(run.to_owned()).or_default().insert(pod.node.rsplit_once('-').unwrap().0.to_owned());
        }
    }
    runs.into_values().collect()
}

#[test]
fn a_pool_that_is_partly_in_use_is_avoided_or_waited_for() {
    let cluster = Cluster::start_with(&Options { fast: true });
    let pools = ["a", "b", "c", "d"].map(|name| cluster.add_pool(&slice(name)));
    cluster.script(healthy_but_for_squatters);
    squat(&cluster, "in-a", &pools[0][1]);
    cluster.kubectl(&["cordon", &pools[3][0]]);
    let container = json!({"name": "squatter", "image": "busy", "resources": {"limits": {"google.com/tpu": 4}}});
    let spec =
        json!({"template": {"spec": {"nodeName": pools[1][0], "restartPolicy": "Never", "containers": [container]}}});
    cluster.apply(
        &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "in-b"}, "spec": spec}).to_string(),
    );
    await_running(&cluster, 2);

    let preflight = Preflight::new().on(&cluster);
    for _ in 0..3 {
        preflight.derive(&source(), &[]).exits(0);
    }
    assert_eq!(pools_by_run(&cluster), vec![BTreeSet::from(["c".to_owned()]); 3]);

    squat(&cluster, "in-c", &pools[2][3]);
    is_inconclusive(preflight.derive(&source(), &["--queue-timeout", "2s"]), Blame::Capacity, "POOL_IN_USE");
    let running = preflight.start_derive(&source(), &[]);
    eventually("the wait is explained", || running.stderr().contains("other pods hold 1 of the 4 hosts"));
    assert_eq!(pools_by_run(&cluster).len(), 3);
    cluster.kubectl(&["delete", "pod", "in-a"]);
    running.wait().exits(0);
}

#[test]
fn preflights_that_start_at_once_each_get_a_whole_pool() {
    let (cluster, _) = small();
    cluster.add_pool(&slice("b"));
    let both_full = cluster.hold(Host::healthy);

    let running = [(); 3].map(|()| Preflight::new().on(&cluster).start_derive(&source(), &[]));
    await_running(&cluster, 8);
    both_full.open();
    for run in running {
        run.wait().exits(0);
    }
    assert_eq!(pools_by_run(&cluster).iter().map(BTreeSet::len).collect::<Vec<_>>(), [1, 1, 1]);
}
