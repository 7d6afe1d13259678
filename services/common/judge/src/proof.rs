//! The conditions of a pass that only the whole gang can meet. The absence of faults is not among them.

use std::collections::BTreeSet;

use preflight_core::expectation::{Duty, Expectation};

use crate::{
    Cause, Observations,
    evidence::Evidence,
    fault::Fault,
    log::Reach,
    pods::{Member, members},
};

/// Whether every pod that the source calls for has done its duty, and has had its logs read.
pub(crate) fn is_complete(seen: &Observations, expected: &Expectation) -> bool {
    let staffed = |role: &preflight_core::expectation::Role| {
        seen.pods.values().filter(|pod| pod.role == role.name).count() == role.pods as usize
    };
    expected.roles.iter().all(staffed)
        && members(seen, expected).flat_map(Member::containers).all(|(_, duty, container)| {
            container.is_some_and(|container| {
                let ended_well = container.exit.as_ref().is_some_and(|exit| exit.code == 0);
                container.started_at.is_some()
                    && container.log.reach == Reach::Whole
                    && (ended_well || duty == Duty::Serve)
            })
        })
}

/// The readable evidence of a pod's trainers.
pub(crate) fn evidence(member: Member<'_>) -> impl Iterator<Item = Evidence> {
    let lines = member.trainers().flatten().flat_map(|trainer| &trainer.log.evidence);
    lines.filter_map(|line| Evidence::parse(&line.text).ok())
}

/// What a complete run, each line of whose evidence is sound, still lacks.
pub(crate) fn gap(seen: &Observations, expected: &Expectation) -> Option<Fault> {
    let fault = |cause, detail: String| Fault::new(cause, detail, seen.now);
    let mut indices = BTreeSet::new();
    let mut kind = None;
    for member in members(seen, expected) {
        for line in evidence(member) {
            let index = line.process_index.unwrap_or_default();
            if !indices.insert(index) {
                return Some(
                    fault(Cause::BadEvidence, format!("process {index} is there twice")).on(member.name, member.pod),
                );
            }
            let first = kind.get_or_insert_with(|| line.device_kind.clone());
            if *first != line.device_kind {
                let detail = format!("found {:?} beside {first:?}", line.device_kind);
                return Some(fault(Cause::WrongDeviceKind, detail).on(member.name, member.pod));
            }
        }
    }
    if indices.is_empty() || !indices.iter().copied().eq(0..expected.processes) {
        return Some(fault(Cause::BadEvidence, format!("{} of {} gave evidence", indices.len(), expected.processes)));
    }
    let due = expected.step.as_ref()?.steps.max(1);
    let trainers =
        members(seen, expected).flat_map(|member| member.trainers().flatten().map(move |t| (member, &t.log)));
    let (member, log) = trainers.min_by_key(|(_, log)| std::cmp::Reverse(log.steps))?;
    let detail = format!("{} of {due} finished steps were logged", log.steps);
    (log.steps < due).then(|| fault(Cause::NoStep, detail).on(member.name, member.pod).showing(log.ending()))
}
