//! Messages in the store's slots, changed by compare-and-swap.

use std::time::Duration;

use jiff::Timestamp;
use preflight_store::SlotChange;
use prost::Message;
use tonic::Status;

use crate::{Library, failed};

/// A message that has a slot. An empty slot reads as its default.
pub(crate) trait Cell: Message + Default + Clone + PartialEq {
    const PREFIX: &str;

    /// How long it is kept after it is written.
    fn lifetime(&self) -> Option<Duration>;
}

impl Library {
    async fn revised<T: Cell>(&self, name: &str) -> Result<(T, i64), Status> {
        match self.store.slot(format!("{}{name}", T::PREFIX)).await.map_err(failed)? {
            Some(slot) => Ok((T::decode(&*slot.value).map_err(|error| failed(error.into()))?, slot.revision)),
            None => Ok((T::default(), 0)),
        }
    }

    pub(crate) async fn cell<T: Cell>(&self, name: &str) -> Result<T, Status> {
        Ok(self.revised(name).await?.0)
    }

    /// Applies a rule, and starts again if someone else got there first. Nothing is written if nothing changes.
    pub(crate) async fn change<T: Cell>(&self, name: &str, rule: impl Fn(&mut T, Timestamp)) -> Result<T, Status> {
        loop {
            let (read, revision) = self.revised::<T>(name).await?;
            let mut cell = read.clone();
            rule(&mut cell, self.store.now().await.map_err(failed)?);
            if cell == read {
                return Ok(cell);
            }
            let change = SlotChange::Put { value: cell.encode_to_vec(), lifetime: cell.lifetime() };
            if self.store.swap_slot(format!("{}{name}", T::PREFIX), revision, change).await.map_err(failed)?.is_some() {
                return Ok(cell);
            }
        }
    }
}
