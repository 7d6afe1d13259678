//! Records a derivation, and sees it to its end: as its holder, or by waiting for whoever is.

use backon::Retryable;
use preflight_proto::v1::{
    Derivation, DeriveRequest, Lease, LoadDerivationRequest, OpenDerivationRequest, Phase, Progress, Record,
    SaveDerivationRequest, State, Usage, load_derivation_request::Key,
};
use preflight_rpc::{convert, ending, status};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};
use tracing::Instrument;
use uuid::Uuid;

use crate::{
    Active, Generator,
    plan::{self, Plan},
};

pub(crate) fn has_ended(derivation: &Derivation) -> bool {
    derivation.state() != State::Running
}

impl Generator {
    /// Returns once the derivation is recorded. That goes on, like the work, if the caller leaves.
    pub(crate) async fn start(&self, request: DeriveRequest) -> Result<watch::Receiver<Derivation>, Status> {
        if self.stopping.is_cancelled() {
            return Err(Status::unavailable("the generator is shutting down"));
        }
        let recording = self.tasks.spawn(self.clone().record(request).in_current_span());
        recording.await.map_err(|error| Status::internal(error.to_string()))?
    }

    pub(crate) async fn load(&self, key: Key) -> Result<Record, Status> {
        let response = self.library.clone().load_derivation(LoadDerivationRequest { key: Some(key) }).await?;
        Ok(response.into_inner().record.unwrap_or_default())
    }

    async fn record(self, mut request: DeriveRequest) -> Result<watch::Receiver<Derivation>, Status> {
        let request_digest = plan::normalize(&mut request)?;
        let key = Some(request.request_id.clone()).filter(|id| !id.is_empty()).map(Key::RequestId);
        let mut plan = match self.plan(request).await {
            Ok(plan) => plan,
            Err(status) => return self.answer_from_history(key, &request_digest, status).await,
        };
        plan.derivation = Derivation {
            id: Uuid::now_v7().to_string(),
            state: State::Running.into(),
            usage: Some(Usage::default()),
            progress: Some(Progress { phase: Phase::Checking.into(), ..Progress::default() }),
            create_time: Some(convert::now()),
            ..plan.derivation
        };
        let lease = Lease { holder: Uuid::new_v4().to_string(), duration: Some(convert::duration(self.config.lease)) };
        let cancel = self.stopping.child_token();
        let updates = watch::Sender::default();
        let mut tenure = Tenure { generator: self.clone(), plan, request_digest, lease, updates, cancel };

        let record = tenure.open().await?;
        let recorded = record.derivation.clone().unwrap_or_default();
        tenure.plan.derivation.id.clone_from(&recorded.id);
        tenure.plan.derivation.create_time = recorded.create_time;
        tenure.updates.send_replace(recorded.clone());
        let updates = tenure.updates.subscribe();
        if has_ended(&recorded) {
            return Ok(updates);
        }
        let joined = self.updates_of(&recorded.id).filter(|_| !tenure.holds(&record));
        if let Some(joined) = joined {
            return Ok(joined);
        }
        tenure.enlist(tenure.holds(&record));
        self.tasks.spawn(tenure.see_through(record).in_current_span());
        Ok(updates)
    }

    /// A request that was once accepted keeps its answer, even if the library or the cluster would now refuse it.
    async fn answer_from_history(
        &self,
        key: Option<Key>,
        request_digest: &str,
        failure: Status,
    ) -> Result<watch::Receiver<Derivation>, Status> {
        let Some(key) = key else { return Err(failure) };
        let record = self.load(key).await.ok().filter(|record| record.request_digest == request_digest);
        let derivation = record.and_then(|record| record.derivation).ok_or(failure)?;
        if has_ended(&derivation) {
            return Ok(watch::channel(derivation).1);
        }
        self.updates_of(&derivation.id)
            .ok_or_else(|| Status::unavailable("another generator is working on this request; ask again later"))
    }
}

struct Tenure {
    generator: Generator,
    plan: Plan,
    request_digest: String,
    lease: Lease,
    updates: watch::Sender<Derivation>,
    cancel: CancellationToken,
}

impl Tenure {
    fn holds(&self, record: &Record) -> bool {
        record.holder == self.lease.holder && !record.derivation.as_ref().is_none_or(has_ended)
    }

