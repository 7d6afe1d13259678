//! Faults that show in the pods' own status, and in the gang as a whole.

use std::{cell::LazyCell, collections::BTreeSet};

use preflight_core::expectation::{Duty, Expectation, Role};

use crate::{
    Cause, Observations, containers,
    fault::Fault,
    observations::{Container, Millis, Pod},
    signatures::STATUSES,
    waiting,
};

/// A pod, with the role that it plays.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub name: &'a str,
    pub pod: &'a Pod,
    pub role: &'a Role,
}

/// The pods whose role the source calls for.
pub(crate) fn members<'a>(seen: &'a Observations, expected: &'a Expectation) -> impl Iterator<Item = Member<'a>> {
    seen.pods.iter().filter_map(|(name, pod)| {
        Some(Member { name, pod, role: expected.roles.iter().find(|role| role.name == pod.role)? })
    })
}

impl<'a> Member<'a> {
    /// The containers that its role calls for, each with what was seen of it.
    pub(crate) fn containers(self) -> impl Iterator<Item = (&'a str, Duty, Option<&'a Container>)> {
        self.role.containers.iter().map(|due| (due.name.as_str(), due.duty, self.pod.containers.get(&due.name)))
    }

    pub(crate) fn trainers(self) -> impl Iterator<Item = Option<&'a Container>> {
        self.containers().filter(|(_, duty, _)| matches!(duty, Duty::Train { .. })).map(|(.., seen)| seen)
    }

    pub(crate) fn started_at(self) -> Option<Millis> {
        latest(self.containers().map(|(.., container)| container?.started_at))
    }
}

/// The latest of the times, if there are some and all are known.
pub(crate) fn latest(mut times: impl Iterator<Item = Option<Millis>>) -> Option<Millis> {
    times.try_fold(None, |latest, time| Some(latest.max(Some(time?))))?
}

fn ended_at<'a>(trainers: impl Iterator<Item = Option<&'a Container>>) -> Option<Millis> {
    latest(trainers.map(|trainer| Some(trainer?.exit.as_ref()?.remark.at)))
}

/// Whether every trainer that the source calls for has ended, and so the servers' work is over.
pub fn trainers_have_ended(seen: &Observations, expected: &Expectation) -> bool {
    trainers_ended_at(seen, expected).is_some()
}

pub(crate) fn trainers_ended_at(seen: &Observations, expected: &Expectation) -> Option<Millis> {
    ended_at(members(seen, expected).flat_map(Member::trainers)).filter(|_| waiting::missing(seen, expected) == 0)
}

/// Every fault that the pods have shown so far.
pub(crate) fn faults(seen: &Observations, expected: &Expectation) -> Vec<Fault> {
    let all_ended_at = ended_at(members(seen, expected).flat_map(Member::trainers));
    let failed_at = seen.pods.values().filter_map(|pod| pod.failed.as_ref()).chain(&seen.failed).map(|it| it.at).min();
    let out_of_time = LazyCell::new(|| waiting::out_of_time(seen, expected));
    let mut faults = of_gang(seen, expected);
    for member in members(seen, expected) {
        let trains = member.trainers().next().is_some();
        let done_at = if trains { ended_at(member.trainers()) } else { all_ended_at };
        let mut found = containers::faults(member, done_at, seen, expected);
        if let Some(fault) = of_status(member, done_at, failed_at, || out_of_time.clone()) {
            // What the containers did once the pod was being stopped shows nothing about the job.
            found.retain(|other| other.at < fault.at);
            found.push(fault);
        }
        let unexplained = member.pod.failed.as_ref().filter(|_| found.is_empty() && trains && done_at.is_none());
        let unexplained = unexplained.map(|failed| Fault::new(Cause::NodeRefusedPod, failed.text(), failed.at));
        let placed = |fault: Fault| if fault.pod.is_empty() { fault.on(member.name, member.pod) } else { fault };
        faults.extend(found.into_iter().chain(unexplained).map(placed));
    }
    faults
}

/// `done_at` is when the pod's work ended. What befalls it later does not count. `failed_at` is when the run first
/// had a failure.
fn of_status(
    member: Member<'_>,
    done_at: Option<Millis>,
    failed_at: Option<Millis>,
    out_of_time: impl FnOnce() -> Fault,
) -> Option<Fault> {
    let pod = member.pod;
    if let Some(how) = &pod.altered {
        return Some(Fault::new(Cause::PodAltered, how, 0));
    }
    // A trainer may answer SIGTERM with a tidy exit, so a signal seen together with its end counts. Servers are
    // stopped because the trainers have ended, and so the other way round.
    let trains = member.trainers().next().is_some();
    let in_time = |at: Millis| done_at.is_none_or(|done_at| at < done_at || trains && at == done_at);
    let clean = member.trainers().flatten().all(|trainer| trainer.exit.as_ref().is_some_and(|exit| exit.code == 0));
    let remarks = || pod.failed.iter().chain(&pod.disrupted).filter(|remark| in_time(remark.at) || !clean);

    if let Some((remark, cause)) = remarks().find_map(|remark| Some((remark, *STATUSES.first(&remark.text())?))) {
        return Some(match cause {
            Cause::RunTimeout => Fault { at: remark.at, ..out_of_time() },
            cause => Fault::new(cause, remark.text(), remark.at),
        });
    }
    if let Some(remark) = pod.disrupted.as_ref().filter(|remark| in_time(remark.at) || !clean) {
        return Some(Fault::new(Cause::Preempted, remark.text(), remark.at));
    }
    let deleted_at = pod.deleted_at.filter(|at| in_time(*at))?;
    // A controller deletes the rest of a gang once one pod has failed or the deadline has passed.
    let cause = if failed_at.is_some_and(|at| at < deleted_at) { Cause::Terminated } else { Cause::RunDeleted };
    Some(Fault::new(cause, "its pod was deleted", deleted_at))
}

fn of_gang(seen: &Observations, expected: &Expectation) -> Vec<Fault> {
    let mut faults = Vec::new();
    let mut places: Vec<_> = expected.roles.iter().map(|role| (&role.name, role.pods)).collect();
    for (name, pod) in &seen.pods {
        match places.iter_mut().find(|(role, left)| **role == pod.role && *left > 0) {
            Some((_, left)) => *left -= 1,
            None => faults.push(Fault::new(Cause::UnexpectedPod, "", seen.queued_at).on(name, pod)),
        }
    }
    let on_chips = members(seen, expected).filter(|member| member.role.chips > 0 && !member.pod.pool.is_empty());
    let pools: BTreeSet<_> = on_chips.map(|member| member.pod.pool.as_str()).collect();
    if seen.one_pool && pools.len() > 1 {
        faults.push(Fault::new(Cause::SplitPools, Vec::from_iter(pools).join(", "), 0));
    }
    match &seen.failed {
        Some(failed) if failed.reason == "DeadlineExceeded" => {
            faults.push(Fault { at: failed.at, ..waiting::out_of_time(seen, expected) });
        }
        Some(failed) => faults.push(Fault::new(Cause::ControllerGaveUp, failed.text(), failed.at + 1)),
        None => {}
    }
    faults.extend(seen.deleted_at.map(|at| Fault::new(Cause::RunDeleted, "the workload was deleted", at)));
    faults
}
