//! Connections carried inside the link. Both ends run this same code.
//!
//! Each chunk is acknowledged before the next is sent, so a command that stops reading holds up only its own
//! connection, and neither end buffers more than a chunk for it.

use std::{collections::HashMap, sync::Arc};

use bytes::{Bytes, BytesMut};
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{Notify, mpsc},
};
use tokio_util::task::AbortOnDropHandle;

use super::{CHUNK, Frame};

/// Connections open at once from one sandbox, which also bounds its watches and followed logs.
const MAX_OPEN: usize = 32;

/// Data; or, with none, the acknowledgement of data; or the end.
#[derive(Clone, PartialEq, Message)]
pub struct Packet {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(bytes = "bytes", tag = "2")]
    data: Bytes,
    #[prost(bool, tag = "3")]
    closed: bool,
}

/// The connections of one command. Dropping it closes them.
pub struct Tunnels {
    link: mpsc::Sender<Frame>,
    open: HashMap<u64, Tunnel>,
}

struct Tunnel {
    incoming: Option<mpsc::Sender<Bytes>>,
    acknowledged: Arc<Notify>,
    task: AbortOnDropHandle<()>,
}

impl Tunnels {
    pub fn new(link: mpsc::Sender<Frame>) -> Self {
        Self { link, open: HashMap::new() }
    }

    /// Joins a stream to the other end's stream of the same id. If too many are open, closes both.
    pub async fn open(&mut self, id: u64, stream: impl AsyncRead + AsyncWrite + Send + 'static) {
        let link = self.link.clone();
        let packet = move |data, closed| Frame::Tunnel(Packet { id, data, closed });
        self.open.retain(|_, tunnel| !tunnel.task.is_finished());
        if self.open.len() >= MAX_OPEN {
            let _ = link.send(packet(Bytes::new(), true)).await;
            return;
        }

        let (incoming, mut chunks) = mpsc::channel::<Bytes>(1);
        let acknowledged = Arc::new(Notify::new());
        let taken = acknowledged.clone();
        let task = tokio::spawn(async move {
            let (mut read, mut write) = tokio::io::split(stream);
            let outward = async {
                let mut buffer = BytesMut::with_capacity(CHUNK);
                while (&mut read).take(CHUNK as u64).read_buf(&mut buffer).await.is_ok_and(|count| count > 0) {
                    let _ = link.send(packet(buffer.split().freeze(), false)).await;
                    taken.notified().await;
                    buffer.reserve(CHUNK);
                }
            };
            let inward = async {
                while let Some(chunk) = chunks.recv().await
                    && write.write_all(&chunk).await.is_ok()
                {
                    let _ = link.send(packet(Bytes::new(), false)).await;
                }
            };
            tokio::select! { () = outward => {}, () = inward => {} }
            let _ = link.send(packet(Bytes::new(), true)).await;
        });
        self.open.insert(id, Tunnel { incoming: Some(incoming), acknowledged, task: AbortOnDropHandle::new(task) });
    }

    pub fn deliver(&mut self, Packet { id, data, closed }: Packet) {
        let Some(tunnel) = self.open.get_mut(&id) else { return };
        if closed || data.len() > CHUNK {
            tunnel.incoming = None;
        } else if data.is_empty() {
            tunnel.acknowledged.notify_one();
        } else {
            // The queue is full only if the other end did not wait, and then the connection ends.
            tunnel.incoming.take_if(|incoming| incoming.try_send(data).is_err());
        }
    }
}
