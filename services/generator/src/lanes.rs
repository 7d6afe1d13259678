//! A lock for each key, which lasts only while someone holds it or waits for it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tokio::sync::{Mutex as Lane, OwnedMutexGuard};

#[derive(Default)]
pub(crate) struct Lanes<T>(Mutex<HashMap<blake3::Hash, Weak<Lane<T>>>>);

impl<T: Default> Lanes<T> {
    /// Waits for those who came earlier with this key. The value is what the last of them left.
    pub(crate) async fn enter(&self, key: &[u8]) -> OwnedMutexGuard<T> {
        self.lane(blake3::hash(key)).lock_owned().await
    }

    fn lane(&self, key: blake3::Hash) -> Arc<Lane<T>> {
        let mut lanes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(lane) = lanes.get(&key).and_then(Weak::upgrade) {
            return lane;
        }
        lanes.retain(|_, lane| lane.strong_count() > 0);
        let lane = Arc::default();
        lanes.insert(key, Arc::downgrade(&lane));
        lane
    }
}
