//! How a derivation ends, above all when no check gave it a verdict.

use preflight_core::{
    mask::mask,
    verdict::{Finding, Level, Outcome, Verdict},
};
use preflight_proto::v1::{Derivation, Phase, State};
use tonic::Status;

use crate::{convert, status};

const ABANDONED: &str = "ABANDONED";
const INPUT_REFUSED: &str = "INPUT_REFUSED";

/// Ends a derivation whose verdict is set.
pub fn close(derivation: &mut Derivation, state: State) {
    derivation.set_state(state);
    derivation.progress = None;
    derivation.end_time = Some(convert::now());
}

/// Ends a derivation as inconclusive, at the level that it had reached.
pub fn cut_short(derivation: &mut Derivation, state: State, finding: Finding) {
    let submitted = derivation.progress.as_ref().filter(|progress| progress.phase() > Phase::Checking);
    if let Some(progress) = submitted {
        let usage = derivation.usage.get_or_insert_default();
        usage.slice_runs = usage.slice_runs.max(1);
        usage.chip_seconds = usage.chip_seconds.max(progress.chip_seconds);
    }
    let level = if submitted.is_some() { Level::Hardware } else { Level::Static };
    let verdict = Verdict::decided_by(Outcome::Inconclusive(None), level, vec![finding]);
    derivation.verdict = Some(convert::verdict(&verdict));
    close(derivation, state);
}

/// Its process died.
pub fn abandoned() -> Finding {
    Finding::new(
        ABANDONED,
        "The process that was working on this derivation went away before it ended.",
        "Derive again. A run that it left ends by its own deadlines; to end it now, run \
         `preflight derivations cancel` with the cluster named.",
    )
}

/// A caller ended it.
pub fn cancelled() -> Finding {
    Finding::new("CANCELLED", "The derivation was cancelled.", "Derive again when you want a verdict.")
}

/// A service refused the input, or could not do its work.
pub fn failed(status: &Status) -> Finding {
    let message = mask(status.message());
    match status::refusal(status) {
        Some(_) => Finding::new(INPUT_REFUSED, message, ""),
        None => Finding::new(
            "SERVICE_FAILED",
            format!("Preflight could not do its work: {message}"),
            "This says nothing about the job. Mend the cause and derive again.",
        ),
    }
}

/// Whether a derivation ended because its process died.
pub fn was_abandoned(derivation: &Derivation) -> bool {
    message_of(derivation, ABANDONED).is_some()
}

/// `INVALID_ARGUMENT`, if the input was refused only after the derivation had been recorded.
pub fn refusal(derivation: &Derivation) -> Option<Status> {
    message_of(derivation, INPUT_REFUSED).map(status::invalid)
}

fn message_of<'a>(derivation: &'a Derivation, code: &str) -> Option<&'a str> {
    let finding = derivation.verdict.as_ref()?.findings.first()?;
    (finding.code == code).then_some(&finding.message)
}
