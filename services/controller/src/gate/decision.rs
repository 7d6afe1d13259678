//! From what is known of a job to the answer that Kueue gets.

use std::{fmt::Write, time::Duration};

use preflight_core::mask::mask;
use preflight_judge::Cause;
use preflight_proto::v1::{Blame, Derivation, Level, Outcome, State, Verdict};

use super::Settings;

const LONGEST_DELAY: Duration = Duration::from_mins(30);
/// Kueue copies the message into conditions and events, which have limits of their own.
const MAX_MESSAGE_BYTES: usize = 4000;

/// Whoever they are blamed on, these come of Preflight and how it is installed, and the job would not meet them.
const OF_THE_INSTALLATION: [Cause; 16] = [
    Cause::ClusterUnreachable,
    Cause::NotPermitted,
    Cause::NamespaceNotReady,
    Cause::KindNotInstalled,
    Cause::PodRefused,
    Cause::AdmissionDenied,
    Cause::ImagePullDenied,
    Cause::NameTaken,
    Cause::PodAltered,
    Cause::QueueMisconfigured,
    Cause::QueueTooSmall,
    Cause::QuotaTooSmall,
    Cause::QuotaInUse,
    Cause::ChipCap,
    Cause::RunLost,
    Cause::Cancelled,
];

/// Why the gate answers as it does. Only `Failed` and `Retrying` do not admit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    FreshPass,
    Passed,
    Failed,
    Retrying(Duration),
    RetriesSpent,
    UnapprovedRecipe,
    NotDerived,
    OwnFault,
    HoldLimit,
    TooSmall,
    OptedOut,
    OwnPreflight,
    /// In shadow mode alone.
    NeedsRun,
}

impl Reason {
    /// Its name in events and metrics, and the words that begin its message.
    fn row(self) -> (&'static str, &'static str) {
        match self {
            Self::FreshPass => ("FreshPass", "Admitted on a fresh pass."),
            Self::Passed => ("Passed", "Admitted: one slice passed."),
            Self::Failed => ("Failed", "Rejected: the job failed its preflight."),
            Self::Retrying(_) => ("Retrying", "Sent back to the queue: the preflight could not judge the job."),
            Self::RetriesSpent => ("RetriesSpent", "Admitted untested: the retries are used up."),
            Self::UnapprovedRecipe => {
                ("UnapprovedRecipe", "Admitted though it failed: nobody has approved its recipe.")
            }
            Self::NotDerived => ("NotDerived", "Admitted untested: no preflight can be derived."),
            Self::OwnFault => ("OwnFault", "Admitted untested: Preflight could not do its work."),
            Self::HoldLimit => ("HoldLimit", "Admitted untested: the limit on holding it was reached."),
            Self::TooSmall => ("TooSmall", "Admitted untested: it is too small to test."),
            Self::OptedOut => ("OptedOut", "Admitted untested: it opts out of the gate."),
            Self::OwnPreflight => ("OwnPreflight", "Admitted: it is a preflight."),
            Self::NeedsRun => ("NeedsRun", "Held while one slice runs."),
        }
    }

