//! What each pod of a run came to, and what the run cost.

use preflight_core::expectation::{Duty, Expectation};

use crate::{
    Observations,
    log::Force,
    observations::Millis,
    pods::{Member, latest, members},
    proof,
};

/// One pod of a run.
#[derive(Debug, Clone, PartialEq)]
pub struct Host {
    /// The pod's name.
    pub pod: String,
    /// Empty if it was never bound.
    pub node: String,
    /// The chips that it asks for.
    pub chips: u32,
    /// The last state seen.
    pub state: HostState,
    /// The first non-zero exit code of its containers, or zero once its trainers have ended well.
    pub exit_code: Option<i32>,
    /// Devices that its evidence accounts for.
    pub devices: u32,
    /// The time of its last step.
    pub step_seconds: Option<f64>,
    /// When it got its node.
    pub bound_at: Option<Millis>,
    /// When its last container started.
    pub started_at: Option<Millis>,
    /// When it ended.
    pub ended_at: Option<Millis>,
}

/// The state of one pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostState {
    /// Not bound to a node.
    Pending,
    /// Bound, and not yet running.
    Starting,
    /// Running.
    Running,
    /// Ended well.
    Succeeded,
    /// Ended badly, or logged a crash.
    Failed,
    /// Removed before it ended.
    Stopped,
}

/// The pods of a run, in the order of their indices.
pub fn hosts(seen: &Observations, expected: &Expectation) -> Vec<Host> {
    let mut hosts: Vec<_> = members(seen, expected).map(host).collect();
    // Names differ only in their numbers, and in a suffix of fixed length.
    hosts.sort_by_key(|host| host.pod.len());
    hosts
}

fn host(member: Member<'_>) -> Host {
    let Member { name, pod, role } = member;
    let workers = || member.containers().filter(|(_, duty, _)| *duty != Duty::Serve).map(|(.., seen)| seen);
    let codes = || workers().map(|container| Some(container?.exit.as_ref()?.code));
    let done = member.trainers().next().is_some() && codes().all(|code| code == Some(0));
    let bad_code = codes().flatten().find(|code| *code != 0);
    let crashed = workers().flatten().any(|container| container.log.first(Force::Fatal).is_some());
    let state = match () {
        () if done && !crashed => HostState::Succeeded,
        () if pod.deleted_at.is_some()
            && pod.failed.as_ref().is_none_or(|failed| Some(failed.at) >= pod.deleted_at) =>
        {
            HostState::Stopped
        }
        () if crashed || bad_code.is_some() || pod.failed.is_some() => HostState::Failed,
        () if member.started_at().is_some() => HostState::Running,
        () if pod.bound_at.is_some() => HostState::Starting,
        () => HostState::Pending,
    };
    Host {
        pod: name.to_owned(),
        node: pod.node.clone(),
        chips: role.chips,
        state,
        exit_code: bad_code.or(done.then_some(0)),
        devices: proof::evidence(member).fold(0, |sum, line| sum.saturating_add(line.local_devices)),
        step_seconds: last_step(member),
        bound_at: pod.bound_at,
        started_at: member.started_at(),
        ended_at: latest(workers().map(|container| Some(container?.exit.as_ref()?.remark.at))).or(pod.released_at),
    }
}

pub(crate) fn last_step(member: Member<'_>) -> Option<f64> {
    member.trainers().flatten().filter_map(|trainer| trainer.log.step_seconds).reduce(f64::max)
}

/// The lower median.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len().checked_sub(1)? / 2).copied()
}

/// The median over hosts of the last step's time.
pub fn step_seconds(seen: &Observations, expected: &Expectation) -> Option<f64> {
    median(members(seen, expected).filter_map(last_step))
}

/// Chips held, times the seconds from binding to release.
pub fn chip_seconds(seen: &Observations, expected: &Expectation) -> f64 {
    let held = members(seen, expected).filter_map(|Member { pod, role, .. }| {
        Some(u64::from(role.chips) * pod.released_at.unwrap_or(seen.now).saturating_sub(pod.bound_at?))
    });
    held.sum::<u64>() as f64 / 1000.0
}
