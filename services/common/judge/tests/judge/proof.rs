//! Each condition of a hardware pass, spoiled on one host.

use preflight_core::{
    expectation::{self, Duty, Role},
    shape::Platform::Tpu,
    verdict::Outcome,
};
use preflight_judge::{
    log::Reach,
    observations::{Container, Exit},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::run::{Run, SECOND, STEP};

/// A good run of four hosts, in which each pod also has a sidecar.
fn good() -> Run {
    let mut run = Run::running(Tpu, 4);
    run.expected.roles[0].containers.push(expectation::Container { name: "proxy".into(), duty: Duty::Serve });
    for host in 0..4 {
        let sidecar =
            Container { started_at: Some(0), log: run.scan("listening", Reach::Whole), ..Container::default() };
        run.pod(host).containers.insert("proxy".into(), sidecar);
    }
    run.wait(5000).finish();
    run
}

fn with_field(run: &mut Run, field: &str, value: Value) {
    let mut evidence = run.evidence(2);
    evidence[field] = value;
    run.end(2, &format!("{STEP}\nPREFLIGHT_EVIDENCE {evidence}"), 0);
}

fn with_log(run: &mut Run, edit: fn(String) -> String) {
    run.end(2, &edit(run.proof(2)), 0);
}

fn sidecar(run: &mut Run) -> &mut Container {
    run.pod(2).containers.get_mut("proxy").unwrap()
}

/// The code that it earns, and a way to spoil host 2.
type Spoiler = (&'static str, fn(&mut Run));

const SPOILERS: &[Spoiler] = &[
    ("NON_ZERO_EXIT", |run| _ = run.end(2, &run.proof(2), 1)),
    ("NO_EVIDENCE", |run| with_log(run, |_| STEP.to_owned())),
    ("NO_EVIDENCE", |run| with_field(run, "nonce", json!("another"))),
    ("NO_EVIDENCE", |run| with_log(run, |log| log.replace("PREFLIGHT_", "+ echo PREFLIGHT_"))),
    ("NO_EVIDENCE", |run| with_log(run, |log| log.replace("PREFLIGHT_", "about to print: PREFLIGHT_"))),
    ("NO_EVIDENCE", |run| with_log(run, |log| log.replace("]}", "]"))),
    ("BAD_EVIDENCE", |run| with_log(run, |log| log.repeat(2))),
    ("BAD_EVIDENCE", |run| with_field(run, "v", json!(2))),
    ("BAD_EVIDENCE", |run| with_field(run, "process_index", json!(1))),
    ("BAD_EVIDENCE", |run| with_field(run, "process_index", json!(4))),
    ("BAD_EVIDENCE", |run| with_field(run, "process_index", Value::Null)),
    ("BAD_EVIDENCE", |run| with_field(run, "stage", json!("allreduce"))),
    ("BAD_EVIDENCE", |run| with_field(run, "ok", json!("true"))),
    ("CRASH", |run| with_field(run, "ok", json!(false))),
    ("NOT_ENGAGED", |run| with_field(run, "engaged", json!(false))),
    ("WRONG_PLATFORM", |run| with_field(run, "platform", json!("cpu"))),
    ("WRONG_DEVICE_KIND", |run| with_field(run, "device_kind", json!(["chip lite"]))),
    ("WRONG_DEVICE_KIND", |run| with_field(run, "device_kind", json!([]))),
    ("MISSING_CHIP", |run| with_field(run, "local_devices", json!(3))),
    ("GANG_SPLIT", |run| with_field(run, "global_devices", json!(4))),
    ("GANG_SPLIT", |run| with_field(run, "process_count", json!(1))),
    ("WRONG_CHECKSUM", |run| with_field(run, "sum", json!([136]))),
    ("WRONG_CHECKSUM", |run| with_field(run, "sum", json!([248, 247]))),
    ("BAD_CHIP", |run| with_field(run, "matmul_ok", json!([true, false, true, true]))),
    ("NO_STEP", |run| with_log(run, |log| log.replace(STEP, ""))),
    ("NO_STEP", |run| with_log(run, |log| format!("+ echo {log}"))),
    ("NON_FINITE_LOSS", |run| with_log(run, |log| log.replace("9.871", "nan"))),
    ("NON_FINITE_LOSS", |run| with_log(run, |log| log + "epoch 1, loss: inf, best loss: inf")),
    ("CRASH", |run| with_log(run, |log| format!("run.sh: line 2: 7 Aborted  ./convert --log INFO\n{log}"))),
    ("SETUP_FAILED", |run| with_log(run, |log| format!("ERROR: No matching distribution found for optax==9\n{log}"))),
    ("CRASH", |run| with_log(run, |log| format!("Traceback (most recent call last):\nValueError: no\n{log}"))),
    ("CRASH", |run| with_log(run, |log| log + "Fatal Python error: Segmentation fault")),
    ("CRASH", |run| {
        with_log(run, |log| log + "ERROR:root:Saving failed\nTraceback (most recent call last):\nOSError: x")
    }),
    ("LOG_UNREADABLE", |run| run.container(2).log.reach = Reach::Lost("gone".into())),
    ("LOG_UNREADABLE", |run| run.container(2).log.reach = Reach::Partial),
    ("RUN_TIMEOUT", |run| run.container(2).exit = None),
    ("CRASH", |run| sidecar(run).log = run.scan("panic: index out of range", Reach::Whole)),
    ("NON_ZERO_EXIT", |run| sidecar(run).exit = Some(Exit { code: 2, ..Exit::default() })),
    ("PREEMPTED", |run| run.pod(2).disrupted = Some(run.remark("PreemptionByScheduler", ""))),
    ("POD_ALTERED", |run| run.pod(2).altered = Some("the image was changed".into())),
    ("SPLIT_POOLS", |run| run.pod(2).pool = "another".into()),
    ("PARTIAL_GANG", |run| _ = run.seen.pods.remove("pod-2")),
    ("UNEXPECTED_POD", |run| _ = run.seen.pods.insert("pod-2b".into(), run.seen.pods["pod-2"].clone())),
];

#[test]
fn the_required_fields_from_every_host_are_a_pass() {
    let verdict = good().decided().unwrap();
    assert_eq!(
        (verdict.outcome, verdict.findings, verdict.not_covered),
        (Outcome::Pass, vec![], vec!["real data".into()])
    );
}

#[test]
fn spoiling_any_one_condition_on_one_host_is_no_pass() {
    for (i, (code, spoil)) in SPOILERS.iter().enumerate() {
        let mut run = good();
        spoil(&mut run);
        let verdict = run.verdict();
        assert_ne!(verdict.outcome, Outcome::Pass, "spoiler {i}");
        assert_eq!(verdict.findings[0].code, *code, "spoiler {i}");
        if matches!(verdict.outcome, Outcome::Fail(_)) {
            assert_eq!((&*verdict.findings[0].pod, &*verdict.findings[0].node), ("pod-2", "node-2"), "spoiler {i}");
        }
    }
}

#[test]
fn a_repeated_step_is_not_a_second_step() {
    let mut run = Run::running(Tpu, 1);
    run.expected.step.as_mut().unwrap().steps = 2;
    let twice = format!("{STEP}\n{}", run.proof(0));
    assert_eq!(run.end(0, &twice, 0).verdict().findings[0].code, "NO_STEP");
    assert_eq!(
        run.end(0, &twice.replacen("step: 0", "step: 1", 2).replacen("step: 1", "step: 0", 1), 0).verdict().outcome,
        Outcome::Pass
    );
}

#[test]
fn where_one_rank_logs_the_steps_one_must() {
    let mut run = Run::running(Tpu, 2);
    run.expected.step.as_mut().unwrap().every_host = false;
    let silent = |run: &Run, host| run.proof(host).replace(STEP, "");
    assert_eq!(run.end(1, &silent(&run, 1), 0).finish().verdict().outcome, Outcome::Pass);
    let verdict = run.end(1, &format!("OSError: no exporter\n{}", silent(&run, 1)), 0).verdict();
    assert_eq!((verdict.outcome, &*verdict.findings[0].code), (Outcome::Pass, "CAUGHT_EXCEPTION"));
    assert_eq!(run.end(0, &silent(&run, 0), 0).verdict().findings[0].code, "NO_STEP");
}

#[test]
fn a_sidecar_that_is_stopped_after_the_trainer_has_not_crashed() {
    let mut run = good();
    sidecar(&mut run).exit = Some(Exit { code: 143, remark: run.remark("Error", ""), finished_at: None });
    assert_eq!(run.verdict().outcome, Outcome::Pass);
}

#[test]
fn servers_do_not_hold_chips_until_the_run_timeout_for_a_log_that_never_comes() {
    let mut run = Run::running(Tpu, 1);
    run.finish().container(0).log.reach = Reach::Partial;
    let containers = vec![expectation::Container { name: "main".into(), duty: Duty::Serve }];
    run.expected.roles.push(Role { name: "worker".into(), containers, ..run.expected.roles[0].clone() });
    let mut worker = Run::running(Tpu, 1).pod(0).clone();
    worker.role = "worker".into();
    run.seen.pods.insert("worker-0".into(), worker);
    assert_eq!(run.wait(100 * SECOND).decided(), None);
    assert_eq!(run.wait(20 * SECOND).decided().unwrap().findings[0].code, "LOG_UNREADABLE");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    /// What a watch can do to observations: show them in any order, twice, or not at all. A log that loses lines is
    /// never whole, and a container is never seen to end without the status that came with its end.
    #[test]
    fn no_reordering_loss_or_repetition_makes_a_bad_run_pass(
        spoiler in 0..SPOILERS.len(),
        deliveries in prop::collection::vec((0..5usize, 0..4u8, 0..3000u64), 0..60),
    ) {
        let mut truth = good();
        SPOILERS[spoiler].1(&mut truth);
        let pods = Vec::from_iter(truth.seen.pods.clone());
        let mut run = Run { seen: preflight_judge::Observations { pods: Default::default(), ..truth.seen }, ..truth };
        // A pod that is one too many is a fault only to one who has seen it.
        run.seen.pods.extend(pods.iter().filter(|_| pods.len() > 4).cloned());
        for (pod, part, pause) in deliveries {
            let (name, whole) = &pods[pod % pods.len()];
            let mut piece = whole.clone();
            for (name, container) in &mut piece.containers {
                match part {
                    1 => container.log = Default::default(),
                    2 if name == "main" => container.exit = None,
                    _ => {}
                }
            }
            run.seen.pods.insert(name.clone(), piece);
            prop_assert_ne!(run.wait(pause).decided().map(|verdict| verdict.outcome), Some(Outcome::Pass));
        }
        run.seen.pods.extend(pods);
        prop_assert_ne!(run.wait(3_600_000).verdict().outcome, Outcome::Pass);
    }

    #[test]
    fn no_order_or_repetition_of_lines_hides_a_crash(
        crash in prop::sample::select(&["Fatal Python error: Aborted", "Traceback (most recent call last):", "step 3 loss=NaN"][..]),
        order in prop::collection::vec(0..4usize, 0..12),
        place in 0..12usize,
    ) {
        let mut run = Run::running(Tpu, 1);
        let proof = run.proof(0);
        let pool: Vec<_> = proof.lines().chain(["INFO compiling", "  indented"]).collect();
        let mut lines: Vec<_> = order.iter().map(|i| pool[*i]).collect();
        lines.insert(place.min(lines.len()), crash);
        prop_assert_ne!(run.end(0, &lines.join("\n"), 0).verdict().outcome, Outcome::Pass);
    }
}