    pub(super) fn name(self) -> &'static str {
        self.row().0
    }

    pub(super) fn headline(self) -> &'static str {
        self.row().1
    }

    /// The state of the admission check.
    pub(super) fn state(self) -> &'static str {
        match self {
            Self::Failed => "Rejected",
            Self::Retrying(_) => "Retry",
            _ => "Ready",
        }
    }

    /// Whether it is so usual that nobody needs telling.
    pub(super) fn is_routine(self) -> bool {
        matches!(self, Self::FreshPass | Self::TooSmall | Self::OptedOut | Self::OwnPreflight | Self::NeedsRun)
    }

    pub(super) fn because(self, detail: impl ToString) -> Decision {
        Decision { reason: self, detail: detail.to_string() }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Decision {
    pub reason: Reason,
    pub detail: String,
}

impl Decision {
    /// The decision on an ended derivation, for a job that has been sent back `retries` times.
    pub(super) fn on(derivation: &Derivation, retries: u32, settings: &Settings) -> Self {
        let verdict = derivation.verdict.clone().unwrap_or_default();
        let reason = reason(derivation, &verdict).unwrap_or_else(|| match retries < settings.retries {
            true => {
                let delay = settings.retry_delay.saturating_mul(2u32.saturating_pow(retries));
                Reason::Retrying(delay.min(LONGEST_DELAY.max(settings.retry_delay)))
            }
            false => Reason::RetriesSpent,
        });
        let mut detail = evidence(&verdict);
        if reason == Reason::UnapprovedRecipe {
            let _ = write!(
                detail,
                " To have such jobs rejected: preflight library approve {}.",
                derivation.unapproved_recipe
            );
        }
        reason.because(format!("{detail} {}", reference(derivation)))
    }

    pub(super) fn message(&self) -> String {
        let mut message = mask(format!("{} {}", self.reason.headline(), self.detail).trim_end()).into_owned();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message
    }
}

pub(super) fn reference(derivation: &Derivation) -> String {
    format!("See: preflight derivations show {}", derivation.id)
}

/// Whether a derivation that was to run nothing found that only a run can decide.
pub(super) fn needs_run(derivation: &Derivation) -> bool {
    derivation.verdict.as_ref().is_some_and(|verdict| is_decided_by(verdict, Cause::NoFreshPass))
}

fn is_decided_by(verdict: &Verdict, cause: Cause) -> bool {
    verdict.findings.first().is_some_and(|finding| finding.code == cause.code())
}

/// `None` where another try, later and perhaps on other nodes, may tell more.
fn reason(derivation: &Derivation, verdict: &Verdict) -> Option<Reason> {
    if derivation.state() != State::Succeeded || OF_THE_INSTALLATION.iter().any(|it| is_decided_by(verdict, *it)) {
        return Some(Reason::OwnFault);
    }
    // A reused pass repeats the warnings of its run, whose pods went long ago.
    let holds_chips = !derivation.reused && verdict.findings.iter().any(|it| it.code == Cause::ChipsNotReleased.code());
    match (verdict.outcome(), verdict.blame()) {
        (Outcome::Pass, _) if verdict.level() != Level::Hardware => Some(Reason::OwnFault),
        (Outcome::Pass, _) if holds_chips => None,
        (Outcome::Pass, _) => Some(if derivation.reused { Reason::FreshPass } else { Reason::Passed }),
        // Kueue chose the flavor, whose pool may only be tainted or away for maintenance.
        _ if is_decided_by(verdict, Cause::NeverSchedules) => None,
        (Outcome::Fail, Blame::Workload) if derivation.unapproved_recipe.is_empty() => Some(Reason::Failed),
        (Outcome::Fail, Blame::Workload) => Some(Reason::UnapprovedRecipe),
        _ if derivation.preflight.is_none() => Some(Reason::NotDerived),
        (Outcome::Unspecified, _) | (_, Blame::Derivation) => Some(Reason::OwnFault),
        _ => None,
    }
}

/// The cause, the pod, the node and the deciding lines. They come first, since an event keeps only its first 1,024 bytes.
fn evidence(verdict: &Verdict) -> String {
    let sentence = |text: &str| format!("{}.", text.trim_end().trim_end_matches('.'));
    let decisive = verdict.findings.first().filter(|_| verdict.outcome() != Outcome::Pass);
    let Some(finding) = decisive else {
        let warnings = verdict.findings.iter().map(|warning| format!(" Warning: {}.", warning.code));
        return warnings.fold(sentence(&verdict.summary), |text, warning| text + &warning);
    };
    let mut parts = vec![sentence(&format!("{}: {}", finding.code, finding.message))];
    for (name, value) in [("Pod", &finding.pod), ("Node", &finding.node)] {
        parts.extend((!value.is_empty()).then(|| format!("{name}: {value}.")));
    }
    let lines: Vec<_> = finding.log_excerpt.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    parts.extend((!lines.is_empty()).then(|| format!("Log: \"{}\".", lines.join(" | "))));
    parts.extend((!finding.remedy.is_empty()).then(|| sentence(&finding.remedy)));
    parts.join(" ")
}

#[cfg(test)]
mod tests {
    use preflight_core::verdict::{Blame as Who, Level as At, Outcome as Ran};
    use preflight_proto::v1::Preflight;
    use preflight_rpc::convert;

    use super::{super::Mode, *};

    const MINUTE: Duration = Duration::from_mins(1);
    const SETTINGS: Settings =
        Settings { mode: Mode::Enforce, min_chips: 0, hold_limit: MINUTE, retries: 8, retry_delay: MINUTE };

    fn ended(cause: Cause) -> Derivation {
        let verdict = Some(convert::verdict(&cause.verdict(At::Hardware, "")));
        Derivation {
            state: State::Succeeded.into(),
            preflight: Some(Preflight::default()),
            verdict,
            ..Default::default()
        }
    }

    fn reason_for(derivation: &Derivation) -> Reason {
        Decision::on(derivation, 0, &SETTINGS).reason
    }

    #[test]
    fn of_all_causes_only_the_workloads_reject_and_only_under_an_approved_recipe() {
        for &cause in Cause::ALL {
            let is_the_jobs = cause.outcome() == Ran::Fail(Who::Workload)
                && !OF_THE_INSTALLATION.contains(&cause)
                && cause != Cause::NeverSchedules;
            assert_eq!(reason_for(&ended(cause)) == Reason::Failed, is_the_jobs, "{cause:?}");
            let unapproved = Derivation { unapproved_recipe: "learned".to_owned(), ..ended(cause) };
            assert_ne!(reason_for(&unapproved), Reason::Failed, "{cause:?}");
            assert_ne!(Decision::on(&ended(cause), 8, &SETTINGS).reason.state(), "Retry", "{cause:?}");
        }
    }

    #[test]
    fn the_clusters_faults_are_retried_and_ours_admit() {
        for cause in
            [Cause::HardwareFault, Cause::NeverSchedules, Cause::Preempted, Cause::RunTimeout, Cause::ChipsNotReleased]
        {
            assert_eq!(reason_for(&ended(cause)), Reason::Retrying(MINUTE), "{cause:?}");
        }
        for cause in [Cause::CloudAccess, Cause::NotPermitted, Cause::QuotaTooSmall, Cause::QueueTooSmall] {
            assert_eq!(reason_for(&ended(cause)), Reason::OwnFault, "{cause:?}");
        }
        assert_eq!(reason_for(&Derivation { state: State::Failed.into(), ..ended(Cause::Crash) }), Reason::OwnFault);
    }

    #[test]
    fn the_delay_doubles_up_to_half_an_hour() {
        let after = |retries| Decision::on(&ended(Cause::NodeLost), retries, &SETTINGS).reason;
        assert_eq!([after(1), after(2), after(7)], [2, 4, 30].map(|minutes| Reason::Retrying(minutes * MINUTE)));
    }

    #[test]
    fn a_message_is_masked_and_bounded() {
        let message =
            Reason::OwnFault.because(format!("HF_TOKEN=hf_{} {}", "a".repeat(34), "é".repeat(9000))).message();
        assert!(message.len() <= MAX_MESSAGE_BYTES && !message.contains("hf_aaa"), "{message}");
    }
}
