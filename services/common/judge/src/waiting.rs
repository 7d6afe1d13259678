//! Wait, or never: why a run has not started or ended, and whether that can still change.

use std::sync::LazyLock;

use preflight_core::expectation::{Expectation, Role};
use regex::bytes::Regex;

use crate::{
    Cause, Observations, Phase, Timeline,
    fault::Fault,
    observations::{Millis, Pod},
    pods::{Member, members, trainers_ended_at},
    signatures::{NOTICES, NoticeRule, pattern},
    timeline,
};

/// How long servers may hold their chips, once the trainers have ended, for a log that is still being read. An API
/// server can restart in this time.
const LOG_PATIENCE: Millis = 120_000;

static CHIP_QUOTA: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"limited: \S*(?:google\.com/tpu|nvidia\.com/gpu)=(\d+)\b"));

/// Something in the run's way.
pub(crate) struct Obstacle {
    pub fault: Fault,
    /// When it ends the run. With none, it may yet clear by itself.
    pub final_at: Option<Millis>,
}

/// The phase that the run is in, and when that phase's time is up.
pub(crate) fn phase(seen: &Observations, expected: &Expectation) -> (Phase, Millis) {
    let Timeline { bound_at, started_at, .. } = timeline(seen, expected);
    match (started_at, bound_at) {
        (Some(started_at), _) => {
            let serves_on_chips = |member: Member<'_>| member.role.chips > 0 && member.trainers().next().is_none();
            let idle_at = trainers_ended_at(seen, expected).filter(|_| members(seen, expected).any(serves_on_chips));
            let read_by = idle_at.map_or(Millis::MAX, |at| at.saturating_add(LOG_PATIENCE));
            (Phase::Running, started_at.saturating_add(seen.limits.run).min(read_by))
        }
        (None, Some(bound_at)) => (Phase::Starting, bound_at.saturating_add(seen.limits.start)),
        (None, None) => (Phase::Queued, seen.queued_at.saturating_add(seen.limits.queue)),
    }
}

/// How many of the pods have not appeared.
pub(crate) fn missing(seen: &Observations, expected: &Expectation) -> usize {
    expected.roles.iter().map(|role| role.pods as usize).sum::<usize>().saturating_sub(members(seen, expected).count())
}

/// What a refusal for quota means. A quota below one slice never clears.
pub(crate) fn quota(message: &str, expected: &Expectation) -> Cause {
    let chips = expected.chips();
    let limit = CHIP_QUOTA.captures(message.as_bytes()).and_then(|found| str::from_utf8(&found[1]).ok()?.parse().ok());
    if limit.is_some_and(|limit: u64| limit < chips.into()) { Cause::QuotaTooSmall } else { Cause::QuotaInUse }
}

/// What stands in the way of the pods that have not started, the most telling first.
pub(crate) fn obstacles(seen: &Observations, expected: &Expectation) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    // Events on the workload or its queue matter until the pods exist, or while a gate holds them.
    if missing(seen, expected) > 0 || seen.pods.values().all(|pod| pod.node.is_empty()) {
        let others = seen.notices.keys().filter(|object| !seen.pods.contains_key(*object));
        obstacles.extend(others.filter_map(|object| noticed(object, None, seen, expected)));
    }
    for role in &expected.roles {
        let unstarted = members(seen, expected).filter(|m| m.role.name == role.name && m.started_at().is_none());
        let (mut unbound, mut said) = (None, Vec::new());
        for Member { name, pod, .. } in unstarted {
            let obstacle = noticed(name, Some(pod), seen, expected);
            let obstacle = obstacle.map(|found| Obstacle { fault: found.fault.on(name, pod), ..found });
            if pod.node.is_empty() {
                said.extend(obstacle);
                unbound = unbound.or(pod.unschedulable.as_ref().map(|why| (name, pod, why)));
            } else {
                obstacles.extend(obstacle);
            }
        }
        // Any word of nodes to come outweighs the autoscaler's "no", which it says of every other pool.
        let autoscaler = said.into_iter().min_by_key(|obstacle| obstacle.fault.cause);
        obstacles.extend(match (autoscaler, unbound) {
            (Some(word), _) if word.fault.cause != Cause::NeverSchedules => Some(word),
            (refusal, Some((name, pod, why))) => short_supply(role, refusal, why, seen).map(|mut obstacle| {
                obstacle.fault.pod = name.to_owned();
                obstacle.fault.excerpt = pod.unschedulable.clone().unwrap_or_default();
                obstacle
            }),
            (_, None) => None,
        });
    }
    obstacles.sort_by_key(|obstacle| (obstacle.final_at.unwrap_or(Millis::MAX), obstacle.fault.cause));
    obstacles
}

