//! The ways in which a derivation ends without a preflight.

use crate::{
    command::Sighting,
    recipe::skeleton,
    verdict::{Blame, Finding, Level, NEEDS_RECIPE, Outcome, Verdict},
};

/// Why input is not accepted. The message names the place, the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// For a person.
    pub message: String,
    /// The source leaves out TPU labels. It may be accepted with [`Choices::pools`](crate::settings::Choices) filled in.
    pub wants_pools: bool,
}

impl Refusal {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), wants_pools: false }
    }

    pub(crate) fn at(place: &str, cause: impl std::fmt::Display) -> Self {
        Self::new(format!("{place}: {cause}"))
    }
}

/// Why the rules stopped.
#[derive(Debug, Clone)]
pub(crate) enum Stop {
    /// The input is not a training job that could be tested.
    Refused(Refusal),
    /// The rules cannot be sure how to shrink it.
    Declined { finding: Box<Finding>, sighting: Option<Box<Sighting>> },
    /// It would fail in production, in a way that shrinking would hide.
    Broken(Box<Finding>),
}

impl Stop {
    pub fn declined(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Declined { finding: Box::new(Finding::new(NEEDS_RECIPE, shown(message), remedy)), sighting: None }
    }

    /// The decline for a program that no recipe knows.
    pub fn unknown(message: impl Into<String>, remedy: &str, sighting: Sighting) -> Self {
        let finding = Box::new(Finding::new(NEEDS_RECIPE, shown(message), remedy));
        Self::Declined { finding, sighting: Some(Box::new(sighting)) }
    }

    pub fn broken(code: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Broken(Box::new(Finding::new(code, shown(message), remedy)))
    }

    /// The verdict and any recipe skeleton, unless the input is refused.
    pub fn verdict(self) -> Result<(Verdict, Option<String>), Refusal> {
        let (outcome, finding, skeleton) = match self {
            Self::Refused(refusal) => return Err(refusal),
            Self::Declined { finding, sighting } => {
                (Outcome::Inconclusive(Some(Blame::Derivation)), finding, sighting.as_deref().map(skeleton::write))
            }
            Self::Broken(finding) => (Outcome::Fail(Blame::Workload), finding, None),
        };
        Ok((Verdict::decided_by(outcome, Level::Static, vec![*finding]), skeleton))
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Text from a trace, as a person should see it.
pub(crate) fn shown(text: impl Into<String>) -> String {
    preflight_shell::shown(&text.into())
}
