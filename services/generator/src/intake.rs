//! Records a request before it is acknowledged: ended if its answer is known, or else with a tenure to see it through.

use std::time::Duration;

use preflight_proto::v1::{
    Derivation, DeriveRequest, LoadDerivationRequest, OpenDerivationRequest, Phase, Progress, Record, State, Usage,
    load_derivation_request::Key,
};
use preflight_rpc::{convert, status, trace};
use prost::Message;
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tonic::Status;
use tracing::Instrument;
use uuid::Uuid;

use crate::{
    Generator, Successors,
    plan::{self, Plan},
    telemetry,
    tenure::{Tenure, has_ended},
};

/// A derivation that has been recorded.
pub(crate) enum Started {
    Ended(Box<Derivation>),
    Running(watch::Receiver<Derivation>),
}

impl Generator {
    /// Returns once the derivation is recorded. That goes on, like the work, if the caller leaves.
    pub(crate) async fn start(&self, request: DeriveRequest) -> Result<Started, Status> {
        if self.stopping.is_cancelled() {
            return Err(Status::unavailable("the generator is shutting down"));
        }
        let reading = self.reading.clone().try_acquire_owned().map_err(|_| self.overloaded(Duration::from_secs(1)))?;
        let generator = self.clone();
        let recording = async move {
            let _reading = reading;
            generator.record(request).await
        };
        self.tasks.spawn(recording.in_current_span()).await.map_err(|error| Status::internal(error.to_string()))?
    }

    pub(crate) async fn load(&self, key: Key) -> Result<Record, Status> {
        let response = self.library.clone().load_derivation(LoadDerivationRequest { key: Some(key) }).await?;
        Ok(response.into_inner().record.unwrap_or_default())
    }

    pub(crate) async fn open(&self, request: OpenDerivationRequest) -> Result<Record, Status> {
        Ok(self.library.clone().open_derivation(request).await?.into_inner().record.unwrap_or_default())
    }

    fn overloaded(&self, wait: Duration) -> Status {
        let most = self.config.max_derivations;
        status::overloaded(format!("this generator is at its limit of {most} derivations (--max-derivations)"), wait)
    }

    async fn record(&self, mut request: DeriveRequest) -> Result<Started, Status> {
        let request_id = plan::normalize(&mut request)?;
        let question = request.encode_to_vec();
        let key = Some(request_id.clone()).filter(|id| !id.is_empty()).map(Key::RequestId);
        let (create_time, digest) = (Some(convert::now()), || hex::encode(Sha256::digest(&question)));
        let prospect = match self.prospects.answer(&question, self.prospect(request)).await {
            Ok(prospect) => prospect,
            Err(status) => return self.answer_from_history(key, &digest(), status).await,
        };
        // Only a request with an id can be repeated, and so need be told from another.
        let request_digest = key.as_ref().map_or_default(|_| prospect.request_digest.get_or_init(digest).clone());
        let (plan, id, traceparent) = (&prospect.plan, Uuid::now_v7().to_string(), trace::traceparent());
        let fresh = || Derivation {
            id: id.clone(),
            request_id: request_id.clone(),
            state: State::Running.into(),
            usage: Some(Usage::default()),
            progress: Some(Progress { phase: Phase::Checking.into(), ..Progress::default() }),
            create_time,
            traceparent: traceparent.clone(),
            ..plan.derivation.clone()
        };
        let opening = || OpenDerivationRequest {
            request_digest: request_digest.clone(),
            source_manifest: plan.source_manifest.clone(),
            ..Default::default()
        };
        if let Some(mut ended) = self.known_answer(&prospect, fresh) {
            if self.record_repeat(&prospect, &mut ended, &request_digest).await {
                telemetry::ended(&ended);
                return Ok(Started::Ended(ended.into()));
            }
            let record = self.open(OpenDerivationRequest { derivation: Some(ended.clone()), ..opening() }).await?;
            // Otherwise this is a repeat of a request that is still under way.
            match record.derivation.filter(has_ended) {
                Some(recorded) if recorded.id == id => {
                    telemetry::ended(&ended);
                    return Ok(Started::Ended(ended.into()));
                }
                Some(earlier) => return Ok(Started::Ended(earlier.into())),
                None => {}
            }
        }

        let Ok(room) = self.room.clone().try_acquire_owned() else {
            return self.answer_from_history(key, &request_digest, self.overloaded(Duration::from_secs(5))).await;
        };
        let (lease, plan) = (self.new_lease(), Plan { derivation: fresh(), ..plan.clone() });
        let opening = OpenDerivationRequest {
            derivation: Some(Derivation { verdict: None, ..plan.derivation.clone() }),
            lease: Some(lease.clone()),
            work: if self.config.successors == Successors::Repeats { None } else { plan.work() },
            ..opening()
        };
        let record = self.open(opening).await?;
        let recorded = record.derivation.clone().unwrap_or_default();
        if has_ended(&recorded) {
            return Ok(Started::Ended(recorded.into()));
        }
        let joined = self.updates_of(&recorded.id).filter(|_| record.holder != lease.holder);
        Ok(Started::Running(joined.unwrap_or_else(|| Tenure::begin(self, record, Some(plan), lease, room))))
    }

    /// A request that was once accepted keeps its answer, even if it would now be refused.
    async fn answer_from_history(
        &self,
        key: Option<Key>,
        request_digest: &str,
        failure: Status,
    ) -> Result<Started, Status> {
        let Some(key) = key else { return Err(failure) };
        let record = self.load(key).await.ok().filter(|record| record.request_digest == request_digest);
        let Some(derivation) = record.and_then(|record| record.derivation) else { return Err(failure) };
        if has_ended(&derivation) {
            return Ok(Started::Ended(derivation.into()));
        }
        self.updates_of(&derivation.id).map(Started::Running).ok_or_else(|| match status::retry_hint(&failure) {
            Some(_) => failure,
            None => Status::unavailable("another generator is working on this request; ask again later"),
        })
    }
}
