//! AgentCore Runtime: runtimes on the control plane, and their sessions on the data plane.

mod command;
mod control;
mod shell;

pub use command::{Event, Events, MAX_COMMAND_TIME, Stop};
pub use control::{Configuration, Lifecycle, Runtime, Status, Summary, Tags};
use serde_json::json;
pub use shell::{Incoming, Outgoing};

use crate::{Aws, Error, Method, Request, Retry, encode, service::AGENTCORE};

/// The code for a runtime or session that does not exist.
pub const NOT_FOUND: &str = "ResourceNotFoundException";

/// One microVM. AWS starts it at the first command, and starts a fresh one if it has ended.
#[derive(Clone)]
pub struct Session {
    aws: Aws,
    runtime_arn: String,
    id: String,
}

impl Session {
    /// Makes no call. An id has from 33 to 100 characters.
    pub fn new(aws: Aws, runtime_arn: &str, id: String) -> Self {
        Self { aws, runtime_arn: runtime_arn.into(), id }
    }

    fn request(&self, operation: &'static str, method: Method, route: &str) -> Request {
        Request::rest(AGENTCORE, operation, method, format!("/runtimes/{}/{route}", encode(&self.runtime_arn)))
            .header("x-amzn-bedrock-agentcore-runtime-session-id", &self.id)
            .query("qualifier", "DEFAULT")
    }

    /// Ends the microVM, if there is one.
    pub async fn stop(&self) -> Result<(), Error> {
        let request = self.request("StopRuntimeSession", Method::POST, "stopruntimesession");
        match self.aws.send(request.json(&json!({})).retry(Retry::IDEMPOTENT)).await {
            Err(error) if !error.is(NOT_FOUND) => Err(error),
            _ => Ok(()),
        }
    }
}

/// Reads an ISO 8601 time. One with no zone is UTC.
pub fn parse_instant(text: &str) -> Option<jiff::Timestamp> {
    text.parse().or_else(|_| format!("{text}Z").parse()).ok()
}
