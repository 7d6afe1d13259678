//! Faults that show in one container's exit, log and evidence.

use preflight_core::expectation::{Duty, Expectation};

use crate::{
    Cause, Observations,
    cause::Standing,
    evidence::{Evidence, MARKER},
    fault::Fault,
    log::{Force, Log, Reach},
    observations::{Container, Exit, Millis},
    pods::Member,
    signatures::{LOGS, STATUSES},
};

const SIGINT: i32 = 130;
const SIGKILL: i32 = 137;
const SIGTERM: i32 = 143;
/// The guard's exit code: the script ended well, though the launcher did not.
const GUARD: i32 = 87;

impl Cause {
    /// What a bad exit status means, if nothing else explains it.
    pub(crate) fn of_status(status: i32) -> Self {
        match status {
            SIGTERM => Self::Terminated,
            126 | 127 => Self::CommandFailed,
            GUARD => Self::NoEvidence,
            _ => Self::NonZeroExit,
        }
    }
}

/// The faults of a pod's containers. `done_at` is when the trainers that its servers serve had ended.
pub(crate) fn faults(
    member: Member<'_>,
    done_at: Option<Millis>,
    seen: &Observations,
    expected: &Expectation,
) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (name, duty, container) in member.containers() {
        let Some(container) = container else { continue };
        let exit = container.exit.as_ref();
        let stopped = |exit: &Exit| duty == Duty::Serve && was_stopped(exit, member.pod.deleted_at, done_at);
        let bad_exit = exit.filter(|exit| (exit.code != 0 || exit.remark.reason == "OOMKilled") && !stopped(exit));

        // Servers complain when their trainers leave, and trainers that lose a server say so themselves.
        let crash = crash(name, &container.log, bad_exit, expected)
            .filter(|crash| duty != Duty::Serve || bad_exit.is_some() || crash.cause.standing() != Standing::Echo);
        let mut found = flawed_evidence(&container.log, seen, expected);
        // The launcher ends badly once it has reported a failed check, which is no second fault.
        let final_word = found.iter().any(|fault| matches!(fault.cause, Cause::BadConfig | Cause::HarnessFailed));
        found.extend(crash.filter(|crash| found.is_empty() || crash.cause < Cause::Crash && !final_word));
        if found.is_empty() {
            found.extend(unproven(name, duty, container, expected));
        }
        for mut fault in found {
            fault.at = exit.map_or(fault.at, |exit| exit.remark.at.min(fault.at));
            fault.finished_at = exit.and_then(|exit| exit.finished_at);
            fault.unread = exit.is_some() && container.log.reach == Reach::Partial;
            faults.push(fault);
        }
    }
    faults
}

/// Whether a server ended only because its work was over.
fn was_stopped(exit: &Exit, deleted_at: Option<Millis>, done_at: Option<Millis>) -> bool {
    let at = exit.remark.at;
    let signalled = matches!(exit.code, SIGINT | SIGKILL | SIGTERM) && exit.remark.reason != "OOMKilled";
    done_at.is_some_and(|done_at| done_at < at || done_at == at && (signalled || deleted_at.is_some()))
}

fn crash(name: &str, log: &Log, bad_exit: Option<&Exit>, expected: &Expectation) -> Option<Fault> {
    let logged = log.cause().map(Fault::of_hit);
    let Some(exit) = bad_exit else {
        return logged.filter(|_| log.first(Force::Fatal).is_some());
    };
    let remark = &exit.remark;
    let from_status = |cause, detail: String| Fault::new(cause, detail, remark.at).showing(log.ending());
    if let Some(cause) = STATUSES.first(&remark.text()) {
        return Some(from_status(*cause, format!("container {name}: {}", remark.text())));
    }
    let from_message = || {
        let cause = LOGS.on(expected.platform, &remark.message).filter(|rule| rule.force <= Some(Force::Explains))?;
        Some(from_status(cause.cause?, remark.message.clone()))
    };
    logged.or_else(from_message).or_else(|| {
        let cause = Cause::of_status(exit.code);
        let last = if remark.message.is_empty() { log.last_lines(1) } else { remark.message.clone() };
        let after = if last.is_empty() { last } else { format!(", after: {last}") };
        Some(from_status(cause, format!("{name} exited with {}{after}", exit.code)))
    })
}

fn flawed_evidence(log: &Log, seen: &Observations, expected: &Expectation) -> Vec<Fault> {
    let flawed = log.evidence.iter().filter_map(|line| {
        let fault = |(cause, detail)| Fault::new(cause, detail, line.at).showing(format!("{MARKER}{}", line.text));
        let evidence = match Evidence::parse(&line.text) {
            Ok(evidence) => evidence,
            Err(error) => return Some(fault((Cause::BadEvidence, error.to_string()))),
        };
        let fault = fault(evidence.flaw(expected, &seen.nonce, seen.salt)?);
        Some(match evidence.hostname.and_then(|host| seen.pods.get_key_value(&host)) {
            Some((name, pod)) => fault.on(name, pod),
            None => fault,
        })
    });
    flawed.collect()
}

/// What a container that shows no crash still owes, once no more can come of it.
fn unproven(name: &str, duty: Duty, container: &Container, expected: &Expectation) -> Option<Fault> {
    let log = &container.log;
    let at = container.exit.as_ref().map(|exit| exit.remark.at).or(container.started_at).unwrap_or_default();
    let fault = |cause, detail: String| Some(Fault::new(cause, detail, at).showing(log.ending()));
    let processes = match (&log.reach, duty) {
        (Reach::Lost(why), _) => return fault(Cause::LogUnreadable, format!("container {name}: {why}")),
        (Reach::Whole, Duty::Train { processes }) if container.exit.is_some() => processes as usize,
        _ => return None,
    };

    let step = expected.step.as_ref();
    // Where only one rank logs its steps, the others have no way to show that training went on.
    let silent_rank = step.is_some_and(|step| !step.every_host) && log.steps == 0 && log.evidence.len() == processes;
    let step_due = step.filter(|step| step.every_host && log.steps < step.steps);
    let lacking = step_due.is_some() || log.evidence.len() < processes;
    let explained = log.cause().filter(|hit| lacking && hit.force != Force::Hint);
    if let Some(hit) = explained.or(log.first(Force::Suspect).filter(|_| !silent_rank)) {
        Some(Fault::of_hit(hit))
    } else if log.evidence.len() < processes {
        let stray = if log.stray_evidence > 0 { "; others are unreadable or have another run's nonce" } else { "" };
        fault(
            Cause::NoEvidence,
            format!("{name} exited 0 with {} of {processes} evidence lines{stray}", log.evidence.len()),
        )
    } else if log.evidence.len() > processes {
        fault(Cause::BadEvidence, format!("{name} logged more than its {processes} evidence lines"))
    } else {
        fault(Cause::NoStep, format!("{name} logged {} of {} finished steps", log.steps, step_due?.steps))
    }
}
