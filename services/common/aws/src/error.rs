//! Why a call failed, told apart by type and code.

use http::HeaderMap;
use serde_json::Value;

use crate::xml;

/// A failed call.
#[derive(Clone, Debug, thiserror::Error)]
#[error("AWS {operation}: {cause}")]
pub struct Error {
    /// As AWS names it.
    pub operation: &'static str,
    /// What went wrong.
    pub cause: Cause,
}

/// What went wrong with a call.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Cause {
    /// It was never sent, for want of credentials or of a valid request.
    #[error("{0}")]
    Setup(String),
    /// It was never sent, since no connection could be made.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// It may or may not have been carried out.
    #[error("the reply was lost: {0}")]
    Lost(String),
    /// AWS answered with an error.
    #[error("{code} ({status}): {message}")]
    Service {
        /// The HTTP status.
        status: u16,
        /// Such as `ThrottlingException`. The status's name if AWS gave none, as for a HEAD.
        code: String,
        /// For people only.
        message: String,
    },
    /// AWS answered with something that its API does not describe.
    #[error("the reply cannot be read: {0}")]
    Malformed(String),
}

impl Error {
    /// AWS's code, if AWS answered.
    pub fn code(&self) -> Option<&str> {
        if let Cause::Service { code, .. } = &self.cause { Some(code) } else { None }
    }

    /// Whether AWS answered with this code.
    pub fn is(&self, code: &str) -> bool {
        self.code() == Some(code)
    }

    /// The HTTP status, if AWS answered.
    pub fn status(&self) -> Option<u16> {
        if let Cause::Service { status, .. } = self.cause { Some(status) } else { None }
    }

    /// Whether AWS turned it away for coming too often.
    pub fn is_throttling(&self) -> bool {
        self.status() == Some(429)
            || matches!(self.code(), Some("Throttling" | "ThrottlingException" | "RequestLimitExceeded" | "SlowDown"))
    }

    /// Whether it is certain that the call did nothing, and that the same call may work later.
    pub fn was_turned_away(&self) -> bool {
        self.is_throttling() || self.is("RetryableConflictException") || matches!(self.cause, Cause::Unreachable(_))
    }

    /// Whether the same call may work later. This one may have been carried out all the same.
    pub fn is_transient(&self) -> bool {
        self.was_turned_away() || matches!(self.cause, Cause::Lost(_) | Cause::Service { status: 500..=504, .. })
    }
}

impl Cause {
    /// Reads an error reply of any protocol.
    pub(crate) fn from_reply(status: http::StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let field = |names: [&str; 2], tag| {
            names.iter().find_map(|name| json[name].as_str()).map(String::from).or_else(|| xml::text(body, tag))
        };
        let header = headers.get("x-amzn-errortype").and_then(|value| value.to_str().ok());
        let code = header.map(String::from).or_else(|| field(["__type", "code"], "Code"));
        let code = code.unwrap_or_else(|| status.canonical_reason().unwrap_or_default().replace(' ', ""));
        // A code may come as `namespace#Code:uri`.
        let code = code.split(':').next().and_then(|code| code.rsplit('#').next()).unwrap_or_default().into();
        let message = field(["message", "Message"], "Message").unwrap_or_default();
        Self::Service { status: status.as_u16(), code, message }
    }

    pub(crate) fn from_transport(error: reqwest::Error) -> Self {
        let kind = match &error {
            error if error.is_builder() => Self::Setup,
            error if error.is_connect() => Self::Unreachable,
            _ => Self::Lost,
        };
        kind(with_sources(&error))
    }
}

pub(crate) fn with_sources(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_protocols_error_gives_its_code_and_message() {
        let cases = [
            (Some("ConflictException:http://example.com/"), r#"{"message":"taken"}"#, "ConflictException (404): taken"),
            (None, r#"{"__type":"com.amazon#Missing","Message":"no"}"#, "Missing (404): no"),
            (None, "<Error><Code>NoSuchKey</Code><Message>a &amp; b</Message></Error>", "NoSuchKey (404): a & b"),
            (None, "", "NotFound (404): "),
        ];
        for (header, body, expected) in cases {
            let header = header.map(|value| ("x-amzn-errortype".parse().unwrap(), value.parse().unwrap()));
            let cause = Cause::from_reply(http::StatusCode::NOT_FOUND, &header.into_iter().collect(), body.as_bytes());
            assert_eq!(cause.to_string(), expected);
        }
    }
}
