//! Starts, follows and cancels derivations, through a generator that may be restarting or busy.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use preflight_proto::v1::{
    CancelDerivationRequest, Derivation, DeriveRequest, Shape, StartDerivationRequest, State, WatchDerivationRequest,
    WatchDerivationResponse,
};
use preflight_rpc::{GeneratorClient, repeatable, status};
use tonic::{Code, Status, Streaming};

/// How long to keep trying a service while nothing runs.
const BRIEFLY: Duration = Duration::from_secs(10);
/// The same once a run is under way. Long enough for a pod to be replaced.
const PATIENTLY: Duration = Duration::from_mins(2);

pub(crate) fn backoff(patience: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(2))
        .with_total_delay(Some(patience))
        .without_max_times()
        .with_jitter()
}

fn is_passing(status: &Status) -> bool {
    status::is_broken_link(status) || status.code() == Code::ResourceExhausted
}

/// Makes a call that is safe to repeat, and again for a few seconds if the service is away.
pub(crate) async fn insist<T, F>(call: impl FnMut() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<T, Status>>,
{
    call.retry(backoff(BRIEFLY)).when(is_passing).await
}

/// The chips of one slice.
pub(crate) fn slice_chips(shape: Option<&Shape>) -> u32 {
    shape.map_or(0, |shape| shape.hosts_per_slice.saturating_mul(shape.chips_per_host).unsigned_abs())
}

/// Returns the derivation once it has ended and its chips are released.
pub(crate) async fn cancel(generator: &GeneratorClient, id: &str) -> Result<Derivation, Status> {
    let cancel = || async { generator.clone().cancel_derivation(CancelDerivationRequest { id: id.to_owned() }).await };
    Ok(insist(cancel).await?.into_inner().derivation.unwrap_or_default())
}

/// A derivation that has started. Dropping this does not end it.
pub(crate) struct Started {
    generator: GeneratorClient,
    request: DeriveRequest,
    updates: Option<Streaming<WatchDerivationResponse>>,
    pub latest: Derivation,
}

impl Started {
    /// Starts a derivation, or joins the one that has the request's id.
    pub(crate) async fn new(generator: GeneratorClient, request: DeriveRequest) -> Result<Self, Status> {
        let latest = insist(|| start(generator.clone(), request.clone())).await?;
        Ok(Self { generator, request, updates: None, latest })
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.latest.state() != State::Running
    }

    pub(crate) async fn finish(mut self) -> Result<Derivation, Status> {
        while !self.has_ended() {
            self.advance().await?;
        }
        Ok(self.latest)
    }

    /// Waits for the next update.
    pub(crate) async fn advance(&mut self) -> Result<(), Status> {
        let mut pauses = backoff(PATIENTLY).build();
        while let Err(status) = self.receive().await {
            let pause = pauses.next().filter(|_| is_passing(&status)).ok_or(status)?;
            tokio::time::sleep(pause).await;
            // Asking again has a generator take over from one that died. If none answers, neither will the watch.
            start(self.generator.clone(), self.request.clone()).await.ok();
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<(), Status> {
        let request = WatchDerivationRequest { id: self.latest.id.clone() };
        let mut updates = match self.updates.take() {
            Some(updates) => updates,
            None => self.generator.watch_derivation(request).await?.into_inner(),
        };
        let update = updates.message().await?.and_then(|update| update.derivation);
        self.latest = update.ok_or_else(|| Status::unavailable("the generator stopped sending updates"))?;
        self.updates = Some(updates);
        Ok(())
    }
}

async fn start(mut generator: GeneratorClient, request: DeriveRequest) -> Result<Derivation, Status> {
    let started = generator.start_derivation(repeatable(StartDerivationRequest { request: Some(request) })).await?;
    Ok(started.into_inner().derivation.unwrap_or_default())
}