/// The most telling of an object's events and waiting containers that still stands.
fn noticed(object: &str, pod: Option<&Pod>, seen: &Observations, expected: &Expectation) -> Option<Obstacle> {
    let containers = || pod.into_iter().flat_map(|pod| pod.containers.values());
    let progress_at = containers().filter_map(|container| container.started_at).max();
    let notices = seen.notices.get(object);
    let events = notices.into_iter().flatten().filter(|(_, notice)| Some(notice.last_at) >= progress_at);
    let events = events.flat_map(|(reason, notice)| {
        // A queue's or a controller's earlier complaint is superseded. The kubelet's are parts of one story.
        let kept = if pod.is_some() { notice.messages.len() } else { 1 };
        notice
            .messages
            .iter()
            .rev()
            .take(kept)
            .map(move |text| (format!("{reason}: {text}"), notice.first_at, notice.last_at))
    });
    let waits = containers().filter_map(|container| container.waiting.as_ref()).map(|w| (w.text(), w.at, seen.now));

    let cleared = |rule: &NoticeRule, last_at| {
        rule.cleared_by.iter().filter_map(|reason| notices?.get(reason)).any(|later| later.last_at >= last_at)
    };
    let bound = pod.is_some_and(|pod| !pod.node.is_empty());
    let standing = events.chain(waits).filter_map(|(text, first_at, last_at)| {
        let (rank, rule) = NOTICES.matching(&text).next()?;
        let cause = rule.cause.filter(|cause| !(cleared(rule, last_at) || bound && *cause <= Cause::NeverSchedules))?;
        Some((rank, cause, rule.after, text, first_at))
    });
    let (_, cause, after, text, first_at) = standing.min_by_key(|(rank, ..)| *rank)?;
    let (cause, after) = match cause {
        Cause::QuotaInUse if quota(&text, expected) == Cause::QuotaTooSmall => (Cause::QuotaTooSmall, Some(0)),
        cause => (cause, after),
    };
    let final_at = after.map(|seconds| first_at + seconds * 1000);
    Some(Obstacle { fault: Fault::new(cause, &text, first_at).showing(text), final_at })
}

/// Judges unschedulable pods by the nodes that exist, since the scheduler's message lists every unrelated one.
fn short_supply(role: &Role, refusal: Option<Obstacle>, why: &str, seen: &Observations) -> Option<Obstacle> {
    let supply = seen.supply.get(&role.name).filter(|supply| supply.room < role.pods)?;
    // "Never" must hold for several of the autoscaler's loops: 30 s by default, and longer where pools come slowly.
    let never_at = supply.since.saturating_add(seen.limits.no_node / 3 * 2);
    let obstacle = |cause, detail: String, final_at| Obstacle {
        fault: Fault::new(cause, detail, supply.since),
        final_at: Some(final_at),
    };
    let tally = format!("{} nodes match, with room for {} of {} pods", supply.matching, supply.room, role.pods);
    Some(match (supply.short_of_chips.first(), refusal) {
        (Some(node), _) => {
            let mut short = obstacle(Cause::MissingChip, supply.short_of_chips.join(", "), never_at);
            short.fault.node.clone_from(node);
            short
        }
        (None, Some(refusal)) if supply.room == 0 => obstacle(Cause::NeverSchedules, refusal.fault.detail, never_at),
        (None, None) if supply.room == 0 && supply.matching > 0 => {
            obstacle(Cause::NeverSchedules, why.to_owned(), never_at)
        }
        _ => obstacle(Cause::NoMatchingNode, tally, supply.since.saturating_add(seen.limits.no_node)),
    })
}

