//! Sees a recorded derivation to its end: as its holder, or by waiting for whoever is.

use std::time::Duration;

use backon::Retryable;
use preflight_proto::v1::{Derivation, Lease, OpenDerivationRequest, Record, SaveDerivationRequest, State, Work};
use preflight_rpc::{convert, ending, lease, status, trace};
use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tracing::Instrument;
use uuid::Uuid;

use crate::{Active, Generator, POLL, Successors, plan::Plan, telemetry};

pub(crate) fn has_ended(derivation: &Derivation) -> bool {
    derivation.state() != State::Running
}

impl Generator {
    pub(crate) fn new_lease(&self) -> Lease {
        Lease { holder: Uuid::new_v4().to_string(), duration: Some(convert::duration(self.config.lease)) }
    }
}

pub(crate) struct Tenure {
    pub generator: Generator,
    pub id: String,
    /// Its holder fences this tenure's checks and cancellations too.
    pub lease: Lease,
    pub updates: watch::Sender<Derivation>,
    pub cancel: CancellationToken,
    /// Fires when the work is to be left to other replicas.
    hand_over: CancellationToken,
    _room: OwnedSemaphorePermit,
}

impl Tenure {
    /// `plan` is this generator's own, if it has had the request.
    pub(crate) fn begin(
        generator: &Generator,
        record: Record,
        mut plan: Option<Plan>,
        lease: Lease,
        room: OwnedSemaphorePermit,
    ) -> watch::Receiver<Derivation> {
        let recorded = record.derivation.clone().unwrap_or_default();
        if let Some(Plan { derivation, .. }) = &mut plan {
            (derivation.id, derivation.create_time) = (recorded.id.clone(), recorded.create_time);
            derivation.traceparent.clone_from(&recorded.traceparent);
        }
        let (on_stopping, never) = (generator.stopping.child_token(), CancellationToken::new());
        let (cancel, hand_over) = if generator.config.successors == Successors::Replicas {
            (never, on_stopping)
        } else {
            (on_stopping, never)
        };
        let (id, (updates, shown)) = (recorded.id.clone(), watch::channel(recorded));
        let tenure = Self { generator: generator.clone(), id, lease, updates, cancel, hand_over, _room: room };
        tenure.enlist(tenure.holds(&record));
        generator.tasks.spawn(trace::untraced(tenure.see_through(record, plan)));
        shown
    }

    fn holds(&self, record: &Record) -> bool {
        record.holder == self.lease.holder && !record.derivation.as_ref().is_none_or(has_ended)
    }

    /// Lets calls find this tenure. The holder displaces one that only waits, and never the reverse.
    fn enlist(&self, as_holder: bool) {
        let mut active = self.generator.active();
        if as_holder || !active.contains_key(&self.id) {
            active.insert(self.id.clone(), Active { updates: self.updates.subscribe(), cancel: self.cancel.clone() });
        }
    }

    fn delist(&self) {
        let mine = self.updates.subscribe();
        let mut active = self.generator.active();
        if active.get(&self.id).is_some_and(|listed| listed.updates.same_channel(&mine)) {
            active.remove(&self.id);
        }
    }

    async fn save(&self, derivation: Derivation, lease: Lease, limit: Duration) -> Result<Record, Status> {
        let request = SaveDerivationRequest { derivation: Some(derivation), lease: Some(lease) };
        let saved = lease::within(limit, self.generator.library.clone().save_derivation(request)).await;
        Ok(saved?.into_inner().record.unwrap_or_default())
    }

    async fn see_through(self, mut record: Record, mut plan: Option<Plan>) {
        let (generator, request_digest) = (&self.generator, record.request_digest.clone());
        loop {
            if self.holds(&record) {
                self.enlist(true);
                if record.cancel_requested {
                    self.cancel.cancel();
                }
                // The usage is what an earlier holder spent, which still counts against the agent's budget.
                self.updates.send_replace(record.derivation.unwrap_or_default());
                let span = telemetry::span(&self.updates.borrow());
                let work = self.work(record.work.map(|work| (work, record.source_manifest)), &mut plan);
                let Some(after) = work.instrument(span).await else { return };
                record = after;
                self.delist();
                // Whoever took it over will finish it, so only a caller is worth waiting for.
                if !record.derivation.as_ref().is_some_and(has_ended) && self.updates.is_closed() {
                    return;
                }
            }
            let derivation = record.derivation.unwrap_or_default();
            let ended = has_ended(&derivation);
            self.updates.send_if_modified(|shown| std::mem::replace(shown, derivation) != *shown);
            if ended {
                return;
            }
            // Opening again takes the derivation over if its holder has died.
            let opening = OpenDerivationRequest {
                derivation: Some(Derivation {
                    id: self.id.clone(),
                    state: State::Running.into(),
                    ..Default::default()
                }),
                request_digest: request_digest.clone(),
                lease: Some(self.lease.clone()),
                ..Default::default()
            };
            let next = async {
                sleep(POLL).await;
                (|| generator.open(opening.clone())).retry(generator.backoff()).when(status::is_broken_link).await
            };
            let Some(Ok(next)) = generator.stopping.run_until_cancelled(next).await else { return };
            record = next;
        }
    }

