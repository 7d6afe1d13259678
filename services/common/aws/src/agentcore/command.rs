//! InvokeAgentRuntimeCommand, and the event stream that answers it.

use std::time::Duration;

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use aws_smithy_types::event_stream::Message;
use bytes::BytesMut;
use serde_json::{Value, json};

use super::Session;
use crate::{Cause, Error, Method};

const OPERATION: &str = "InvokeAgentRuntimeCommand";
/// AWS's limit on a command's text.
const MAX_COMMAND_BYTES: usize = 65_536;
/// The longest that AWS lets a command run.
pub const MAX_COMMAND_TIME: Duration = Duration::from_secs(3600);

/// Something that a command did.
#[derive(Debug, PartialEq)]
pub enum Event {
    /// It wrote. AWS carries only text.
    Output {
        /// To standard output.
        stdout: String,
        /// To standard error.
        stderr: String,
    },
    /// The last event.
    Stop(Stop),
}

/// How a command ended.
#[derive(Debug, PartialEq)]
pub enum Stop {
    /// By itself, with this code.
    Exited(i32),
    /// AWS killed it.
    TimedOut,
}

/// A running command.
pub struct Events {
    response: reqwest::Response,
    buffer: BytesMut,
    decoder: MessageFrameDecoder,
}

impl Session {
    /// Starts a command, whose text AWS logs. It is sent again only if it certainly did not run. The timeout is rounded
    /// up to whole seconds, from 1 to 3,600.
    pub async fn invoke(&self, command: &str, timeout: Duration) -> Result<Events, Error> {
        if command.len() > MAX_COMMAND_BYTES {
            let cause = Cause::Setup(format!("a command has at most {MAX_COMMAND_BYTES} bytes"));
            return Err(Error { operation: OPERATION, cause });
        }
        let seconds = timeout.min(MAX_COMMAND_TIME).as_millis().div_ceil(1000).max(1) as u64;
        let request = self
            .request(OPERATION, Method::POST, "commands")
            .header("accept", "application/vnd.amazon.eventstream")
            .json(&json!({ "command": command, "timeout": seconds }))
            // The microVM may have to boot first.
            .timeout(Duration::from_secs(seconds + 60));
        let response = self.aws.begin(request).await?;
        Ok(Events { response, buffer: BytesMut::new(), decoder: MessageFrameDecoder::new_with_size_limits() })
    }
}

impl Events {
    /// The next event. A stream that ends before [`Event::Stop`] is an error. Safe to cancel.
    pub async fn next(&mut self) -> Result<Event, Error> {
        self.read().await.map_err(|cause| Error { operation: OPERATION, cause })
    }

    async fn read(&mut self) -> Result<Event, Cause> {
        loop {
            match self.decoder.decode_frame(&mut self.buffer).map_err(|error| Cause::Malformed(error.to_string()))? {
                DecodedFrame::Complete(message) => match event(&message)? {
                    Some(event) => return Ok(event),
                    None => continue,
                },
                DecodedFrame::Incomplete => match self.response.chunk().await.map_err(Cause::from_transport)? {
                    Some(chunk) => self.buffer.extend_from_slice(&chunk),
                    None => return Err(Cause::Lost("the stream ended before the command did".into())),
                },
            }
        }
    }
}

/// None for an event that tells nothing, or that is newer than this client.
fn event(message: &Message) -> Result<Option<Event>, Cause> {
    let header = |name| {
        let header = message.headers().iter().find(|header| header.name().as_str() == name);
        header.and_then(|header| header.value().as_string().ok()).map_or("", |value| value.as_str())
    };
    let body = serde_json::from_slice::<Value>(message.payload());
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match (header(":message-type"), header(":event-type")) {
        ("exception", _) => {
            return Err(exception(header(":exception-type"), text(&body.unwrap_or_default()["message"])));
        }
        ("error", _) => return Err(exception(header(":error-code"), header(":error-message").into())),
        ("event", "chunk") => {}
        _ => return Ok(None),
    }
    let body = body.map_err(|error| Cause::Malformed(error.to_string()))?;
    let (delta, stop) = (&body["contentDelta"], &body["contentStop"]);
    if delta.is_object() {
        return Ok(Some(Event::Output { stdout: text(&delta["stdout"]), stderr: text(&delta["stderr"]) }));
    }
    match (stop["status"].as_str(), stop["exitCode"].as_i64()) {
        _ if stop.is_null() => Ok(None),
        (Some("TIMED_OUT"), _) => Ok(Some(Event::Stop(Stop::TimedOut))),
        (Some("COMPLETED"), Some(code @ 0..=255)) => Ok(Some(Event::Stop(Stop::Exited(code as i32)))),
        _ => Err(Cause::Lost(format!("the platform could not run the command: {stop}"))),
    }
}

/// An exception in the stream, as the error that it would have been before the stream began.
fn exception(name: &str, message: String) -> Cause {
    let (status, code) = match name {
        "validationException" => (400, "ValidationException"),
        "serviceQuotaExceededException" => (402, "ServiceQuotaExceededException"),
        "accessDeniedException" => (403, "AccessDeniedException"),
        "resourceNotFoundException" => (404, super::NOT_FOUND),
        "runtimeClientError" => (424, "RuntimeClientError"),
        "throttlingException" => (429, "ThrottlingException"),
        "internalServerException" => (500, "InternalServerException"),
        other => (500, other),
    };
    Cause::Service { status, code: code.into(), message }
}
