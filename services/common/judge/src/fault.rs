//! Faults, and how those of a whole run become one verdict.

use preflight_core::{
    expectation::Expectation,
    verdict::{Blame, Finding, Level, Outcome, Verdict},
};

use crate::{
    Cause,
    cause::Standing,
    excerpt,
    log::Hit,
    observations::{Millis, Pod},
    shrinking,
};

/// How many bad hosts are named one by one. Other faults of one kind are told once.
const NAMED_HOSTS: usize = 8;

/// One reason why a run is no pass.
#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub cause: Cause,
    pub detail: String,
    pub pod: String,
    pub node: String,
    pub excerpt: String,
    /// When it was first seen.
    pub at: Millis,
    /// When its container ended, by the node's clock.
    pub finished_at: Option<Millis>,
    /// The log that would explain it is still being read.
    pub unread: bool,
}

impl Fault {
    pub(crate) fn new(cause: Cause, detail: impl Into<String>, at: Millis) -> Self {
        let (pod, node, excerpt) = Default::default();
        Self { cause, detail: detail.into(), pod, node, excerpt, at, finished_at: None, unread: false }
    }

    pub(crate) fn of_hit(hit: &Hit) -> Self {
        Self::new(hit.cause, &hit.line.text, hit.line.at).showing(&hit.excerpt)
    }

    pub(crate) fn on(self, name: &str, pod: &Pod) -> Self {
        Self { pod: name.to_owned(), node: pod.node.clone(), ..self }
    }

    pub(crate) fn showing(self, excerpt: impl Into<String>) -> Self {
        Self { excerpt: excerpt.into(), ..self }
    }

    pub(crate) fn finding(&self) -> Finding {
        Finding {
            pod: self.pod.clone(),
            node: self.node.clone(),
            log_excerpt: excerpt::lines(&self.excerpt),
            ..self.cause.finding(&self.detail)
        }
    }
}

/// Puts the first cause first. A deletion that was seen together with a failure is the controller's answer to it.
pub(crate) fn rank(faults: &mut [Fault]) {
    faults.sort_by_key(|fault| {
        let finished_at = fault.finished_at.unwrap_or(Millis::MAX);
        (fault.cause.standing(), fault.at, fault.cause == Cause::RunDeleted, finished_at, fault.cause)
    });
}

/// The verdict that ranked faults give.
pub(crate) fn verdict(faults: &[Fault], expected: &Expectation) -> Verdict {
    let mut outcome = Outcome::Inconclusive(None);
    let mut findings: Vec<Finding> = Vec::new();
    for (i, fault) in faults.iter().enumerate() {
        let told = findings.iter().filter(|finding| finding.code == fault.cause.code()).count();
        let singly = fault.cause.standing() == Standing::Hardware;
        let teardown = matches!(fault.cause, Cause::RunDeleted | Cause::Terminated);
        if told >= if singly { NAMED_HOSTS } else { 1 } || i > 0 && teardown {
            continue;
        }
        let mut finding = fault.finding();
        let alike = faults.iter().filter(|other| other.cause == fault.cause && other.pod != fault.pod).count();
        if alike > 0 && told == 0 {
            finding.message += &format!(" (and {alike} more like it)");
        }
        let shrinking = shrinking::explains(fault, &expected.removals);
        if let Some(lack) = &shrinking {
            finding.remedy = format!("The job may be fine: {lack}. Allow for that in a recipe, or test at full size.");
        }
        if i == 0 {
            outcome = shrinking.map_or(fault.cause.outcome(), |_| Outcome::Fail(Blame::Derivation));
        }
        findings.push(finding);
    }
    // Saved observations may have been edited, and no edit may let a fault grant a pass.
    let outcome = if outcome == Outcome::Pass { Outcome::Inconclusive(None) } else { outcome };
    Verdict::decided_by(outcome, Level::Hardware, findings)
}
