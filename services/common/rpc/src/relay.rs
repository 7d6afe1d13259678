//! Passes callers' calls on to a role that runs elsewhere, so that one address serves every command.

use std::{
    convert::Infallible,
    marker::PhantomData,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use http_body_util::Limited;
use preflight_proto::v1::{checker_service_server::CheckerServiceServer, library_service_server::LibraryServiceServer};
use tonic::{Status, body::Body, server::NamedService};
use tower::{Service, ServiceExt};

use crate::{Channel, MAX_MESSAGE_BYTES, Request, Response, Services, access};

/// What goes before each gRPC message.
const PREFIX_BYTES: usize = 5;

/// Marks a call that keeps the token it came with, for the other end to judge.
#[derive(Clone)]
pub(crate) struct Relayed;

impl Services {
    /// Offers the calls of a library elsewhere that are open to callers.
    pub fn relaying_library(self, channel: Channel) -> Self {
        self.with(Relay::<LibraryServiceServer<()>>(channel, PhantomData))
    }

    /// Offers the calls of a checker elsewhere that are open to callers.
    pub fn relaying_checker(self, channel: Channel) -> Self {
        self.with(Relay::<CheckerServiceServer<()>>(channel, PhantomData))
    }
}

#[derive(Clone)]
struct Relay<S>(Channel, PhantomData<S>);

impl<S: NamedService> NamedService for Relay<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request> for Relay<S> {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let channel = self.0.clone();
        Box::pin(async move { Ok(pass_on(request, channel).await.unwrap_or_else(Status::into_http)) })
    }
}

async fn pass_on(request: Request, channel: Channel) -> Result<Response, Status> {
    let (mut head, body) = request.into_parts();
    if !access::is_for_callers(head.uri.path()) {
        return Err(access::not_for_callers(head.uri.path()));
    }
    head.extensions.clear();
    head.extensions.insert(Relayed);
    // A call that may be sent again is first read whole.
    channel.oneshot(Request::from_parts(head, Body::new(Limited::new(body, MAX_MESSAGE_BYTES + PREFIX_BYTES)))).await
}