/// What the run is doing, in words.
pub(crate) fn activity(seen: &Observations, expected: &Expectation) -> String {
    let pods: u32 = expected.roles.iter().map(|role| role.pods).sum();
    let started = members(seen, expected).filter(|member| member.started_at().is_some()).count();
    let trainers = || members(seen, expected).flat_map(Member::trainers);
    let ended = trainers().flatten().filter(|trainer| trainer.exit.is_some()).count();
    let unschedulable = seen.pods.values().find_map(|pod| pod.unschedulable.as_deref());
    match (phase(seen, expected).0, unschedulable) {
        (Phase::Running, _) => format!("{ended} of {} trainers have ended", trainers().count()),
        (Phase::Starting, None) => format!("{started} of {pods} pods have started"),
        (Phase::Starting, Some(why)) => format!("{started} of {pods} pods have started; {why}"),
        (Phase::Queued, Some(why)) => why.to_owned(),
        (Phase::Queued, None) if seen.pods.is_empty() => "no pod has been created".to_owned(),
        (Phase::Queued, None) => "no pod has been given a node".to_owned(),
    }
}

/// The fault of a run whose current phase has had its time.
pub(crate) fn out_of_time(seen: &Observations, expected: &Expectation) -> Fault {
    let (phase, _) = phase(seen, expected);
    let fault = |cause| Fault::new(cause, activity(seen, expected), seen.now);
    if phase == Phase::Running {
        let running = members(seen, expected).flat_map(|member| member.trainers().flatten().map(move |t| (member, t)));
        let running: Vec<_> = running.filter(|(_, trainer)| trainer.exit.is_none()).collect();
        let logs = members(seen, expected).flat_map(|m| m.pod.containers.values().map(move |c| (m, &c.log)));
        let stuck = logs.filter_map(|(member, log)| Some((member, log.hang()?)));
        if let Some((member, hit)) = stuck.min_by_key(|(_, hit)| hit.line.at) {
            return Fault::of_hit(hit).on(member.name, member.pod);
        }
        // The host that has said least is the likeliest to be the one that the others wait for.
        return match running.iter().min_by_key(|(_, trainer)| trainer.log.position) {
            Some((member, trainer)) => {
                fault(Cause::RunTimeout).on(member.name, member.pod).showing(trainer.log.ending())
            }
            None => fault(Cause::LogUnreadable),
        };
    }
    if let Some(Obstacle { fault: found, final_at }) = obstacles(seen, expected).into_iter().next() {
        // One that was cut short had not yet shown that it would last.
        let unsure = final_at.is_some() && found.cause <= Cause::NeverSchedules && found.cause >= Cause::CloudQuota;
        return if unsure { Fault { cause: Cause::QueueTimeout, ..found } } else { found };
    }
    let unstarted = members(seen, expected).filter(|member| member.started_at().is_none());
    let laggard = unstarted.min_by_key(|member| member.pod.bound_at.is_some());
    let gang = expected.roles.iter().filter(|role| !role.starts_late).map(|role| role.pods as usize).sum();
    let bound = members(seen, expected).filter(|m| !m.role.starts_late && m.pod.bound_at.is_some()).count();
    let fault = fault(match phase {
        Phase::Queued => Cause::QueueTimeout,
        _ if bound < gang => Cause::PartialGang,
        _ => Cause::StartTimeout,
    });
    laggard.into_iter().fold(fault, |fault, member| fault.on(member.name, member.pod))
}
