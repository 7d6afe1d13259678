//! Wait, or never.

use preflight_core::shape::Platform::Tpu;
use preflight_judge::{Decision, judge, observations::Supply};

use crate::run::{Run, SECOND};

const NO_SCALE_UP: (&str, &str) = ("NotTriggerScaleUp", "pod didn't trigger scale-up: 1 Insufficient google.com/tpu");

/// The code of the verdict, and the second at which it came.
fn ending(run: &mut Run) -> (String, u64) {
    (run.verdict().findings.remove(0).code, run.seen.now / SECOND)
}

fn unschedulable(matching: u32, room: u32, events: &[(&str, &str)]) -> Run {
    let mut run = Run::pending(Tpu, 2);
    run.seen.supply.insert("gang".into(), Supply { matching, room, ..Supply::default() });
    events.iter().for_each(|(reason, message)| run.seen.notice("pod-1", reason, message));
    run
}

#[test]
fn busy_nodes_are_waited_for_whatever_the_autoscaler_says() {
    assert_eq!(ending(&mut unschedulable(2, 2, &[NO_SCALE_UP])), ("QUEUE_TIMEOUT".into(), 3600));
}

#[test]
fn what_can_never_schedule_stops_within_a_minute() {
    assert_eq!(ending(&mut unschedulable(0, 0, &[NO_SCALE_UP])), ("NEVER_SCHEDULES".into(), 30));
    assert_eq!(ending(&mut unschedulable(2, 0, &[])), ("NEVER_SCHEDULES".into(), 30));
}

#[test]
fn no_node_and_no_word_is_inconclusive_after_the_time_allowed() {
    assert_eq!(ending(&mut unschedulable(0, 0, &[])), ("NO_MATCHING_NODE".into(), 45));
    let mut patient = unschedulable(0, 0, &[]);
    patient.seen.limits.no_node = 600 * SECOND;
    assert_eq!(ending(&mut patient), ("NO_MATCHING_NODE".into(), 600));
}

#[test]
fn a_scale_up_is_waited_for_and_the_wait_says_so() {
    let mut run = unschedulable(0, 0, &[NO_SCALE_UP, ("TriggeredScaleUp", "pod triggered scale-up: 0->2")]);
    run.wait(600 * SECOND);
    let Decision::Wait { because, .. } = judge(&run.seen, &run.expected) else { panic!("decided") };
    assert!(because.contains("0->2"), "{because}");
    assert_eq!(ending(&mut run), ("SCALING_UP".into(), 3600));
}

#[test]
fn part_of_a_gang_is_held_no_longer_than_the_start_timeout() {
    let mut run = unschedulable(2, 2, &[]);
    run.wait(100 * SECOND).bind(0);
    assert_eq!(ending(&mut run), ("PARTIAL_GANG".into(), 1000));
}

#[test]
fn a_mount_that_failed_once_does_not_end_a_slow_pull() {
    let mut run = Run::pending(Tpu, 1);
    run.bind(0);
    run.seen.notice("pod-0", "FailedMount", "driver not yet registered");
    run.wait(SECOND).seen.notice("pod-0", "Pulling", "Pulling image");
    assert_eq!(ending(&mut run), ("START_TIMEOUT".into(), 900));
}
