//! What is kept of a log, however long it was.

use std::{collections::VecDeque, sync::LazyLock};

use preflight_core::mask::mask;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use crate::{Cause, cause::Standing, observations::Millis, signatures::pattern};

/// How many lines before a crash, or before the end of the log, may explain it. Indented lines are not counted.
pub(crate) const NEAR: u64 = 12;
/// The same for a line that its writer marked as no more than a warning.
const NEAR_FOR_HINTS: u64 = 3;
/// How many lines may follow the last word of a wait, if the process is to count as still waiting.
const NEAR_FOR_HANGS: u64 = 40;

/// Python's exceptions for a mistake in the program itself.
static MISTAKE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\b(?:Type|Key|Attribute|Name|UnboundLocal|Index|ZeroDivision|Syntax|NotImplemented)Error: ")
});

/// What is kept of a log.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Log {
    /// How far it was read.
    pub reach: Reach,
    /// The JSON of each evidence line with this run's nonce.
    pub evidence: Vec<Sighting>,
    /// Evidence lines that could not be read, or that have another nonce.
    pub stray_evidence: u32,
    /// Steps that finished with a finite loss.
    pub steps: u32,
    /// The time that the last of them took.
    pub step_seconds: Option<f64>,
    /// Lines that matched a signature, at most one for each cause and force.
    pub hits: Vec<Hit>,
    /// The last lines, each capped.
    pub tail: VecDeque<String>,
    /// Lines so far, less the indented ones. A traceback, however deep, thus spans two.
    pub position: u64,
}

/// How far a log was read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    /// There may be more.
    #[default]
    Partial,
    /// From its start to its end. A server's ends where the trainers did.
    Whole,
    /// Some of it will never be read, for this reason.
    Lost(String),
}

/// A line, and when it was read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    /// The line.
    pub text: String,
    /// When it was read.
    pub at: Millis,
}

/// What a matching line proves. The strongest comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Force {
    /// The run has failed, whatever the process does next.
    Fatal,
    /// An error that may have been handled. It bars a pass unless training goes on after it.
    Suspect,
    /// Nothing alone, but it names the cause of a crash close by.
    Explains,
    /// A match in a warning. It names the cause only of a failure that nothing else explains.
    Hint,
    /// The process is stuck, if the run then times out.
    Hang,
    /// Worth a warning on a pass.
    Warns,
}

/// A line that matched a signature.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hit {
    /// What it points to.
    pub cause: Cause,
    /// What it proves.
    pub force: Force,
    /// The line itself. For a traceback, the exception.
    pub line: Sighting,
    /// The lines that lead up to it, and it.
    pub excerpt: String,
    /// Its place in the log, as [`Log::position`] counts.
    pub position: u64,
}

impl Log {
    pub(crate) fn first(&self, force: Force) -> Option<&Hit> {
        self.hits.iter().find(|hit| hit.force == force)
    }

    /// The line that shows the process stuck, unless it has had much to say since.
    pub(crate) fn hang(&self) -> Option<&Hit> {
        self.first(Force::Hang).filter(|hit| hit.position + NEAR_FOR_HANGS >= self.position)
    }

    /// The line that best names why the process failed, given that it did.
    pub(crate) fn cause(&self) -> Option<&Hit> {
        let fatal = self.first(Force::Fatal);
        let near = |hit: &Hit, lines| hit.position + lines >= fatal.map_or(self.position, |fatal| fatal.position);
        // A process that has crashed by itself often goes on to report that it lost its peers.
        let aftermath = |hit: &Hit| {
            hit.cause.standing() >= Standing::Symptom
                && fatal
                    .is_some_and(|fatal| fatal.cause.standing() < Standing::Symptom && fatal.position < hit.position)
        };
        // A mistake needs no explanation, and a stray complaint before it would only shift the blame.
        let mistake = fatal.filter(|fatal| MISTAKE.is_match(fatal.line.text.as_bytes()));
        let stray = |hit: &Hit| hit.force == Force::Explains && mistake.is_some_and(|it| hit.position < it.position);
        let best = |forces: &[Force], lines| {
            let close = self.hits.iter().filter(|hit| forces.contains(&hit.force) && near(hit, lines));
            close.filter(|hit| !aftermath(hit) && !stray(hit)).min_by_key(|hit| (hit.cause, hit.force))
        };
        best(&[Force::Fatal, Force::Suspect, Force::Explains], NEAR)
            .or_else(|| self.first(Force::Suspect))
            .or_else(|| best(&[Force::Hint], NEAR_FOR_HINTS))
    }

    /// The last lines, at most so many.
    pub(crate) fn last_lines(&self, count: usize) -> String {
        let lines: Vec<_> = self.tail.iter().skip(self.tail.len().saturating_sub(count)).map(String::as_str).collect();
        lines.join("\n")
    }

    pub(crate) fn ending(&self) -> String {
        self.last_lines(self.tail.len())
    }

    pub(crate) fn mask(&mut self) {
        // Whole, since a key may span lines.
        self.tail = mask(&self.ending()).lines().map(str::to_owned).collect();
        for text in self.hits.iter_mut().flat_map(|hit| [&mut hit.line.text, &mut hit.excerpt]) {
            *text = mask(text).into_owned();
        }
        self.evidence.iter_mut().for_each(|line| crate::evidence::mask_error(&mut line.text));
    }
}
