//! The one transport type that every client is built on.

use std::task::{Context, Poll};

use preflight_proto::v1::{
    checker_service_client::CheckerServiceClient, generator_service_client::GeneratorServiceClient,
    library_service_client::LibraryServiceClient,
};
use tonic::Status;
use tower::{Service, util::BoxCloneSyncService};

use crate::{MAX_MESSAGE_BYTES, Reply, Request, Response, deadline, retry::Retry, trace};

/// A client of the generator.
pub type GeneratorClient = GeneratorServiceClient<Channel>;
/// A client of the checker.
pub type CheckerClient = CheckerServiceClient<Channel>;
/// A client of the library.
pub type LibraryClient = LibraryServiceClient<Channel>;

pub(crate) type Transport = BoxCloneSyncService<Request, Response, Status>;

/// A way to services, in this process or over the network, with deadlines, retries and trace propagation.
#[derive(Clone, Debug)]
pub struct Channel(Retry);

impl Channel {
    pub(crate) fn over(transport: Transport) -> Self {
        Self(Retry::new(transport))
    }

    /// A client of the generator at the other end.
    pub fn generator(&self) -> GeneratorClient {
        GeneratorClient::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// A client of the checker at the other end.
    pub fn checker(&self) -> CheckerClient {
        CheckerClient::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// A client of the library at the other end.
    pub fn library(&self) -> LibraryClient {
        LibraryClient::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}

impl Service<Request> for Channel {
    type Response = Response;
    type Error = Status;
    type Future = Reply;

    /// Always ready: waiting for the transport is part of the call, and so is under its deadline.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Reply {
        // The deadline is outside the retries, so that it bounds all of them together.
        deadline::bound(trace::inject(request), |request| self.0.call(request))
    }
}
