//! What is worth saying of a run that passed. Timings are noisy, so none of this changes the outcome.

use preflight_core::{expectation::Expectation, verdict::Finding};

use crate::{
    Cause, Observations,
    fault::Fault,
    hosts::{last_step, median, step_seconds},
    log::Force,
    pods::{Member, members},
    proof,
};

/// A straggler takes this many times as long as the median host.
const STRAGGLER_RATIO: f64 = 2.0;
const STRAGGLERS_NAMED: usize = 8;
/// A step time this many times longer or shorter than before has changed.
const DRIFT_RATIO: f64 = 1.5;
/// Smaller differences, in seconds, are jitter whatever their ratio.
const STEP_JITTER: f64 = 0.1;
const MATMUL_JITTER: f64 = 0.005;

pub(crate) fn warnings(seen: &Observations, expected: &Expectation) -> Vec<Finding> {
    // All hosts wait alike in a collective, so the chips' own timing tells more than the step's.
    let matmul = |member| proof::evidence(member).flat_map(|line| line.matmul_seconds).flatten().reduce(f64::max);
    let mut faults = stragglers(seen, expected, "its matrix check", MATMUL_JITTER, matmul);
    if faults.is_empty() {
        faults = stragglers(seen, expected, "its last step", STEP_JITTER, last_step);
    }

    if let Some((now, before)) = step_seconds(seen, expected).zip(median(seen.earlier_step_seconds.iter().copied()))
        && now.max(before) > (now.min(before) * DRIFT_RATIO).max(now.min(before) + STEP_JITTER)
    {
        faults.push(Fault::new(Cause::StepTimeChanged, format!("{now} s, against {before} s"), seen.now));
    }

    let spans_hosts = members(seen, expected).filter(|member| member.role.chips > 0).count() > 1;
    for Member { name, pod, .. } in members(seen, expected) {
        for hit in pod.containers.values().flat_map(|container| &container.log.hits) {
            let cause = match hit.force {
                Force::Warns if spans_hosts || hit.cause != Cause::SlowFabric => hit.cause,
                // In a log that has no steps to show that the program went on.
                Force::Suspect => Cause::CaughtException,
                _ => continue,
            };
            if faults.iter().all(|fault| fault.cause != cause) {
                faults.push(Fault { cause, ..Fault::of_hit(hit) }.on(name, pod));
            }
        }
    }
    faults.iter().map(Fault::finding).collect()
}

fn stragglers<'a>(
    seen: &'a Observations,
    expected: &'a Expectation,
    what: &str,
    jitter: f64,
    seconds: impl Fn(Member<'a>) -> Option<f64>,
) -> Vec<Fault> {
    let mut timed: Vec<_> = members(seen, expected).filter_map(|member| Some((member, seconds(member)?))).collect();
    let Some(usual) = median(timed.iter().map(|(_, seconds)| *seconds)) else { return Vec::new() };
    timed.retain(|(_, seconds)| *seconds > (usual * STRAGGLER_RATIO).max(usual + jitter));
    timed.sort_by(|a, b| b.1.total_cmp(&a.1));
    let named = timed.into_iter().take(STRAGGLERS_NAMED).map(|(member, seconds)| {
        let detail = format!("{what} took {seconds} s, against a median of {usual} s");
        Fault::new(Cause::Straggler, detail, seen.now).on(member.name, member.pod)
    });
    named.collect()
}
