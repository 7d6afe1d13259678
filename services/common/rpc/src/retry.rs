//! Sends a call again when the service was unavailable, if that is safe and the budget allows.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use http_body_util::{BodyExt, Full};
use tonic::{Code, Status, body::Body};
use tonic_types::StatusExt;
use tower::{
    ServiceExt,
    retry::budget::{Budget, TpsBudget},
};

use crate::{Reply, Request, Response, channel::Transport};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(LONGEST_PAUSE)
    .with_max_times(4)
    .with_jitter();

#[derive(Clone)]
struct Repeatable;

/// Marks one call as safe to send again though its contract does not, as when it carries a request id.
pub fn repeatable<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.extensions_mut().insert(Repeatable);
    request
}

pub(crate) fn is_safe(request: &Request) -> bool {
    preflight_proto::REPEATABLE.contains(&request.uri().path()) || request.extensions().get::<Repeatable>().is_some()
}

#[derive(Clone, Debug)]
pub(crate) struct Retry {
    transport: Transport,
    budget: Arc<TpsBudget>,
}

impl Retry {
    pub(crate) fn new(transport: Transport) -> Self {
        // Five retries a second, and one more for every five calls, so that an outage is not multiplied.
        Self { transport, budget: Arc::new(TpsBudget::new(Duration::from_secs(10), 5, 0.2)) }
    }

    pub(crate) fn call(&self, request: Request) -> Reply {
        if is_safe(&request) {
            Box::pin(self.clone().send(request))
        } else {
            Box::pin(self.transport.clone().oneshot(request))
        }
    }

    async fn send(self, request: Request) -> Result<Response, Status> {
        // tonic's body cannot be cloned, but its bytes can.
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        self.budget.deposit();
        let mut pauses = BACKOFF.build();
        loop {
            let request = Request::from_parts(head.clone(), Body::new(Full::new(body.clone())));
            let attempt: Reply = Box::pin(self.transport.clone().oneshot(request));
            let reply = attempt.await;
            let status = reply
                .as_ref()
                .map_or_else(|status| Some(status.clone()), |response| Status::from_header_map(response.headers()));
            let Some(status) = status.filter(|status| status.code() == Code::Unavailable) else { return reply };
            let Some(pause) = pauses.next().filter(|_| self.budget.withdraw()) else { return reply };
            let hint = status.get_details_retry_info().and_then(|info| info.retry_delay);
            tokio::time::sleep(hint.map_or(pause, |hint| hint.min(LONGEST_PAUSE).max(pause))).await;
        }
    }
}
