//! The judge itself.

use preflight_core::{
    expectation::Expectation,
    verdict::{Level, Outcome, Verdict},
};
use serde::{Deserialize, Serialize};

use crate::{
    Cause, Observations,
    cause::Standing,
    fault::{self, Fault},
    observations::Millis,
    pods, proof,
    signatures::NOTICES,
    waiting, warnings,
};

/// A crash spans lines, and the status that outranks it takes a moment. This much of the time allowed goes to those.
const SETTLE: Millis = 600;
/// The same for a fault that is likely to be the effect of one not yet seen.
const SETTLE_FOR_A_CAUSE: Millis = 1400;
/// The same for the log of a container that has ended. Its controller is by then stopping the rest of the gang.
const SETTLE_FOR_A_LOG: Millis = 10_000;

/// How far a run has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// No pod with chips has a node.
    Queued,
    /// Some have, and not every pod has started.
    Starting,
    /// Every pod has started.
    Running,
}

/// The judge's answer.
#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    /// Nothing is decided yet.
    Wait {
        /// How far the run has come.
        phase: Phase,
        /// What it is waiting for.
        because: String,
    },
    /// The run is over, and its chips can go.
    Done(Verdict),
}

/// All that the judge needs, as it is saved after a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// The version of this format.
    pub format: u32,
    /// The preflight's fingerprint.
    pub fingerprint: String,
    /// What the run had to show.
    pub expectation: Expectation,
    /// What it showed, masked.
    pub observations: Observations,
    /// The verdict in place of a pass, where a review was due and has not accepted the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Verdict>,
}

impl Saved {
    /// The format that this version reads and writes.
    pub const FORMAT: u32 = 1;

    /// The verdict on the run. One that was still undecided had been cancelled.
    pub fn verdict(&self) -> Verdict {
        match judge(&self.observations, &self.expectation) {
            Decision::Done(pass) if pass.outcome == Outcome::Pass => self.withheld.clone().unwrap_or(pass),
            Decision::Done(verdict) => verdict,
            Decision::Wait { because, .. } => Cause::Cancelled.verdict(Level::Hardware, &because),
        }
    }
}

/// Decides a run, or says why it cannot yet.
pub fn judge(seen: &Observations, expected: &Expectation) -> Decision {
    let (phase, time_up_at) = waiting::phase(seen, expected);
    let complete = proof::is_complete(seen, expected);
    let mut faults = pods::faults(seen, expected);
    if complete && faults.is_empty() {
        match proof::gap(seen, expected) {
            Some(gap) => faults.push(gap),
            None => return Decision::Done(pass(seen, expected)),
        }
    }

    let mut because = None;
    if phase != Phase::Running {
        let obstacles = waiting::obstacles(seen, expected);
        because = obstacles.first().map(|obstacle| obstacle.fault.finding().message);
        let lasting = obstacles.into_iter().filter(|obstacle| obstacle.final_at.is_some_and(|at| at <= seen.now));
        faults.extend(lasting.map(|obstacle| obstacle.fault));
    }
    let time_up = seen.now >= time_up_at;
    if time_up && faults.is_empty() {
        faults.push(waiting::out_of_time(seen, expected));
    }

    fault::rank(&mut faults);
    match faults.first() {
        Some(_) if complete || time_up || has_settled(&faults, seen.now) => {
            Decision::Done(fault::verdict(&faults, expected))
        }
        Some(_) => Decision::Wait { phase, because: "something failed; looking for the first cause".to_owned() },
        None => {
            let because = because.unwrap_or_else(|| crate::excerpt::sentence(&waiting::activity(seen, expected)));
            Decision::Wait { phase, because }
        }
    }
}

fn has_settled(faults: &[Fault], now: Millis) -> bool {
    let standing = faults[0].cause.standing();
    let patience = match standing {
        Standing::Altered | Standing::Disruption => 0,
        _ if faults[0].unread => SETTLE_FOR_A_LOG,
        Standing::Hardware | Standing::Own => SETTLE,
        Standing::Symptom | Standing::Echo => SETTLE_FOR_A_CAUSE,
    };
    faults.iter().any(|fault| now >= fault.at.saturating_add(patience))
}

fn pass(seen: &Observations, expected: &Expectation) -> Verdict {
    let hosts = expected.hosts();
    let count = |n: u32, noun: &str| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
    let work = match &expected.step {
        Some(step) => format!("finished {}", count(step.steps, "step")),
        None => "ran to its end".to_owned(),
    };
    let (devices, hosts) = (count(expected.global_devices, "device"), count(hosts, "host"));
    Verdict {
        outcome: Outcome::Pass,
        level: Level::Hardware,
        summary: format!("The trainer {work} on {devices} of {hosts}, and every process gave proof"),
        findings: warnings::warnings(seen, expected),
        not_covered: expected.not_covered.clone(),
    }
}

/// What it means that the API server refused to create an object, with this HTTP status and message.
pub fn judge_refusal(status: u16, message: &str, expected: &Expectation) -> Cause {
    match (NOTICES.first(&format!("FailedCreate: {message}")).and_then(|rule| rule.cause), status) {
        (Some(Cause::QuotaInUse), _) => waiting::quota(message, expected),
        (Some(cause), _) if cause < Cause::CloudQuota => cause,
        (_, 400 | 413 | 422) => Cause::AdmissionDenied,
        (_, 401) => Cause::NotPermitted,
        (_, 403) => Cause::PodRefused,
        (_, 404) => Cause::KindNotInstalled,
        _ => Cause::ClusterUnreachable,
    }
}
