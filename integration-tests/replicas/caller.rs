//! A client of the generators that outlasts their faults.

use preflight_proto::v1::{
    CancelDerivationRequest, Derivation, DeriveRequest, Event, GetDerivationRequest, StartDerivationRequest, State,
};
use preflight_rpc::{GeneratorClient, repeatable, status};
use preflight_testbed::process::{block_on, eventually};

use super::job;
use crate::support::plain_channel;

/// Calls the generators as another system would.
#[derive(Clone)]
pub struct Caller(GeneratorClient);

impl Caller {
    pub fn of(urls: &str, token: &str) -> Self {
        Self(plain_channel(urls, token).generator())
    }

    /// Returns the derivation's id. The request is repeated only until it is acknowledged.
    pub fn start(&self, name: &str) -> String {
        let request_id = uuid::Uuid::new_v4().to_string();
        let request = Some(DeriveRequest { source_manifest: job(name), request_id, ..Default::default() });
        let mut id = None;
        eventually("the request is acknowledged", || {
            let (mut client, request) = (self.0.clone(), StartDerivationRequest { request: request.clone() });
            let answer = block_on(async move { client.start_derivation(repeatable(request)).await });
            id = unless_away(answer).map(|started| started.derivation.unwrap().id);
            id.is_some()
        });
        id.unwrap()
    }

    /// Only reads, which takes nothing over.
    pub fn await_that(&self, id: &str, what: &str, holds: impl Fn(&Derivation) -> bool) -> Derivation {
        let mut derivation = None;
        eventually(&format!("derivation {id} {what}"), || {
            let (mut client, request) =
                (self.0.clone(), GetDerivationRequest { id: id.to_owned(), with_details: false });
            let answer = unless_away(block_on(async move { client.get_derivation(request).await }));
            derivation = answer.and_then(|answer| answer.derivation).filter(&holds);
            derivation.is_some()
        });
        derivation.unwrap()
    }

    /// What the agents have done so far.
    pub fn events(&self, id: &str) -> Vec<Event> {
        let (mut client, request) = (self.0.clone(), GetDerivationRequest { id: id.to_owned(), with_details: true });
        let answer = unless_away(block_on(async move { client.get_derivation(request).await }));
        answer.and_then(|answer| answer.details).unwrap_or_default().events
    }

    pub fn cancel(&self, id: &str) -> Derivation {
        let (mut client, request) = (self.0.clone(), CancelDerivationRequest { id: id.to_owned() });
        block_on(async move { client.cancel_derivation(request).await }).unwrap().into_inner().derivation.unwrap()
    }

    pub fn ended(&self, id: &str) -> Derivation {
        self.await_that(id, "has ended", |derivation| derivation.state() != State::Running)
    }
}

fn unless_away<T>(answer: Result<tonic::Response<T>, tonic::Status>) -> Option<T> {
    match answer {
        Err(status) if status::is_broken_link(&status) || status.code() == tonic::Code::DeadlineExceeded => None,
        answer => Some(answer.unwrap().into_inner()),
    }
}
