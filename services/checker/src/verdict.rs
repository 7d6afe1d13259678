//! From a run's verdict to the check's result: saving the verdict, clean-up, review, and the record of the run.

use preflight_agent::accounts;
use preflight_core::{
    mask::mask,
    verdict::{Level, Outcome, Verdict},
};
use preflight_judge::{Cause, Observations, Saved, chip_seconds};
use preflight_proto::v1::{self, CheckResult, FlightReport, Proposal, RecordRunRequest, Run, Usage};
use preflight_rpc::{convert, status};
use tonic::Status;

use crate::{
    check::Check,
    flights::Flight,
    follow::Follower,
    release, report,
    review::{Reviewed, not_reviewed},
    riders::not_ended,
    saved, sweep,
};

impl Check {
    pub(crate) async fn conclude(
        &self,
        mut verdict: Verdict,
        mut follower: Follower<'_>,
        flight: &Flight,
    ) -> Result<CheckResult, Status> {
        let (expected, judged) = (&self.verified.expectation, follower.seen.clone());
        flight.tell(report::progress(v1::Phase::Releasing, verdict.summary.clone(), &judged, expected));
        let (passed_by_code, decided_at) = (verdict.outcome == Outcome::Pass, judged.now);
        if passed_by_code {
            verdict.findings.extend(self.verified.verdict.findings.iter().cloned());
        }
        let awaits_review = passed_by_code && self.review.is_some();
        let unreviewed = awaits_review.then(|| not_reviewed(Level::Hardware, "no review of this run has ended"));

        let decided = self.decided(unreviewed.as_ref().unwrap_or(&verdict), &judged, &follower).await;
        if let Err(status) = follower.meanwhile(flight.commit(decided.note())).await {
            // The objects are all that another checker has to go by, so only chips that would idle outweigh them.
            // No checker would judge a pass or a failure otherwise, but a time limit may have seemed to pass only here.
            let idles = follower.holds_chips() && !matches!(verdict.outcome, Outcome::Inconclusive(_));
            if status::is_broken_link(&status) && !idles && !flight.cancellation().is_cancelled() {
                return Err(status);
            }
        }
        let (released, mut judged) = tokio::join!(follower.release(), self.save(judged, unreviewed));
        let released = released && self.vacate().await;
        follower.chips.settle(&follower.seen, expected, decided_at, released);

        let Reviewed { mut verdict, usage, proposal } = self.reviewed(verdict, &judged, flight).await;
        if awaits_review {
            judged = self.save(judged, Some(verdict.clone()).filter(|it| it.outcome != Outcome::Pass)).await;
        }
        verdict.findings.extend((!released).then(|| Cause::ChipsNotReleased.finding("")));
        let mut decided = self.decided(&verdict, &judged, &follower).await;
        decided.usage = accounts::sum(decided.usage, usage);
        if awaits_review {
            flight.commit(decided.note()).await?;
        }
        self.record(decided, proposal, flight).await
    }

    /// Cleans up after a run that an earlier holder had decided, and records it.
    pub(crate) async fn finish(&self, run: Run, flight: &Flight) -> Result<CheckResult, Status> {
        sweep::end_run(&self.cluster.namespace, &self.name).await.map_err(not_ended)?;
        self.vacate().await;
        let decided = Decided { run, usage: flight.inherited.usage.unwrap_or_default() };
        self.record(decided, Proposal::default(), flight).await
    }

    /// Says whether a reservation that the run was made on, if any, is free again.
    async fn vacate(&self) -> bool {
        self.options.reservation.is_none() || release::vacate(&self.cluster.namespace, &self.name).await
    }

    async fn decided(&self, verdict: &Verdict, judged: &Observations, follower: &Follower<'_>) -> Decided {
        let expected = &self.verified.expectation;
        let mut run = Run {
            id: self.name.clone(),
            derivation_id: self.derivation_id.clone(),
            cluster_id: self.cluster.id().await.unwrap_or_default().to_owned(),
            image_digests: follower.image_digests.clone(),
            ..report::run(&report::verdict_with_hosts(verdict, judged, expected), judged, expected)
        };
        run.evidence.iter_mut().for_each(|line| *line = mask(line).into_owned());
        let usage = Usage { slice_runs: 1, chip_seconds: chip_seconds(&follower.seen, expected), ..Usage::default() };
        Decided { run, usage }
    }

    async fn record(&self, decided: Decided, proposal: Proposal, flight: &Flight) -> Result<CheckResult, Status> {
        let mut result = CheckResult {
            verdict: decided.run.verdict.clone(),
            usage: Some(decided.usage),
            fingerprint: self.fingerprint().to_owned(),
            ..CheckResult::default()
        };
        // That says nothing of the preflight, and would crowd out the runs that do.
        if result.verdict.iter().flat_map(|it| it.findings.first()).any(|it| it.code == Cause::GaveWay.code()) {
            flight.note(|report| report.settled = true);
            return Ok(result);
        }
        let mut entry = report::entry(&self.verified, &self.source, self.options.choices.steps);
        if !proposal.name.is_empty() {
            entry.preflight.get_or_insert_default().name = proposal.name;
        }
        entry.labels = proposal.labels;
        let learn = self.review.as_ref().and_then(|review| review.subject.clone());
        let request = RecordRunRequest { entry: Some(entry), run: Some(decided.run), learn };
        match flight.persist(async || self.checker.0.library.clone().record_run(request.clone()).await).await {
            Ok(recorded) => {
                result.stored_name = recorded.into_inner().name;
                flight.note(|report| report.settled = true);
            }
            Err(status) if status::is_broken_link(&status) => return Err(status),
            Err(status) => {
                let finding = convert::finding(&Cause::NotSaved.finding(status.message()));
                result.verdict.get_or_insert_default().findings.push(finding);
            }
        }
        Ok(result)
    }

    /// It comes after the chips are released, and before anything is recorded.
    async fn reviewed(&self, verdict: Verdict, seen: &Observations, flight: &Flight) -> Reviewed {
        let Some(review) = self.review.as_ref().filter(|_| verdict.outcome == Outcome::Pass) else {
            return Reviewed { verdict, usage: Usage::default(), proposal: v1::Proposal::default() };
        };
        let detail = "the chips are released, and a model is reviewing the run".to_owned();
        flight.tell(report::progress(v1::Phase::Releasing, detail, seen, &self.verified.expectation));
        review.hold(&self.verified, verdict, Some(seen), flight.cancellation()).await
    }

    /// Masks the observations and keeps them, off the async threads.
    async fn save(&self, observations: Observations, withheld: Option<Verdict>) -> Observations {
        let (folder, name) = (self.checker.0.observations.clone(), self.name.clone());
        let (fingerprint, expectation) = (self.fingerprint().to_owned(), self.verified.expectation.clone());
        let mut saved = Saved { format: Saved::FORMAT, fingerprint, expectation, observations, withheld };
        let kept = tokio::task::spawn_blocking(move || {
            saved.observations.mask();
            if let Some(Err(error)) = folder.map(|folder| saved::write(&folder, &name, &saved)) {
                tracing::warn!(%error, "could not save the run's observations");
            }
            saved.observations
        });
        kept.await.unwrap_or_default()
    }
}

/// A run that has its verdict.
struct Decided {
    run: Run,
    usage: Usage,
}

impl Decided {
    fn note(&self) -> impl FnOnce(&mut FlightReport) {
        |report| (report.run, report.usage) = (Some(self.run.clone()), Some(self.usage))
    }
}
