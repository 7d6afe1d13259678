//! Tells refused input from everything else that can go wrong with a call.

use std::{collections::HashMap, error::Error, time::Duration};

use preflight_core::Refusal;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

const DOMAIN: &str = "preflight.internal";
const REFUSED: &str = "INPUT_REFUSED";
const WANTS_POOLS: &str = "TPU_LABELS_MISSING";
/// A status travels in headers, percent-encoded, and common clients accept 8 KiB of those.
const MAX_MESSAGE_BYTES: usize = 2000;

/// `INVALID_ARGUMENT`, with a reason that [`refusal`] recognises.
pub fn refused(refusal: Refusal) -> Status {
    let Refusal { mut message, wants_pools } = refusal;
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    let reason = if wants_pools { WANTS_POOLS } else { REFUSED };
    let details = ErrorDetails::with_error_info(reason, DOMAIN, HashMap::new());
    Status::with_error_details(Code::InvalidArgument, message, details)
}

/// Refuses a request for a cause that no [`Refusal`] states yet.
pub fn invalid(message: impl Into<String>) -> Status {
    refused(Refusal { message: message.into(), wants_pools: false })
}

/// The refusal in a status. A failure of the transport or of the service is never one.
pub fn refusal(status: &Status) -> Option<Refusal> {
    (status.code() == Code::InvalidArgument).then(|| Refusal {
        message: status.message().to_owned(),
        wants_pools: status.get_details_error_info().is_some_and(|info| info.reason == WANTS_POOLS),
    })
}

/// `RESOURCE_EXHAUSTED`, with how long to wait before asking again.
pub fn overloaded(message: String, wait: Duration) -> Status {
    Status::with_error_details(Code::ResourceExhausted, message, ErrorDetails::with_retry_info(Some(wait)))
}

/// How long to wait, if a service has refused a call only because it is overloaded. At most a minute.
pub fn retry_hint(status: &Status) -> Option<Duration> {
    let hint = status.get_details_retry_info().filter(|_| status.code() == Code::ResourceExhausted)?.retry_delay?;
    Some(hint.clamp(Duration::from_millis(100), Duration::from_mins(1)))
}

/// Whether a call or stream broke on the way, so that asking again may work.
///
/// tonic gives a connection that is lost in mid-stream one of several codes, but always with a local cause.
pub fn is_broken_link(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some()
}

/// The innermost error, since the outer ones of a transport say only "transport error".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}
