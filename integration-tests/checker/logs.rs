//! Logs as they really come: huge, broken off, or not at all.

use std::time::Duration;

use preflight_testbed::{Gate, Options};

use super::*;

#[test]
fn huge_lines_and_invalid_text_do_not_spoil_a_pass() {
    let (cluster, preflight) = small();
    cluster.script(|host| Script::new().repeat("0123456789", 100_000).bytes(*b"\xff\xfe\x00\n").then(host.healthy()));
    preflight.derive(&source(), &[]).exits(0);
}

#[test]
fn a_stream_that_ends_early_neither_hides_a_crash_nor_doubles_the_proof() {
    let (cluster, preflight) = small();
    let broken = |host: &Host| host.healthy().sleep(Duration::from_secs(3)).drop_log_streams();
    cluster.script(move |host| broken(host).log("saving"));
    preflight.derive(&source(), &[]).exits(0);
    cluster.script(move |host| broken(host).log(if host.index == 2 { TRACEBACK } else { "saving" }));
    fails(preflight.derive(&source(), &[]), Blame::Workload, "CRASH");
}

#[test]
fn a_log_that_cannot_be_read_to_its_end_never_passes() {
    let (cluster, preflight) = small();
    cluster.script(|host| match host.index {
        2 => host.healthy().sleep(Duration::from_secs(2)).logs_available(false).drop_log_streams(),
        _ => host.healthy(),
    });
    is_inconclusive(preflight.derive(&source(), &[]), Blame::Cluster, "LOG_UNREADABLE");
}

#[test]
fn a_run_survives_a_restart_of_the_api_server() {
    let cluster = Cluster::start_with(&Options { fast: true });
    cluster.add_pool(&slice("a"));
    let down = Gate::new();
    let gate = down.clone();
    cluster.script(move |host| Script::new().log(Host::step_line(0)).until(&gate).evidence(&host.evidence()));
    let running = Preflight::new().on(&cluster).start_derive(&source(), &[]);
    eventually("the run is followed", || running.stderr().contains("0 of 4 trainers"));

    cluster.stop_api_server();
    down.open();
    cluster.start_api_server();
    assert_eq!(running.wait().exits(0).derivation().usage.unwrap().slice_runs, 1);
    assert_eq!(cluster.pods_run().len(), 4);
}
