//! When a pass is reused, and when requests share a run.

use preflight_testbed::Options;

use super::*;

#[test]
fn a_pass_is_reused_only_while_nothing_can_have_changed() {
    let cluster = Cluster::start_with(&Options { fast: true });
    let nodes = cluster.add_pool(&slice("a"));
    let preflight = Preflight::new().on(&cluster);
    let reused = |source: &str, flags: &[&str]| {
        let before = cluster.pods_run().len();
        let derivation = preflight.derive(source, flags).exits(0).derivation();
        assert_eq!(cluster.pods_run().len() - before, if derivation.reused { 0 } else { 4 });
        derivation.reused
    };

    assert_eq!(
        [reused(&source(), &[]), reused(&source(), &[]), reused(&source(), &["--trust-tags"])],
        [false, false, true]
    );
    let pinned = source().replace(IMAGE, PINNED);
    assert_eq!([reused(&pinned, &[]), reused(&pinned.replace("steps=9000", "steps=5"), &[])], [false, true]);
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(!reused(&pinned, &["--max-age", "1s"]));

    let fetching = pinned.replace("python3 -m", "pip install flax && python3 -m");
    assert_eq!([reused(&fetching, &[]), reused(&fetching, &[])], [false, false]);

    let upgraded = json!({"status": {"nodeInfo": {"kubeletVersion": "v1.99.0"}}}).to_string();
    cluster.kubectl(&["patch", "node", &nodes[0], "--subresource", "status", "-p", &upgraded]);
    assert_eq!([reused(&pinned, &[]), reused(&pinned, &[])], [false, true]);

    on_one_host(&cluster, |_| Script::new().log(TRACEBACK).exit(1));
    preflight.derive(&pinned, &["--no-reuse"]).exits(1);
    cluster.script(Host::healthy);
    assert_eq!([reused(&pinned, &[]), reused(&pinned, &[])], [false, true]);

    let (elsewhere, _) = small();
    assert!(!preflight.clone().on(&elsewhere).derive(&pinned, &[]).exits(0).derivation().reused);
}

#[test]
fn identical_requests_share_one_run_which_outlives_the_first_to_cancel() {
    let (cluster, preflight) = small();
    let all_waiting = cluster.hold(Host::healthy);
    let server = preflight.serve(&[]);
    let start = || {
        let running = server.client().start_derive(&source(), &[]);
        eventually("the request has joined", || running.stderr().contains("0 of 4 trainers"));
        running
    };

    let (first, others) = (start(), [(); 3].map(|()| start()));
    first.signal(libc::SIGINT);
    first.wait();
    all_waiting.open();
    let runs = others.map(|other| other.wait().exits(0).derivation().usage.unwrap().slice_runs);
    assert_eq!((runs, cluster.pods_run().len()), ([1, 0, 0], 4));
}