    /// Lets calls find this tenure. The holder displaces one that only waits, and never the reverse.
    fn enlist(&self, as_holder: bool) {
        let (id, mut active) = (&self.plan.derivation.id, self.generator.active());
        if as_holder || !active.contains_key(id) {
            active.insert(id.clone(), Active { updates: self.updates.subscribe(), cancel: self.cancel.clone() });
        }
    }

    async fn open(&self) -> Result<Record, Status> {
        let request = OpenDerivationRequest {
            derivation: Some(Derivation { verdict: None, ..self.plan.derivation.clone() }),
            request_digest: self.request_digest.clone(),
            lease: Some(self.lease.clone()),
            source_manifest: self.plan.source_manifest.clone(),
        };
        Ok(self.generator.library.clone().open_derivation(request).await?.into_inner().record.unwrap_or_default())
    }

    async fn save(&self, derivation: Derivation) -> Result<Record, Status> {
        let request = SaveDerivationRequest { derivation: Some(derivation), lease: Some(self.lease.clone()) };
        Ok(self.generator.library.clone().save_derivation(request).await?.into_inner().record.unwrap_or_default())
    }

    async fn see_through(self, mut record: Record) {
        loop {
            if self.holds(&record) {
                if record.cancel_requested {
                    self.cancel.cancel();
                }
                record = self.work().await;
            }
            let derivation = record.derivation.unwrap_or_default();
            let ended = has_ended(&derivation);
            self.updates.send_if_modified(|shown| std::mem::replace(shown, derivation) != *shown);
            if ended {
                return;
            }
            // Opening again takes the derivation over if its holder has died.
            let next = async {
                tokio::time::sleep(self.generator.config.poll()).await;
                (|| self.open()).retry(self.generator.backoff()).when(status::is_broken_link).await
            };
            let Some(Ok(next)) = self.generator.stopping.run_until_cancelled(next).await else { return };
            record = next;
        }
    }

    /// Returns the record as it stands once the work has ended, or the lease is lost.
    async fn work(&self) -> Record {
        let derivation = tokio::select! {
            derivation = self.verdict() => derivation,
            record = self.renew_until_lost() => {
                // Whoever took over joins the run. One that was given up for dead has nobody to wait for it.
                if record.derivation.as_ref().is_some_and(ending::was_abandoned) {
                    self.generator.cancel_runs(&self.plan.derivation.id).await.inspect_err(unreleased).ok();
                }
                return record;
            }
        };
        let saving = (|| self.save(derivation.clone())).retry(self.generator.backoff()).when(status::is_broken_link);
        saving.await.unwrap_or_else(|status| {
            tracing::warn!("derivation {} has ended, and could not be recorded: {}", derivation.id, status.message());
            Record { derivation: Some(derivation.clone()), ..Record::default() }
        })
    }

    async fn verdict(&self) -> Derivation {
        let mut derivation = self.plan.derivation.clone();
        if let Some(mut check) = self.plan.check.clone() {
            check.derivation_id.clone_from(&derivation.id);
            // The usage is what an earlier holder spent, which still counts against the agent's budget.
            self.updates.send_modify(|shown| {
                *shown = Derivation { progress: shown.progress.take(), usage: shown.usage, ..derivation }
            });
            derivation = self.generator.check(&check, &self.updates, &self.cancel).await;
        } else {
            ending::close(&mut derivation, State::Succeeded);
        }
        derivation.verdict.get_or_insert_default().findings.extend_from_slice(&self.plan.notes);
        if let Some(unknown) = &self.plan.unknown {
            derivation = Box::pin(self.generator.improve(derivation, unknown, &self.updates, &self.cancel)).await;
        }
        derivation
    }

    async fn renew_until_lost(&self) -> Record {
        loop {
            tokio::time::sleep(self.generator.config.heartbeat()).await;
            let derivation = self.updates.borrow().clone();
            match self.save(derivation).await {
                Ok(record) if !self.holds(&record) => return record,
                Ok(record) if record.cancel_requested => self.cancel.cancel(),
                Ok(_) => {}
                Err(status) if status.code() == Code::Unavailable => {}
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
        let (id, mine) = (&self.plan.derivation.id, self.updates.subscribe());
        let mut active = self.generator.active();
        if active.get(id).is_some_and(|listed| listed.updates.same_channel(&mine)) {
            active.remove(id);
        }
    }
}
