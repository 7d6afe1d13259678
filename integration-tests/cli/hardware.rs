//! From a manifest to a verdict and the library, on the test cluster.

use std::fs;

use preflight_proto::v1::{Derivation, Level, LookupResponse, Outcome, State};
use preflight_testbed::{Cluster, Gate, Host, Script, process::eventually};

use super::{CREDENTIAL, JOBSET, assert_says, cluster_with, pinned, small};
use crate::support::{Preflight, Running};

#[track_caller]
pub fn assert_hardware_pass(derivation: &Derivation, slice_runs: i32) {
    let (verdict, usage) = (derivation.verdict.as_ref().unwrap(), derivation.usage.unwrap());
    assert_eq!((verdict.outcome(), verdict.level()), (Outcome::Pass, Level::Hardware), "{verdict:?}");
    assert_eq!((usage.model_calls, usage.slice_runs, derivation.reused), (0, slice_runs, slice_runs == 0));
}

#[test]
fn sixty_four_hosts_pass_in_one_run_and_a_pinned_image_then_needs_none() {
    let cluster = cluster_with("16x16");
    let preflight = Preflight::new().on(&cluster);
    let first = preflight.derive(&pinned(JOBSET), &[]).exits(0);
    assert_hardware_pass(&first.derivation(), 1);
    assert_eq!((first.verdict().hosts.len(), cluster.pods_run().len()), (64, 64));
    cluster.wait_until_empty();

    let name = first.derivation().stored_name;
    assert_eq!(preflight.library_files(), [format!("{name}.json"), format!("{name}.yaml")]);
    let mirrored = fs::read_to_string(preflight.state_dir().join(format!("library/{name}.yaml"))).unwrap();
    assert_eq!(mirrored, first.derivation().preflight.unwrap().manifest);

    assert_hardware_pass(&preflight.derive(&pinned(JOBSET), &[]).exits(0).derivation(), 0);
    assert_eq!(cluster.pods_run().len(), 64);

    let folders = [preflight.state_dir(), preflight.state_dir().join("library")];
    for file in folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|file| file.unwrap().path()) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).contains(CREDENTIAL), "{file:?}");
    }
}

#[test]
fn a_stored_preflight_can_be_found_run_again_and_removed() {
    let cluster = cluster_with("4x4");
    let (preflight, job) = (Preflight::new().on(&cluster), pinned(&small()));
    let stored = preflight.derive(&job, &[]).exits(0).derivation();
    let name = stored.stored_name.as_str();

    assert_says(&preflight.run(&["library", "list"]).exits(0).stdout, &[name, "JobSet/gemma-pretrain", "4x4", "pass"]);
    assert_says(&preflight.run(&["library", "search", "gemma2", "4x4"]).exits(0).stdout, &[name]);
    assert_eq!(preflight.run(&["library", "search", "gemma2", "8x8"]).exits(0).stdout, "");
    assert_eq!(
        preflight.run(&["library", "show", name, "-o", "yaml"]).exits(0).stdout,
        stored.preflight.unwrap().manifest
    );

    let longer = job.replace("steps=250000", "steps=9").replace("replicas: 3", "replicas: 8");
    let found = preflight.run_with_input(&["lookup", "-", "-o", "json"], longer).exits(0).stdout;
    assert!(serde_json::from_str::<LookupResponse>(&found).unwrap().matches[0].exact, "{found}");
    let near = preflight.run_with_input(&["lookup", "-"], JOBSET.replace("gemma2-9b", "gemma2-27b")).exits(0).stdout;
    assert_says(&near, &["near", name, "topology is 4x4; the job has 16x16", ":nightly", "gemma2-27b"]);
    assert_eq!(cluster.pods_run().len(), 4);

    let again = preflight.run(&["run", name, "-o", "json"]).exits(0);
    assert_hardware_pass(&again.derivation(), 1);
    assert_eq!((again.derivation().stored_name.as_str(), cluster.pods_run().len()), (name, 8));
    assert!(!again.stdout.contains("DERIVED_AGAIN"), "{}", again.stdout);

    let moved = preflight.run(&["run", name, "--service-account", "another", "--level", "static"]).exits(0);
    assert_says(&moved.stdout, &["DERIVED_AGAIN"]);

    preflight.run(&["library", "rm", name]).exits(0);
    assert!(preflight.library_files().is_empty());
    assert_says(&preflight.run(&["run", name]).exits(2).stderr, &["no preflight"]);
}

