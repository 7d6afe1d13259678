//! Shadow mode: the gate says what it would have done, and does none of it.
//!
//! A job that only a run could judge is admitted too, and needs its chips. Its slice runs once the job has ended, as
//! unattended work, and the verdict is recorded beside how the job itself fared.

use std::sync::Arc;

use jiff::Timestamp;
use preflight_proto::v1::Options;
use tracing::Instrument;

use super::{
    Gate,
    decision::{Decision, Reason},
    workload::Workload,
};
use crate::chores::{MAX_AGE, Undone};

pub(super) const PREFACE: &str = "Admitted in shadow mode. Enforced, the answer would be: ";

/// Whether a job has ended that the gate would have held for a run.
pub(super) fn is_due(workload: &Workload) -> bool {
    workload.finished.as_ref().is_some_and(|(_, at)| *at > Timestamp::now() - MAX_AGE) && {
        let deferred = format!("{PREFACE}{}", Reason::NeedsRun.headline());
        workload.checks.iter().any(|entry| entry["message"] == deferred)
    }
}

pub(super) async fn catch_up(gate: Arc<Gate>, workload: Arc<Workload>) {
    let (key, subject) = (format!("shadow/{}", workload.uid), workload.subject());
    let judge = || async {
        let source = gate.source(&workload).await.map_err(|decision| Undone::Never(decision.detail))?;
        let found = gate.context.look_up(&source.manifest).await?;
        let options = Options { no_model: true, ..Options::default() };
        let derivation = gate.context.derive_unattended(&key, source.manifest, &found, options).await?;
        let decision = Decision::on(&derivation, 0, gate.settings());
        let fate = workload.finished.as_ref().map_or("", |(reason, _)| reason);
        gate.record(&workload, key.clone(), &format!("The job ended as {fate}. {PREFACE}"), &decision).await;
        Ok(())
    };
    gate.context.chores.once(&key, &subject, || judge().instrument(tracing::info_span!("shadow", job = subject))).await;
}
