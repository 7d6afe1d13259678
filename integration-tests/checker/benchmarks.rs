//! Prints the checker's figures. They run small unless the variables say otherwise; build with `--release` to quote them.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::{Duration, Instant},
};

use preflight_testbed::{Gate, Options};

use super::*;
use crate::support::setting;

/// `BENCH_LARGE_TOPOLOGY=16x16x16 BENCH_LOG_KB=10000` is 1,024 hosts that log 10 MB each, all at once.
#[test]
#[ignore = "slow"]
fn memory_is_bounded_and_requests_grow_no_faster_than_hosts() {
    let (topology, kilobytes) = (setting("BENCH_LARGE_TOPOLOGY", "4x4x4".to_owned()), setting("BENCH_LOG_KB", 200u64));
    let cluster = Cluster::start_with(&Options { fast: true });
    let hosts = cluster.add_pool(&Pool::tpu("large", "tpu-v5p-slice", &topology)).len();
    let line = "I0304 10:00:00.123456 140696611726592 input_pipeline.py:212] prefetched shard 00417 of 01024 in 3 ms\n";
    let (all_up, arrived) = (Gate::new(), AtomicU32::new(0));
    cluster.script(move |host| {
        if arrived.fetch_add(1, Ordering::Relaxed) + 1 == host.hosts {
            all_up.open();
        }
        Script::new().start().until(&all_up).repeat(line, kilobytes * 1000 / line.len() as u64).then(host.healthy())
    });

    let began = Instant::now();
    let mut running = Preflight::new().on(&cluster).start_derive(&source_on("tpu-v5p-slice", &topology), &[]);
    let mut peak = 0;
    while !running.has_ended() {
        peak = running.megabytes("VmHWM").unwrap_or(peak);
        thread::sleep(Duration::from_millis(10));
    }
    running.wait().exits(0);
    let (megabytes, requests) = (peak, cluster.requests().len());
    println!(
        "{hosts} hosts, {kilobytes} kB each: peak {megabytes} MB, {requests} API requests, {:.1?}",
        began.elapsed()
    );
    assert!(megabytes < 300 && requests <= 50 + 4 * hosts);
}

/// `BENCH_TOPOLOGY=16x16 BENCH_ROUNDS=5` is 64 hosts, at the control plane's stock rate limits.
#[test]
#[ignore = "slow"]
fn time_to_a_verdict_against_the_baseline_and_the_floor() {
    let (topology, rounds) = (setting("BENCH_TOPOLOGY", "4x4".to_owned()), setting("BENCH_ROUNDS", 1usize));
    let cluster = Cluster::start();
    let hosts = cluster.add_pool(&Pool::tpu("a", V5E, &topology)).len();
    let (preflight, source) = (Preflight::new().on(&cluster), source_on(V5E, &topology));
    let manifest = preflight.derive(&source, &["--level", "static"]).exits(0).derivation().preflight.unwrap().manifest;
    let mut dependents = preflight_core::yaml::read(&manifest).unwrap();
    let job = dependents.pop().unwrap();
    let name = format!("job/{}", job["metadata"]["name"].as_str().unwrap());
    let with_manifest = |verb| cluster.try_kubectl(&[verb, "-f", "-"], &manifest).unwrap();

    let floor = || {
        // Its pods cannot start without their ConfigMap.
        cluster.apply(&preflight_core::yaml::write(&dependents));
        let (before, began) = (cluster.pods_run().len(), Instant::now());
        cluster.post(&format!("/apis/batch/v1/namespaces/{}/jobs", cluster.namespace()), job.clone());
        let ends = || cluster.pods_run().split_off(before).iter().filter_map(|pod| pod.ended).collect::<Vec<_>>();
        eventually("every pod ends", || ends().len() == hosts);
        with_manifest("delete");
        ends().into_iter().max().unwrap() - began
    };
    let baseline = || {
        let began = Instant::now();
        for _ in 0..2 {
            with_manifest("apply");
            cluster.kubectl(&["wait", "--for=condition=complete", "--timeout=5m", &name]);
            cluster.kubectl(&["logs", &name]);
            with_manifest("delete");
        }
        began.elapsed()
    };
    let ours = || {
        let began = Instant::now();
        preflight.derive(&source, &["--no-reuse"]).exits(0);
        began.elapsed()
    };

    let mut times = [(); 3].map(|()| Vec::new());
    for _ in 0..rounds {
        for (times, measure) in times.iter_mut().zip([&floor as &dyn Fn() -> Duration, &baseline, &ours]) {
            times.push(measure().as_secs_f64());
            cluster.wait_until_empty();
            // Lets the controllers' rate limiters fill again, so that each measure starts alike.
            thread::sleep(Duration::from_secs(3));
        }
    }
    let [floor, baseline, ours] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[rounds / 2]
    });
    println!("{hosts} hosts, median of {rounds}: floor {floor:.2} s, baseline {baseline:.2} s, preflight {ours:.2} s");
    println!("{:.2}x faster than the baseline, and {:.2}x the floor", baseline / ours, ours / floor);
}