#[test]
fn a_failure_ends_with_cause_pod_node_lines_and_next_step() {
    let cluster = cluster_with("4x4");
    cluster.script(|host| match host.index {
        2 => Script::new()
            .log("Traceback (most recent call last):")
            .log("ValueError: \x1b]0;owned\x07bad \x1b[2Jmesh\x08")
            .exit(1),
        _ => Script::new().hang(),
    });
    let preflight = Preflight::new().on(&cluster);
    let shown = preflight.run_with_input(&["derive", "-"], small()).exits(1);
    let pods = cluster.pods_run();
    let failed = pods.iter().find(|pod| pod.trainer().exit_code == Some(1)).unwrap();
    assert_says(&shown.stdout, &["FAIL at the hardware level", &failed.name, &failed.node, "ValueError", "Next step"]);
    assert_says(&shown.stderr, &["queued"]);
    assert!((shown.stdout + &shown.stderr).chars().all(|c| c == '\n' || !c.is_control()));
    assert!(preflight.library_files().is_empty());
}

/// Starts a derivation whose four hosts run until the gate opens.
pub fn start_held(cluster: &Cluster, preflight: &Preflight, flags: &[&str]) -> (Running, Gate) {
    let (gate, before) = (cluster.hold(Host::healthy), cluster.pods_run().len());
    let running = preflight.start_derive(&small(), flags);
    eventually("four hosts run", || {
        cluster.pods_run()[before..].iter().filter(|pod| pod.phase == "Running").count() == 4
    });
    (running, gate)
}

#[track_caller]
pub fn assert_chips_released(cluster: &Cluster) {
    assert!(cluster.pods_run().iter().all(|pod| pod.ended.is_some()), "{:?}", cluster.pods_run());
    cluster.wait_until_empty();
}

#[test]
fn a_signal_ends_the_command_only_once_the_chips_are_released() {
    let cluster = cluster_with("4x4");
    let preflight = Preflight::new().on(&cluster);
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let (running, _gate) = start_held(&cluster, &preflight, &[]);
        running.signal(signal);
        let derivation = running.wait().exits(3).derivation();
        assert_chips_released(&cluster);
        assert_eq!((derivation.state(), derivation.usage.unwrap().slice_runs), (State::Cancelled, 1));
    }
}

#[test]
fn another_process_can_cancel_a_derivation_alive_or_killed() {
    let cluster = cluster_with("4x4");
    let preflight = Preflight::new().on(&cluster);
    for (signal, exit_code) in [(0, Some(3)), (libc::SIGKILL, None)] {
        let (running, _gate) = start_held(&cluster, &preflight, &[]);
        running.signal(signal);
        let id = preflight.derivations().remove(0).id;
        preflight.run(&["derivations", "cancel", &id]).exits(0);
        assert_chips_released(&cluster);
        assert_eq!(running.wait().code, exit_code);
        assert_ne!(preflight.derivations()[0].state(), State::Running);
    }
}

#[test]
fn after_kill_9_the_same_request_id_joins_the_run_already_made() {
    let cluster = cluster_with("4x4");
    let preflight = Preflight::new().on(&cluster);
    let (killed, gate) = start_held(&cluster, &preflight, &["--request-id", "once"]);
    drop(killed);
    let resumed = preflight.start_derive(&small(), &["--request-id", "once"]);
    gate.open();
    assert_hardware_pass(&resumed.wait().exits(0).derivation(), 1);
    assert_eq!(cluster.pods_run().len(), 4);
}
