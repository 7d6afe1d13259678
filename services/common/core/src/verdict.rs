//! The vocabulary of verdicts.

use serde::{Deserialize, Serialize};

/// The code of the finding that no recipe says how to shrink a job.
pub const NEEDS_RECIPE: &str = "NEEDS_RECIPE";

/// How far a preflight is verified. Each level includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// The invariants hold against the source.
    Static,
    /// The API server accepts the objects in a dry run.
    Admitted,
    /// One slice ran, and every host gave proof.
    Hardware,
}

/// Who must act.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Blame {
    /// The job's owner.
    Workload,
    /// The cluster's operator.
    Cluster,
    /// Chips were short, or were taken away.
    Capacity,
    /// The preflight is at fault, and the job may be fine.
    Derivation,
}

/// The answer. "Could not tell" cannot be mistaken for either of the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Every check of the level held.
    Pass,
    /// A check failed.
    Fail(Blame),
    /// Nothing was learned about the job. The cause may be unknown.
    Inconclusive(Option<Blame>),
}

/// One thing that a check found. Fields that do not apply are empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    /// A stable name, which has an entry in `docs/findings.md`.
    pub code: String,
    /// What was found.
    pub message: String,
    /// The pod concerned.
    pub pod: String,
    /// The node concerned.
    pub node: String,
    /// The deciding lines, capped and masked.
    pub log_excerpt: String,
    /// What to do next.
    pub remedy: String,
}

impl Finding {
    /// A finding that concerns no particular pod.
    pub fn new(code: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into(), remedy: remedy.into(), ..Self::default() }
    }
}

/// What the checks of one level showed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// The answer, and who must act.
    pub outcome: Outcome,
    /// Where it was decided.
    pub level: Level,
    /// One sentence for a person.
    pub summary: String,
    /// Most decisive first. On a pass these are warnings.
    pub findings: Vec<Finding>,
    /// What a pass does not show.
    pub not_covered: Vec<String>,
}

impl Verdict {
    /// A verdict that its first finding decides, and so sums up.
    pub fn decided_by(outcome: Outcome, level: Level, findings: Vec<Finding>) -> Self {
        let summary = findings.first().map_or_default(|finding| finding.message.clone());
        Self { outcome, level, summary, findings, not_covered: Vec::new() }
    }
}
