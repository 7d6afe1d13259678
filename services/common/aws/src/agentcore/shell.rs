//! The interactive shell: a WebSocket whose messages each begin with a channel's number.

use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt, future::ready};
use serde_json::{Value, json};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        handshake::{client::generate_key, derive_accept_key},
        protocol::{Role, WebSocketConfig},
    },
};

use super::Session;
use crate::{Cause, Error, Method};

const OPERATION: &str = "InvokeAgentRuntimeCommandShell";

/// A message to the shell.
#[derive(Debug, PartialEq)]
pub enum Outgoing {
    /// Keys, at most [`Self::MAX_INPUT_BYTES`].
    Input(Bytes),
    /// The terminal's new size.
    Resize {
        /// In characters.
        width: u32,
        /// In lines.
        height: u32,
    },
    /// Keeps the connection open.
    Heartbeat,
    /// Ends the shell.
    Close,
}

/// A message from the shell.
#[derive(Debug, PartialEq)]
pub enum Incoming {
    /// What the terminal shows.
    Output(Bytes),
    /// The shell has ended, with this code.
    Exited(i32),
    /// Only a sign of life.
    Other,
}

impl Outgoing {
    /// A message has at most 64 KiB, its channel included.
    pub const MAX_INPUT_BYTES: usize = 65_535;

    fn encode(self) -> Vec<u8> {
        match self {
            Self::Input(data) => [&[0], &data[..]].concat(),
            Self::Resize { width, height } => format!("\x04{}", json!({ "width": width, "height": height })).into(),
            Self::Heartbeat => vec![5],
            Self::Close => vec![255],
        }
    }
}

impl Incoming {
    fn decode(message: Message) -> Result<Self, Cause> {
        let frame = match message {
            Message::Binary(frame) => frame,
            Message::Close(Some(close)) => return Err(Cause::Lost(format!("AWS closed the connection: {close}"))),
            _ => return Ok(Self::Other),
        };
        match frame.split_first() {
            Some((1, _)) => Ok(Self::Output(frame.slice(1..))),
            Some((3, status)) => {
                Self::status(&serde_json::from_slice(status).map_err(|error| Cause::Malformed(error.to_string()))?)
            }
            Some((255, _)) => Err(Cause::Lost("AWS is ending the microVM".into())),
            _ => Ok(Self::Other),
        }
    }

    /// A status in the manner of Kubernetes. The one that confirms the connection names the shell.
    fn status(status: &Value) -> Result<Self, Cause> {
        if status["metadata"]["shellId"].as_str().is_some_and(|id| !id.is_empty()) {
            return Ok(Self::Other);
        }
        let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
        let failure =
            causes.find(|cause| cause["reason"] == "ExitCode").and_then(|it| it["message"].as_str()?.parse().ok());
        let code = if status["status"] == "Success" { Some(0) } else { failure };
        code.map(Self::Exited).ok_or_else(|| Cause::Lost(format!("the platform ended the shell: {status}")))
    }
}

impl Session {
    /// Starts a shell on a terminal in the session.
    pub async fn shell(
        &self,
        id: &str,
    ) -> Result<(impl Sink<Outgoing, Error = Error> + use<>, impl Stream<Item = Result<Incoming, Error>> + use<>), Error>
    {
        let failed = |cause| Error { operation: OPERATION, cause };
        let broken = move |error: tungstenite::Error| failed(Cause::Lost(error.to_string()));
        let (mut request, key) =
            (self.request(OPERATION, Method::GET, "ws/shells").query("shellId", id), generate_key());
        let upgrade = [("connection", "Upgrade"), ("upgrade", "websocket"), ("sec-websocket-version", "13")];
        let upgrade = upgrade.into_iter().chain([("sec-websocket-key", &*key)]);
        request.unsigned_headers = upgrade.map(|(name, value)| (name, value.into())).collect();

        let response = self.aws.begin(request).await?;
        if response.headers().get("sec-websocket-accept").is_none_or(|it| *it != derive_accept_key(key.as_bytes())) {
            return Err(failed(Cause::Malformed("it is not a WebSocket's handshake".into())));
        }
        let connection = response.upgrade().await.map_err(|error| failed(Cause::from_transport(error)))?;
        let limits = WebSocketConfig::default().max_message_size(Some(1 << 20)).max_frame_size(Some(1 << 20));
        let (sink, stream) = WebSocketStream::from_raw_socket(connection, Role::Client, Some(limits)).await.split();
        Ok((
            sink.sink_map_err(broken).with(|outgoing: Outgoing| ready(Ok(Message::binary(outgoing.encode())))),
            stream.map(move |message| Incoming::decode(message.map_err(broken)?).map_err(failed)),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(channel: u8, payload: impl ToString) -> Result<Incoming, Cause> {
        Incoming::decode(Message::binary([&[channel], payload.to_string().as_bytes()].concat()))
    }

    #[test]
    fn only_the_first_channel_is_output() {
        assert_eq!(decode(1, "shown").unwrap(), Incoming::Output("shown".into()));
        for channel in [0, 2, 4, 5, 6, 77] {
            assert_eq!(decode(channel, "hidden").unwrap(), Incoming::Other);
        }
    }

    #[test]
    fn a_status_ends_the_shell_unless_it_names_it_and_a_fault_has_no_exit_code() {
        let failure =
            |reason| json!({ "status": "Failure", "details": { "causes": [{ "reason": reason, "message": "9" }] } });
        assert_eq!(decode(3, json!({ "status": "Success", "metadata": { "shellId": "a" } })).unwrap(), Incoming::Other);
        assert_eq!(decode(3, json!({ "status": "Success", "metadata": {} })).unwrap(), Incoming::Exited(0));
        assert_eq!(decode(3, failure("ExitCode")).unwrap(), Incoming::Exited(9));
        assert!(decode(3, failure("InternalError")).is_err() && decode(3, "{").is_err() && decode(255, "").is_err());
    }
}
