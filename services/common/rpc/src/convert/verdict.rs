//! Verdicts.

use preflight_core::verdict::{Blame, Finding, Level, Outcome, Verdict};
use preflight_proto::v1;

/// A level as the contracts hold it.
pub fn level(level: Level) -> v1::Level {
    match level {
        Level::Static => v1::Level::Static,
        Level::Admitted => v1::Level::Admitted,
        Level::Hardware => v1::Level::Hardware,
    }
}

/// A finding as the contracts hold it.
pub fn finding(finding: &Finding) -> v1::Finding {
    let Finding { code, message, pod, node, log_excerpt, remedy } = finding.clone();
    v1::Finding { code, message, pod, node, log_excerpt, remedy }
}

/// A verdict as the contracts hold it, with no hosts yet.
pub fn verdict(verdict: &Verdict) -> v1::Verdict {
    let (outcome, blame) = match verdict.outcome {
        Outcome::Pass => (v1::Outcome::Pass, None),
        Outcome::Fail(blame) => (v1::Outcome::Fail, Some(blame)),
        Outcome::Inconclusive(blame) => (v1::Outcome::Inconclusive, blame),
    };
    let blame = match blame {
        None => v1::Blame::Unspecified,
        Some(Blame::Workload) => v1::Blame::Workload,
        Some(Blame::Cluster) => v1::Blame::Cluster,
        Some(Blame::Capacity) => v1::Blame::Capacity,
        Some(Blame::Derivation) => v1::Blame::Derivation,
    };
    v1::Verdict {
        outcome: outcome.into(),
        level: level(verdict.level).into(),
        blame: blame.into(),
        summary: verdict.summary.clone(),
        findings: verdict.findings.iter().map(finding).collect(),
        hosts: Vec::new(),
        not_covered: verdict.not_covered.clone(),
        timeline: None,
    }
}
