//! Runs a command, and answers with an event stream.

use std::{io, os::unix::process::ExitStatusExt, process::Stdio, time::Duration};

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tokio::{process::Child, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::ReaderStream;

use super::require;
use crate::{
    Call, World,
    reply::{Outcome, Reply},
};

/// One message of an event stream.
#[derive(Clone, Debug)]
pub enum Frame {
    /// An event of this type, such as `chunk`.
    Event(&'static str, Value),
    /// An exception of this name, such as `throttlingException`.
    Exception(&'static str),
}

impl Frame {
    /// The `contentDelta` for this standard output.
    pub fn stdout(text: &str) -> Self {
        Self::Event("chunk", json!({ "contentDelta": { "stdout": text } }))
    }

    /// A `contentStop`.
    pub fn stop(exit_code: i32, status: &str) -> Self {
        Self::Event("chunk", json!({ "contentStop": { "exitCode": exit_code, "status": status } }))
    }

    fn encode(self) -> Bytes {
        let (kind, header, name, body) = match self {
            Self::Event(name, body) => ("event", ":event-type", name, body),
            Self::Exception(name) => ("exception", ":exception-type", name, json!({ "message": "a scripted fault" })),
        };
        let headers = [(":message-type", kind), (header, name), (":content-type", "application/json")];
        let headers = headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
        let mut bytes = Vec::new();
        write_message_to(&Message::new_from_parts(headers.into(), body.to_string()), &mut bytes).unwrap();
        bytes.into()
    }
}

/// Each frame goes in two pieces, since a network keeps no boundaries.
fn reply(frames: impl Stream<Item = Frame> + Send + 'static) -> Reply {
    let pieces = frames.map(Frame::encode).flat_map(|frame| stream::iter([frame.slice(..7), frame.slice(7..)]));
    let body = StreamBody::new(pieces.map(|piece| io::Result::Ok(hyper::body::Frame::data(piece))));
    let reply = http::Response::builder().header("content-type", "application/vnd.amazon.eventstream");
    reply.body(body.boxed_unsync()).unwrap()
}

pub fn scripted(frames: Vec<Frame>) -> Reply {
    reply(stream::iter(frames))
}

pub async fn invoke(world: &World, call: &Call) -> Outcome {
    let body = call.json();
    let (text, seconds) = (body["command"].as_str().unwrap_or_default(), body["timeout"].as_u64().unwrap_or(300));
    require((1..=65_536).contains(&text.len()), "command")?;
    require((1..=3600).contains(&seconds), "timeout")?;
    let mut command = super::vm(world, call).await?.command();
    command.args(["/bin/sh", "-c", text]).process_group(0);
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (frames, stream) = mpsc::channel(4);
    tokio::spawn(watch(child, Duration::from_secs(seconds), frames));
    Ok(reply(ReceiverStream::new(stream)))
}

/// If the caller leaves, the command is not killed, but its output is closed.
async fn watch(mut child: Child, timeout: Duration, frames: mpsc::Sender<Frame>) {
    let group = Pid::from_raw(child.id().unwrap() as i32).unwrap();
    let delta = |name: &'static str| {
        move |data: io::Result<Bytes>| {
            Frame::Event("chunk", json!({ "contentDelta": { name: String::from_utf8_lossy(&data.unwrap()) } }))
        }
    };
    let stdout = ReaderStream::with_capacity(child.stdout.take().unwrap(), 30_000).map(delta("stdout"));
    let stderr = ReaderStream::new(child.stderr.take().unwrap()).map(delta("stderr"));
    let start = stream::iter([Frame::Event("chunk", json!({ "contentStart": {} }))]);
    let running = async {
        let mut output = start.chain(stream::select(stdout, stderr));
        while let Some(frame) = output.next().await
            && frames.send(frame).await.is_ok()
        {}
        drop(output);
        child.wait().await.unwrap()
    };
    let stop = match tokio::time::timeout(timeout, running).await {
        Ok(status) => Frame::stop(status.code().unwrap_or_else(|| 128 + status.signal().unwrap()), "COMPLETED"),
        Err(_) => {
            let _ = kill_process_group(group, Signal::KILL);
            Frame::stop(-1, "TIMED_OUT")
        }
    };
    let _ = frames.send(stop).await;
}
