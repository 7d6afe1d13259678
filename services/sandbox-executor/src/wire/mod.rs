//! What the executor and a sandbox's agent say to each other, over the agent's standard input and output.
//!
//! One byte stream carries everything, cluster connections included, so a sandbox needs no socket or shared folder.

pub mod tunnel;

use std::{collections::BTreeMap, io};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use preflight_proto::v1::SandboxWindow;
use prost::{Message, Oneof};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
};
use tokio_util::{
    codec::{FramedRead, LengthDelimitedCodec},
    task::AbortOnDropHandle,
};

use crate::limits::MAX_FILE_BYTES;

/// The first argument that makes the binary an agent. Its number changes with the frames, so that a binary of
/// another version refuses to start and does not misread them.
pub const AGENT_ARGUMENT: &str = "__sandbox-agent-1";

/// Follows [`AGENT_ARGUMENT`] when the agent is the first process of a jail.
pub const JAILED_ARGUMENT: &str = "jailed";

/// The most read from a pipe or socket at once.
pub const CHUNK: usize = 64 * 1024;

#[derive(Clone, PartialEq, Oneof)]
pub enum Frame {
    /// The executor's first frame. Answered by `Done`.
    #[prost(message, tag = "1")]
    Setup(Setup),
    /// Answered by output, then `Exited`.
    #[prost(message, tag = "2")]
    Start(Start),
    /// Empty at the end of input. No more is sent until `InputTaken`.
    #[prost(bytes = "bytes", tag = "3")]
    Input(Bytes),
    #[prost(message, tag = "4")]
    Resize(SandboxWindow),
    #[prost(message, tag = "5")]
    Kill(()),
    /// Answered by `Done` or `Refused`.
    #[prost(message, tag = "6")]
    Upload(Upload),
    /// Answered by `Done` with the file, or `Refused`.
    #[prost(message, tag = "7")]
    Download(Download),

    #[prost(bytes = "bytes", tag = "8")]
    Done(Bytes),
    #[prost(string, tag = "9")]
    Refused(String),
    #[prost(bytes = "bytes", tag = "10")]
    Stdout(Bytes),
    #[prost(bytes = "bytes", tag = "11")]
    Stderr(Bytes),
    #[prost(message, tag = "12")]
    InputTaken(()),
    #[prost(int32, tag = "13")]
    Exited(i32),
    /// A command has connected to the cluster port.
    #[prost(uint64, tag = "14")]
    Connected(u64),

    #[prost(message, tag = "15")]
    Tunnel(tunnel::Packet),
}

#[derive(Clone, PartialEq, Message)]
struct Envelope {
    #[prost(oneof = "Frame", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15")]
    frame: Option<Frame>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Setup {
    /// The whole environment of a command, before its own variables.
    #[prost(btree_map = "string, string", tag = "1")]
    pub env: BTreeMap<String, String>,
    /// Unset if there is no jail.
    #[prost(message, optional, tag = "2")]
    pub jail: Option<Confinement>,
}

/// What the agent enforces from inside a jail.
#[derive(Clone, PartialEq, Message)]
pub struct Confinement {
    /// Unset where a cgroup counts processes.
    #[prost(uint64, optional, tag = "1")]
    pub processes: Option<u64>,
    #[prost(uint64, tag = "2")]
    pub memory_bytes: u64,
    /// The namespace that kubectl uses by default.
    #[prost(string, tag = "3")]
    pub namespace: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Start {
    /// Unset for a shell that reads its input.
    #[prost(string, optional, tag = "1")]
    pub script: Option<String>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub env: BTreeMap<String, String>,
    #[prost(message, optional, tag = "3")]
    pub window: Option<SandboxWindow>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Upload {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub data: Bytes,
    #[prost(bool, tag = "3")]
    pub executable: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Download {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(uint64, tag = "2")]
    pub max_bytes: u64,
}

/// One end of the stream. Dropping it closes the stream, which ends the other end.
pub struct Link {
    reader: FramedRead<Box<dyn AsyncRead + Send + Unpin>, LengthDelimitedCodec>,
    sender: mpsc::Sender<Frame>,
    _writer: AbortOnDropHandle<()>,
}

impl Link {
    pub fn new(read: impl AsyncRead + Send + Unpin + 'static, write: impl AsyncWrite + Send + Unpin + 'static) -> Self {
        let mut codec = LengthDelimitedCodec::builder();
        codec.max_frame_length(MAX_FILE_BYTES + CHUNK);
        let (sender, mut frames) = mpsc::channel(16);
        let mut sink = codec.new_write(write);
        let writer = tokio::spawn(async move {
            while let frame @ Some(_) = frames.recv().await {
                if sink.send(Bytes::from(Envelope { frame }.encode_to_vec())).await.is_err() {
                    break;
                }
            }
        });
        Self { reader: codec.new_read(Box::new(read)), sender, _writer: AbortOnDropHandle::new(writer) }
    }

    pub fn sender(&self) -> mpsc::Sender<Frame> {
        self.sender.clone()
    }

    /// A broken stream is reported by `receive`.
    pub async fn send(&mut self, frame: Frame) {
        let _ = self.sender.send(frame).await;
    }

    /// The next frame. Safe to cancel.
    pub async fn receive(&mut self) -> io::Result<Frame> {
        let bytes = self.reader.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        Envelope::decode(bytes.freeze())?.frame.ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}
