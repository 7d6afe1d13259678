//! Follows one check to its end, over as many streams as that takes.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use preflight_core::verdict::Finding;
use preflight_proto::v1::{
    CancelCheckRequest, CheckRequest, CheckResult, Derivation, Outcome, Phase, State, Usage, check_response::Update,
};
use preflight_rpc::{convert, ending, status};
use tokio::sync::watch;
use tonic::{Code, Status};

use crate::{Generator, tenure::Tenure};

/// How much longer the checkers may stay away once one of them has begun, since a run may then be at stake.
const PATIENCE_WITH_A_RUN: u32 = 10;

pub(crate) const RELEASE_UNCONFIRMED: &str = "RELEASE_UNCONFIRMED";

impl Tenure {
    /// Publishes progress, and returns the derivation ended.
    pub(crate) async fn check(&self, request: &CheckRequest, updates: &watch::Sender<Derivation>) -> Derivation {
        let (derivation_id, derivation_holder) = (self.id.clone(), self.lease.holder.clone());
        let request = CheckRequest { derivation_id, derivation_holder, ..request.clone() };
        let result = self.await_result(&request, updates).await;
        let mut derivation = updates.borrow().clone();
        match result {
            Ok(Some(result)) => conclude(&mut derivation, result),
            Err(status) => ending::cut_short(&mut derivation, State::Failed, ending::failed(&status)),
            Ok(None) => {
                updates.send_modify(|shown| shown.progress.get_or_insert_default().set_phase(Phase::Releasing));
                self.release(&mut derivation).await;
            }
        }
        derivation
    }

    /// `None` if cancelled. Asking again joins the run already made, so a broken stream costs no chips.
    async fn await_result(
        &self,
        request: &CheckRequest,
        updates: &watch::Sender<Derivation>,
    ) -> Result<Option<CheckResult>, Status> {
        let (generator, cancel) = (&self.generator, &self.cancel);
        let patiently = generator.backoff().with_total_delay(Some(generator.config.patience * PATIENCE_WITH_A_RUN));
        let has_begun = updates.borrow().progress.as_ref().is_some_and(|it| it.phase() > Phase::Checking);
        let mut pauses = if has_begun { patiently } else { generator.backoff() }.build();
        while !cancel.is_cancelled() {
            // Opening is not interrupted: a cancellation that overtook the request would miss the run.
            let failure = match generator.checker.clone().check(request.clone()).await {
                Err(status) => status,
                Ok(mut stream) => loop {
                    let Some(message) = cancel.run_until_cancelled(stream.get_mut().message()).await else {
                        return Ok(None);
                    };
                    match message.map(|message| message.map(|message| message.update)) {
                        Ok(Some(Some(Update::Result(result)))) => return Ok(Some(result)),
                        Ok(Some(Some(Update::Progress(progress)))) => {
                            pauses = patiently.build();
                            updates.send_modify(|derivation| derivation.progress = Some(progress));
                        }
                        Ok(Some(None)) => {}
                        Ok(None) => break Status::unavailable("the checker ended its stream with no result"),
                        Err(status) => break status,
                    }
                },
            };
            let may_pass = status::is_broken_link(&failure) || failure.code() == Code::DeadlineExceeded;
            let pause = pauses.next().filter(|_| may_pass).ok_or(failure)?;
            cancel.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
        Ok(None)
    }

    /// Ends a derivation as cancelled, once no pod of its own holds chips.
    pub(crate) async fn release(&self, derivation: &mut Derivation) {
        let released = self.generator.cancel_runs(&self.id, &self.lease.holder).await;
        ending::cut_short(derivation, State::Cancelled, ending::cancelled());
        match released {
            Ok(Some(Usage { slice_runs, chip_seconds, .. })) => {
                derivation.usage = Some(Usage { slice_runs, chip_seconds, ..derivation.usage.unwrap_or_default() });
            }
            Ok(None) => {}
            Err(status) => derivation.verdict.get_or_insert_default().findings.push(convert::finding(&Finding::new(
                RELEASE_UNCONFIRMED,
                format!("The checker did not confirm that the chips are released: {}", status.message()),
                "The run ends by its own deadlines. To end it now, delete its Job in the test namespace.",
            ))),
        }
    }
}

impl Generator {
    pub(crate) fn backoff(&self) -> ExponentialBuilder {
        ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_secs(2))
            .with_total_delay(Some(self.config.patience))
            .without_max_times()
            .with_jitter()
    }

    /// With a `holder`, it does nothing once another holds the derivation.
    pub(crate) async fn cancel_runs(&self, id: &str, holder: &str) -> Result<Option<Usage>, Status> {
        let request = CancelCheckRequest { derivation_id: id.to_owned(), derivation_holder: holder.to_owned() };
        match self.checker.clone().cancel_check(request).await {
            Ok(response) => Ok(response.into_inner().usage),
            // A checker with no cluster has run nothing.
            Err(status) if status.code() == Code::FailedPrecondition => Ok(None),
            Err(status) => Err(status),
        }
    }
}

pub(crate) fn conclude(derivation: &mut Derivation, result: CheckResult) {
    let answers = |verdict: &preflight_proto::v1::Verdict| match verdict.outcome() {
        Outcome::Unspecified => false,
        Outcome::Pass => verdict.level() >= derivation.level(),
        Outcome::Fail | Outcome::Inconclusive => true,
    };
    if !result.verdict.as_ref().is_some_and(answers) {
        let status = Status::internal("the checker gave no verdict for the level asked");
        return ending::cut_short(derivation, State::Failed, ending::failed(&status));
    }
    if let Some(preflight) = derivation.preflight.as_mut().filter(|_| !result.stored_name.is_empty()) {
        preflight.name.clone_from(&result.stored_name);
    }
    derivation.stored_name = result.stored_name;
    derivation.verdict = result.verdict;
    derivation.reused = result.reused;
    derivation.usage = Some(result.usage.unwrap_or_default());
    ending::close(derivation, State::Succeeded);
}
