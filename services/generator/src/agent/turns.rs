//! Identical requests ask the agent one at a time, so that all but the first find what it learned.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use preflight_proto::v1::{CheckRequest, Level};
use prost::Message;
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<[u8; 32], Weak<Queue<()>>>>);

impl Turns {
    /// Below the hardware level nothing is learned, so there is nothing to wait for.
    pub(super) async fn take(&self, request: &CheckRequest) -> Option<OwnedMutexGuard<()>> {
        if request.level() != Level::Hardware {
            return None;
        }
        let queue = {
            let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            queues.retain(|_, queue| queue.strong_count() > 0);
            let slot = queues.entry(Sha256::digest(request.encode_to_vec()).into()).or_default();
            let queue: Arc<_> = slot.upgrade().unwrap_or_default();
            *slot = Arc::downgrade(&queue);
            queue
        };
        Some(queue.lock_owned().await)
    }
}
