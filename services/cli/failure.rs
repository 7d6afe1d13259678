//! Why a command stops, and the exit code that says so.

use std::{
    fmt::{self, Display},
    process::ExitCode,
};

use preflight_core::{Refusal, mask::mask};
use preflight_proto::v1::{Derivation, Outcome, State};
use preflight_rpc::AddressError;
use tonic::{Code, Status};

use crate::terminal;

pub const FAILED: u8 = 1;
const USAGE: u8 = 2;
/// Also for work that could not be done.
pub const INCONCLUSIVE: u8 = 3;

pub type Result<T = ExitCode> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    /// The user must change the command or its input.
    pub fn usage(message: impl Display) -> Self {
        Self { code: USAGE, message: message.to_string() }
    }

    /// We could not do our work, which says nothing about the input.
    pub fn unable(message: impl Display) -> Self {
        Self { code: INCONCLUSIVE, message: message.to_string() }
    }

    /// Names the input that was refused.
    pub fn concerning(self, input: impl Display) -> Self {
        if self.code == USAGE { Self::usage(format!("{input}: {}", self.message)) } else { self }
    }

    pub fn report(self) -> ExitCode {
        terminal::error(&self.to_string());
        self.code.into()
    }
}

impl Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&mask(&self.message))
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::InvalidArgument | Code::NotFound | Code::AlreadyExists => Self::usage(status.message()),
            Code::Unauthenticated => {
                Self::unable(format!("the server refused the token of --token-file: {}", status.message()))
            }
            code if status.message().is_empty() => Self::unable(format!("the server answered: {code}")),
            _ => Self::unable(status.message()),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::usage(refusal)
    }
}

impl From<AddressError> for Failure {
    fn from(error: AddressError) -> Self {
        Self::usage(error)
    }
}

/// Whether a derivation passed at the level asked.
pub fn passed(derivation: &Derivation) -> bool {
    let passes = |verdict: &preflight_proto::v1::Verdict| {
        verdict.outcome() == Outcome::Pass && verdict.level() >= derivation.level()
    };
    derivation.state() == State::Succeeded && derivation.verdict.as_ref().is_some_and(passes)
}

pub fn exit_code(derivation: &Derivation) -> ExitCode {
    match derivation.verdict.as_ref().map(|verdict| verdict.outcome()) {
        _ if passed(derivation) => ExitCode::SUCCESS,
        Some(Outcome::Fail) => FAILED.into(),
        _ => INCONCLUSIVE.into(),
    }
}