/// The baseline passes a Job that completes, and whose one log that `kubectl logs` shows has a finished step.
#[test]
#[ignore = "slow"]
fn false_passes_against_the_jobs_own_condition() {
    fn reporting(host: &Host, field: &str, value: serde_json::Value) -> Script {
        let mut evidence = host.evidence();
        evidence[field] = value;
        Script::new().log(Host::step_line(0)).evidence(&evidence)
    }
    let faults: [fn(&Host) -> Script; 10] = [
        |host| host.healthy().exit(1),
        |host| host.healthy().oom_killed(),
        |host| host.healthy().log(TRACEBACK),
        |host| Script::new().log(Host::step_line(0).replace("10.871", "nan")).evidence(&host.evidence()),
        |host| Script::new().evidence(&host.evidence()),
        |_| Script::new().log(Host::step_line(0)),
        |host| reporting(host, "platform", json!("cpu")),
        |host| reporting(host, "local_devices", json!(3)),
        |host| reporting(host, "sum", json!([7])),
        |host| reporting(host, "start", json!("00c0ffee")),
    ];
    let (cluster, preflight) = small();
    let draft = preflight.derive(&source(), &["--level", "static"]).exits(0).derivation().preflight.unwrap();
    let job = format!("job/{}", draft.name);
    let (mut ours, mut theirs) = (0, 0);
    for fault in faults {
        cluster.script(move |host| if host.index == 2 { fault(host) } else { host.healthy() });
        ours += u32::from(preflight.derive(&source(), &[]).code == Some(0));
        cluster.wait_until_empty();

        cluster.apply(&draft.manifest);
        let conditions = || cluster.kubectl(&["get", &job, "-o", "jsonpath={.status.conditions[*].type}"]);
        eventually("the Job ends", || ["Complete", "Failed"].iter().any(|end| conditions().contains(end)));
        theirs += u32::from(conditions().contains("Complete") && cluster.kubectl(&["logs", &job]).contains("loss: 10"));
        cluster.try_kubectl(&["delete", "-f", "-"], &draft.manifest).unwrap();
        cluster.wait_until_empty();
    }
    println!("{} runs with one bad host: preflight passed {ours}, the baseline {theirs}", faults.len());
    assert_eq!(ours, 0);
}

/// One host logs a crash and hangs, like all its peers. The Job alone would hold their chips until its deadline.
#[test]
#[ignore = "slow"]
fn chips_released_after_the_deciding_line() {
    let (topology, rounds) = (setting("BENCH_TOPOLOGY", "4x4".to_owned()), setting("BENCH_ROUNDS", 1usize));
    let cluster = Cluster::start();
    let hosts = cluster.add_pool(&Pool::tpu("a", V5E, &topology)).len();
    let preflight = Preflight::new().on(&cluster);
    let round = |_| {
        let crash = Gate::new();
        let held = crash.clone();
        on_one_host(&cluster, move |_| Script::new().log("compiling").until(&held).log(TRACEBACK).hang());
        let running = preflight.start_derive(&source_on(V5E, &topology), &[]);
        await_running(&cluster, hosts);
        thread::sleep(Duration::from_secs(2));
        let logged = Instant::now();
        crash.open();
        running.wait().exits(1);
        cluster.wait_until_empty();
        cluster.pods_run().iter().map(|pod| pod.ended.unwrap()).max().unwrap() - logged
    };
    let slowest = (0..rounds).map(round).max().unwrap();
    println!("{hosts} hosts, slowest of {rounds}: the last pod ended {slowest:.2?} after the deciding line");
}
