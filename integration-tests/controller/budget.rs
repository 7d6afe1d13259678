//! The budget on a real library, with a generator whose derivations spend what the test says and never end unasked.

use std::sync::{Arc, Mutex};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use preflight_controller::budget::{Budget, Limits};
use preflight_library::Library;
use preflight_proto::v1::{generator_service_server::GeneratorService, *};
use preflight_rpc::Services;
use preflight_store::Sqlite;
use preflight_testbed::process::scratch;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Spender {
    usage: Usage,
    /// For each derivation that was started, whether it was to call no model.
    started: Arc<Mutex<Vec<bool>>>,
}

impl Spender {
    fn derivation(&self, state: State) -> Option<Derivation> {
        Some(Derivation { state: state.into(), usage: Some(self.usage), ..Derivation::default() })
    }
}

#[tonic::async_trait]
impl GeneratorService for Spender {
    type WatchDerivationStream = BoxStream<'static, Result<WatchDerivationResponse, Status>>;

    async fn start_derivation(&self, request: Request<StartDerivationRequest>) -> Reply<StartDerivationResponse> {
        self.started.lock().unwrap().push(request.into_inner().request.unwrap().options.unwrap().no_model);
        Ok(Response::new(StartDerivationResponse { derivation: self.derivation(State::Running) }))
    }

    async fn watch_derivation(&self, _: Request<WatchDerivationRequest>) -> Reply<Self::WatchDerivationStream> {
        let update = WatchDerivationResponse { derivation: self.derivation(State::Running) };
        Ok(Response::new(stream::iter([Ok(update)]).chain(stream::pending()).boxed()))
    }

    async fn cancel_derivation(&self, _: Request<CancelDerivationRequest>) -> Reply<CancelDerivationResponse> {
        Ok(Response::new(CancelDerivationResponse { derivation: self.derivation(State::Cancelled) }))
    }

    async fn derive(&self, _: Request<DeriveRequest>) -> Reply<DeriveResponse> {
        Err(Status::unimplemented(""))
    }

    async fn get_derivation(&self, _: Request<GetDerivationRequest>) -> Reply<GetDerivationResponse> {
        Err(Status::unimplemented(""))
    }

    async fn list_derivations(&self, _: Request<ListDerivationsRequest>) -> Reply<ListDerivationsResponse> {
        Err(Status::unimplemented(""))
    }

    async fn lookup(&self, _: Request<LookupRequest>) -> Reply<LookupResponse> {
        Err(Status::unimplemented(""))
    }
}

#[tokio::test]
async fn a_derivation_that_outruns_the_budget_is_cancelled_and_those_after_it_go_without() {
    let (folder, started, day) = (scratch(), Arc::default(), jiff::Timestamp::now().strftime("%F").to_string());
    let library =
        Services::default().library(Library::new(Sqlite::open(folder.path()).unwrap())).into_channel().library();
    let derive = async |id: &str, usage| {
        let generator = Services::default().generator(Spender { usage, started: Arc::clone(&started) }).into_channel();
        let budget = Budget::new(library.clone(), Limits { chip_hours: 10.0, cost_usd: 1.0 });
        let request = DeriveRequest { request_id: id.to_owned(), ..DeriveRequest::default() };
        budget.derive(&generator.generator(), request, 8, &CancellationToken::new()).await.unwrap().map(|it| it.state())
    };
    let (talks, runs) =
        (Usage { cost_usd: 1.5, ..Usage::default() }, Usage { chip_seconds: 40_000.0, ..Usage::default() });
    let ended = [derive("talks", talks).await, derive("runs", runs).await, derive("late", runs).await];
    // Past midnight there was a new budget.
    if jiff::Timestamp::now().strftime("%F").to_string() == day {
        assert_eq!(ended, [Some(State::Cancelled), Some(State::Cancelled), None]);
        assert_eq!(*started.lock().unwrap(), [false, true]);
    }
}
