//! The generator's calls.

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use preflight_proto::v1::{generator_service_server::GeneratorService, load_derivation_request::Key, *};
use preflight_rpc::{access, ending, status::invalid};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use crate::{Generator, POLL, check::RELEASE_UNCONFIRMED, intake::Started, tenure::has_ended};

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl GeneratorService for Generator {
    type WatchDerivationStream = BoxStream<'static, Result<WatchDerivationResponse, Status>>;

    async fn derive(&self, request: Request<DeriveRequest>) -> Reply<DeriveResponse> {
        let (_, caller, mut request) = request.into_parts();
        access::vet(&caller, &mut request.options)?;
        let derivation = match self.start(request).await? {
            Started::Ended(derivation) => *derivation,
            Started::Running(mut updates) => {
                let ended = updates.wait_for(has_ended).await.map(|ended| ended.clone());
                ended.map_err(|_| lost_track(&updates.borrow()))?
            }
        };
        Ok(Response::new(DeriveResponse { derivation: Some(unless_refused(derivation)?) }))
    }

    async fn start_derivation(&self, request: Request<StartDerivationRequest>) -> Reply<StartDerivationResponse> {
        let (_, caller, StartDerivationRequest { request }) = request.into_parts();
        let mut request = request.ok_or_else(|| invalid("the field `request` is not set"))?;
        access::vet(&caller, &mut request.options)?;
        let derivation = match self.start(request).await? {
            Started::Ended(derivation) => *derivation,
            Started::Running(updates) => updates.borrow().clone(),
        };
        Ok(Response::new(StartDerivationResponse { derivation: Some(unless_refused(derivation)?) }))
    }

    async fn get_derivation(&self, request: Request<GetDerivationRequest>) -> Reply<GetDerivationResponse> {
        let GetDerivationRequest { id, with_details } = request.into_inner();
        let (derivation, _) = self.current(&id).await?;
        let details = if with_details { Some(self.details(&derivation).await?) } else { None };
        Ok(Response::new(GetDerivationResponse { derivation: Some(derivation), details }))
    }

    async fn watch_derivation(&self, request: Request<WatchDerivationRequest>) -> Reply<Self::WatchDerivationStream> {
        let changes = self.changes(&request.into_inner().id).await?;
        Ok(Response::new(changes.map_ok(|derivation| WatchDerivationResponse { derivation: Some(derivation) }).boxed()))
    }

    async fn list_derivations(&self, request: Request<ListDerivationsRequest>) -> Reply<ListDerivationsResponse> {
        let ListDerivationsRequest { page_size, page_token } = request.into_inner();
        let page = self.library.clone().scan_derivations(ScanDerivationsRequest { page_size, page_token }).await?;
        let ScanDerivationsResponse { derivations, next_page_token } = page.into_inner();
        Ok(Response::new(ListDerivationsResponse { derivations, next_page_token }))
    }

    async fn cancel_derivation(&self, request: Request<CancelDerivationRequest>) -> Reply<CancelDerivationResponse> {
        let id = request.into_inner().id;
        // Our own run stops first, so that a library that is down keeps no chips.
        let own = self.active().get(&id).map(|active| active.cancel.cancel()).is_some();
        let changes = self.changes(&id).await?;
        let flagged = self.library.clone().flag_cancellation(FlagCancellationRequest { id: id.clone() }).await;
        if !own {
            flagged?;
        }
        let derivation = changes.try_fold(Derivation::default(), |_, latest| async { Ok(latest) }).await?;
        // One that broke off may have left its run behind.
        let mut findings = derivation.verdict.iter().flat_map(|verdict| &verdict.findings);
        let unreleased = findings.any(|finding| finding.code == RELEASE_UNCONFIRMED);
        if unreleased || derivation.state() == State::Failed || ending::was_abandoned(&derivation) {
            self.cancel_runs(&id, "").await?;
        }
        Ok(Response::new(CancelDerivationResponse { derivation: Some(derivation) }))
    }

    async fn lookup(&self, request: Request<LookupRequest>) -> Reply<LookupResponse> {
        Ok(Response::new(self.look_up(request.into_inner()).await?))
    }
}

type Updates = Option<watch::Receiver<Derivation>>;

impl Generator {
    /// The derivation as it stands, and its later updates if it is active in this process.
    async fn current(&self, id: &str) -> Result<(Derivation, Updates), Status> {
        let Some(mut updates) = self.updates_of(id) else {
            return Ok((self.load(Key::Id(id.to_owned())).await?.derivation.unwrap_or_default(), None));
        };
        let derivation = updates.borrow_and_update().clone();
        Ok((derivation, Some(updates)))
    }

    /// The derivation now and whenever it changes. The last item has ended, or is an error.
    async fn changes(&self, id: &str) -> Result<BoxStream<'static, Result<Derivation, Status>>, Status> {
        let (first, updates) = self.current(id).await?;
        let later =
            stream::try_unfold((self.clone(), first.clone(), updates), |(generator, shown, updates)| async move {
                if has_ended(&shown) {
                    return Ok(None);
                }
                let (next, updates) = generator.next_change(&shown, updates).await?;
                Ok(Some((next.clone(), (generator, next, updates))))
            });
        Ok(stream::iter([Ok(first)]).chain(later).boxed())
    }

    async fn next_change(&self, shown: &Derivation, updates: Updates) -> Result<(Derivation, Updates), Status> {
        if let Some(mut updates) = updates
            && updates.changed().await.is_ok()
        {
            let next = updates.borrow_and_update().clone();
            return Ok((next, Some(updates)));
        }
        loop {
            self.stopping.run_until_cancelled(tokio::time::sleep(POLL)).await.ok_or_else(|| lost_track(shown))?;
            let (next, updates) = self.current(&shown.id).await?;
            if next != *shown {
                return Ok((next, updates));
            }
        }
    }
}

fn unless_refused(derivation: Derivation) -> Result<Derivation, Status> {
    ending::refusal(&derivation).map_or(Ok(derivation), Err)
}

fn lost_track(Derivation { id, .. }: &Derivation) -> Status {
    Status::unavailable(format!(
        "this generator can no longer follow derivation {id}; watch it, or ask again with the same request_id"
    ))
}
