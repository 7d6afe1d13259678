//! Which of several faults is the cause, and whose it is.

use preflight_core::{
    expectation::Removal,
    shape::Platform::Tpu,
    verdict::{Blame, Outcome, Verdict},
};
use serde_json::{Value, json};

use crate::run::{Run, STEP};

const ECHO: &str = "F0304 10:00:00.000001 12 client.h:80] the JAX distributed service detected fatal errors";

fn crash(exception: &str) -> String {
    format!("Traceback (most recent call last):\n  File \"train.py\", line 1, in <module>\n{exception}\n")
}

fn cause(verdict: &Verdict) -> (Outcome, &str, &str) {
    (verdict.outcome, &verdict.findings[0].code, &verdict.findings[0].pod)
}

fn with(run: &Run, host: u32, fields: Value) -> String {
    let mut evidence = run.evidence(host);
    evidence.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    format!("{STEP}\nPREFLIGHT_EVIDENCE {evidence}")
}

#[test]
fn the_quiet_host_is_blamed_and_not_its_loud_survivors() {
    let mut run = Run::running(Tpu, 3);
    run.end(0, ECHO, 134).end(1, ECHO, 134).wait(900);
    assert_eq!(run.decided(), None);
    assert_eq!(cause(&run.end(2, STEP, 137).verdict()), (Outcome::Fail(Blame::Workload), "NON_ZERO_EXIT", "pod-2"));
}

#[test]
fn of_two_crashes_the_earlier_is_the_cause() {
    let mut run = Run::running(Tpu, 2);
    run.end(1, &crash("KeyError: 'a'"), 1).wait(200).end(0, &crash("MemoryError"), 1);
    assert_eq!(cause(&run.verdict()), (Outcome::Fail(Blame::Workload), "CRASH", "pod-1"));
}

#[test]
fn a_lost_node_explains_the_crashes_around_it() {
    let mut run = Run::running(Tpu, 2);
    run.end(0, &crash("RuntimeError: something new"), 1).wait(300);
    run.pod(1).disrupted = Some(run.remark("DeletionByTaintManager", ""));
    assert_eq!(cause(&run.verdict()), (Outcome::Inconclusive(Some(Blame::Capacity)), "NODE_LOST", "pod-1"));
}

#[test]
fn a_pod_that_someone_deleted_is_no_failed_job_but_one_that_the_controller_deleted_hides_none() {
    let mut run = Run::running(Tpu, 2);
    run.pod(1).deleted_at = Some(0);
    run.wait(50).end(1, &crash("SystemExit: 1"), 1).end(0, &crash("RuntimeError: something new"), 1);
    assert_eq!(cause(&run.verdict()).1, "RUN_DELETED");

    let mut run = Run::running(Tpu, 2);
    run.end(1, &crash("KeyError: 'a'"), 1).pod(0).deleted_at = Some(0);
    assert_eq!(cause(&run.verdict()), (Outcome::Fail(Blame::Workload), "CRASH", "pod-1"));
}

#[test]
fn the_host_with_a_missing_chip_is_named_though_all_miscount() {
    let mut run = Run::running(Tpu, 3);
    for host in 0..3 {
        let log = with(&run, host, json!({"global_devices": 11, "local_devices": if host == 2 { 3 } else { 4 }}));
        run.end(host, &log, 0).wait(10);
    }
    assert_eq!(cause(&run.verdict()), (Outcome::Fail(Blame::Cluster), "MISSING_CHIP", "pod-2"));
}

#[test]
fn each_failed_stage_of_the_launcher_has_its_blame() {
    let stages = [
        ("config", Blame::Workload),
        ("harness", Blame::Derivation),
        ("platform", Blame::Workload),
        ("init", Blame::Cluster),
        ("allreduce", Blame::Cluster),
        ("matmul", Blame::Cluster),
    ];
    for (stage, blame) in stages {
        let mut run = Run::running(Tpu, 1);
        let line = json!({"v": 1, "nonce": run.seen.nonce, "ok": false, "stage": stage, "error": "no", "sum": null});
        let log = format!("{}PREFLIGHT_EVIDENCE {line}", crash("RuntimeError: no"));
        assert_eq!(run.end(0, &log, 86).verdict().outcome, Outcome::Fail(blame), "{stage}");
    }
}

