//! Bounds the wait for a reply. For a stream, that is the wait until it opens.

use std::time::Duration;

use http::HeaderValue;
use tonic::Status;

use crate::{Reply, Request, retry};

const HEADER: &str = "grpc-timeout";
const USUAL: Duration = Duration::from_mins(1);
/// Cancelling waits for pods to go.
const CANCELLING: Duration = Duration::from_mins(10);

pub(crate) fn bound(mut request: Request, send: impl FnOnce(Request) -> Reply) -> Reply {
    let Some(limit) = request.headers().get(HEADER).and_then(parse).or_else(|| default_for(&request)) else {
        return send(request);
    };
    if let Ok(value) = HeaderValue::try_from(format!("{}S", limit.as_secs())) {
        request.headers_mut().entry(HEADER).or_insert(value);
    }
    let uri = request.uri().clone();
    let expiry = tokio::time::sleep(limit);
    let reply = send(request);
    Box::pin(async move {
        // Expiry goes first, because tonic's own timer, due at the same instant, reports CANCELLED.
        tokio::select! {
            biased;
            () = expiry => Err(Status::deadline_exceeded(format!("no answer to {} in {limit:?}", uri.path()))),
            reply = reply => reply,
        }
    })
}

/// A call that is not safe to repeat may be long work, such as `Derive`, and only its caller knows how long.
fn default_for(request: &Request) -> Option<Duration> {
    retry::is_safe(request).then(|| if request.uri().path().contains("/Cancel") { CANCELLING } else { USUAL })
}

fn parse(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}