    /// Returns the record once the work has ended or the lease is lost, or `None` if it is left to another generator.
    async fn work(&self, recorded: Option<(Work, String)>, plan: &mut Option<Plan>) -> Option<Record> {
        let (generator, limit) = (&self.generator, self.generator.config.lease);
        let derivation = tokio::select! {
            derivation = self.verdict(recorded, plan) => derivation,
            record = trace::untraced(self.renew_until_lost()) => {
                // Whoever took over joins the run. One that was given up for dead has nobody to wait for it.
                if record.derivation.as_ref().is_some_and(ending::was_abandoned) {
                    generator.cancel_runs(&self.id, &self.lease.holder).await.inspect_err(unreleased).ok();
                }
                return Some(record);
            }
            () = self.hand_over.cancelled() => {
                let given_up = Lease { duration: Some(convert::duration(Duration::ZERO)), ..self.lease.clone() };
                let derivation = self.updates.borrow().clone();
                self.save(derivation, given_up, limit / 2).await.ok();
                return None;
            }
        };
        let saving = || self.save(derivation.clone(), self.lease.clone(), generator.config.patience.max(limit));
        match saving.retry(generator.backoff()).when(status::is_broken_link).await {
            Ok(record) => {
                if record.holder == self.lease.holder {
                    record.derivation.iter().for_each(telemetry::ended_after_work);
                }
                Some(record)
            }
            Err(status) => {
                tracing::warn!("derivation {} has ended, and could not be recorded: {}", self.id, status.message());
                // Another replica will end it, and callers must all be told the same.
                let is_final = generator.config.successors != Successors::Replicas;
                is_final.then(|| Record { derivation: Some(derivation), ..Record::default() })
            }
        }
    }

    /// The recorded work goes before this generator's own plan, which may have another candidate.
    async fn verdict(&self, recorded: Option<(Work, String)>, plan: &mut Option<Plan>) -> Derivation {
        let mut derivation = self.updates.borrow().clone();
        if let Some((work, source)) = recorded {
            match self.generator.resume(work, &source, &derivation).await {
                Ok(resumed) => *plan = Some(resumed),
                Err(status) => {
                    ending::cut_short(&mut derivation, State::Failed, ending::failed(&status));
                    return derivation;
                }
            }
        }
        let Some(plan) = plan else {
            ending::cut_short(&mut derivation, State::Failed, ending::abandoned());
            return derivation;
        };
        derivation = plan.derivation.clone();
        if let Some(check) = &plan.check {
            self.updates.send_modify(|shown| {
                *shown = Derivation { progress: shown.progress.take(), usage: shown.usage, ..derivation }
            });
            derivation = self.check(check, &self.updates).await;
        } else {
            ending::close(&mut derivation, State::Succeeded);
        }
        derivation.verdict.get_or_insert_default().findings.extend_from_slice(&plan.notes);
        if let Some(unknown) = &plan.unknown {
            derivation = Box::pin(self.generator.improve(derivation, unknown, self)).await;
        }
        derivation
    }

    async fn renew_until_lost(&self) -> Record {
        let (config, mut shown, mut renewed) = (&self.generator.config, self.updates.subscribe(), Instant::now());
        let mut failed = false;
        loop {
            sleep(config.heartbeat()).await;
            if !shown.has_changed().unwrap_or_default() && renewed.elapsed() < config.lease / 5 {
                continue;
            }
            let derivation = shown.borrow_and_update().clone();
            let saved = self.save(derivation, self.lease.clone(), lease::renewal_limit(config.lease, failed)).await;
            failed = saved.is_err();
            match saved {
                Ok(record) if !self.holds(&record) => return record,
                Ok(record) if record.cancel_requested => self.cancel.cancel(),
                Ok(_) => renewed = Instant::now(),
                Err(status) if status::is_broken_link(&status) => {}
                Err(status) => tracing::warn!("cannot renew a lease: {}", status.message()),
            }
        }
    }
}

fn unreleased(status: &Status) {
    tracing::warn!("cannot end the run of an abandoned derivation: {}", status.message());
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.delist();
    }
}