#[test]
fn what_shrinking_took_away_is_blamed_only_where_the_failure_points_to_it() {
    let memory = "XlaRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm";
    let directory = || Removal::Directory("/data".into());
    let cases = [
        (memory, Removal::MemoryShare(4), Blame::Derivation),
        (memory, Removal::Slices(4), Blame::Workload),
        (&memory.replace("hbm", "vmem"), Removal::MemoryShare(4), Blame::Workload),
        ("MemoryError", Removal::MemoryShare(4), Blame::Workload),
        ("FileNotFoundError: No such file or directory: '/data.json'", directory(), Blame::Workload),
        ("FileNotFoundError: No such file or directory: '~/data/vocab'", directory(), Blame::Workload),
        ("TypeError: unexpected keyword in Writer(path='/data/out')", directory(), Blame::Workload),
        ("OSError: [Errno 28] No space left on device: '/data/out'", directory(), Blame::Derivation),
        ("HTTPError: 401 Client Error for url: https://hub.example/m", Removal::Identity, Blame::Workload),
        ("FileNotFoundError: No such file or directory: '/data/vocab'", directory(), Blame::Derivation),
        ("ValueError: no shards in /data", directory(), Blame::Derivation),
        ("FileNotFoundError: No such file or directory: '/database/vocab'", directory(), Blame::Workload),
        ("FileNotFoundError: No such file or directory: '/app/data/vocab'", directory(), Blame::Workload),
        ("KeyError: 'HF_TOKEN'", Removal::Credential("HF_TOKEN".into()), Blame::Derivation),
        ("KeyError: 'labels'", Removal::Credential("HF_TOKEN".into()), Blame::Workload),
    ];
    for (exception, removal, blame) in cases {
        let mut run = Run::running(Tpu, 1);
        run.expected.removals = vec![removal];
        assert_eq!(run.end(0, &crash(exception), 1).verdict().outcome, Outcome::Fail(blame), "{exception}");
    }
}

#[test]
fn a_stray_complaint_does_not_take_the_blame_for_a_mistake_in_the_program() {
    for complaint in ["ls: /data/cache: No such file or directory", "h:1:1 [0] NCCL WARN NET/OFI No topology file"] {
        let mut run = Run::running(Tpu, 1);
        run.expected.removals = vec![Removal::Directory("/data".into())];
        let verdict = run.end(0, &format!("{complaint}\n{}", crash("KeyError: 'a'")), 1).verdict();
        assert_eq!(cause(&verdict), (Outcome::Fail(Blame::Workload), "CRASH", "pod-0"), "{complaint}");
    }
}

#[test]
fn a_deciding_line_ends_the_run_within_two_seconds_though_the_process_hangs_on() {
    let after_a_warning =
        "WARNING: cannot tune\nTraceback (most recent call last):\n  File \"<frozen runpy>\", line 1\nOSError: x";
    for line in [&crash("KeyError: 'a'"), after_a_warning, ECHO, "step 1, loss: nan"] {
        assert!(Run::running(Tpu, 2).log(1, line).wait(1500).decided().is_some(), "{line}");
    }
}

#[test]
fn many_hosts_with_one_fault_make_one_finding() {
    let mut run = Run::running(Tpu, 9);
    (0..9).for_each(|host| _ = run.end(host, &crash("KeyError: 'a'"), 1));
    let findings = run.verdict().findings;
    assert_eq!(findings.len(), 1);
    assert_eq!(findings[0].message, "The program crashed: KeyError: 'a' (and 8 more like it)");
    assert!(findings[0].log_excerpt.contains("train.py"));
}

#[test]
fn a_straggler_and_a_changed_step_time_are_warnings() {
    let mut run = Run::running(Tpu, 4);
    for host in 0..4 {
        let log = with(&run, host, json!({"matmul_seconds": [0.01, if host == 3 { 0.09 } else { 0.012 }]}));
        run.end(host, &log, 0);
    }
    assert_eq!(cause(&run.verdict()), (Outcome::Pass, "STRAGGLER", "pod-3"));

    let mut run = Run::running(Tpu, 2);
    run.finish().seen.earlier_step_seconds = vec![0.45, 0.55];
    assert_eq!(run.verdict().findings, []);
    run.seen.earlier_step_seconds = vec![0.1, 0.12];
    assert_eq!(cause(&run.verdict()), (Outcome::Pass, "STEP_TIME_CHANGED", ""));
}
