//! What the controller remembers across restarts and leaders: JSON values, kept by the library.

use std::time::Duration;

use preflight_proto::v1::{GetSlotRequest, ListSlotsRequest, Slot, SwapSlotRequest};
use preflight_rpc::{LibraryClient, convert};
use serde::{Serialize, de::DeserializeOwned};
use tonic::Status;
use uuid::Uuid;

/// The controller's durable values, by key.
#[derive(Clone)]
pub struct State {
    library: LibraryClient,
    lifetime: Option<Duration>,
}

impl State {
    /// Values that last until they are removed.
    pub fn new(library: LibraryClient) -> Self {
        Self { library, lifetime: None }
    }

    /// The same values, but each one written through the result goes after this long.
    pub fn expiring(&self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self.clone() }
    }

    /// A value, if there is one.
    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Status> {
        self.slot(key).await?.as_ref().map(read).transpose()
    }

    /// The values whose keys start with `prefix`, each with its whole key.
    pub async fn list<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>, Status> {
        let (mut found, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = ListSlotsRequest { prefix: prefix.to_owned(), page_size: 1000, page_token };
            let page = self.library.clone().list_slots(request).await?.into_inner();
            for slot in page.slots {
                let value = read(&slot)?;
                found.push((slot.key, value));
            }
            if page.next_page_token.is_empty() {
                return Ok(found);
            }
            page_token = page.next_page_token;
        }
    }

    /// Replaces a value with what `change` makes of it, which is asked again if someone else wrote first. `None` stands
    /// for no value. Returns the new one.
    pub async fn update<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        mut change: impl FnMut(Option<T>) -> Option<T>,
    ) -> Result<Option<T>, Status> {
        let mut slot = self.slot(key).await?;
        loop {
            let changed = change(slot.as_ref().map(read).transpose()?);
            let value = changed.as_ref().map(serde_json::to_vec).transpose().map_err(|error| damaged(key, &error))?;
            let request = SwapSlotRequest {
                key: key.to_owned(),
                revision: slot.map_or(0, |slot| slot.revision),
                value,
                lifetime: self.lifetime.map(convert::duration),
                request_id: Uuid::new_v4().to_string(),
            };
            let reply = self.library.clone().swap_slot(request).await?.into_inner();
            if reply.swapped {
                return Ok(changed);
            }
            slot = reply.slot;
        }
    }

    /// Sets a value, whatever was there.
    pub async fn put<T: Serialize + DeserializeOwned + Clone>(&self, key: &str, value: &T) -> Result<(), Status> {
        self.update(key, |_| Some(value.clone())).await.map(drop)
    }

    /// Removes a value, if there is one.
    pub async fn remove(&self, key: &str) -> Result<(), Status> {
        self.update::<serde_json::Value>(key, |_| None).await.map(drop)
    }

    async fn slot(&self, key: &str) -> Result<Option<Slot>, Status> {
        Ok(self.library.clone().get_slot(GetSlotRequest { key: key.to_owned() }).await?.into_inner().slot)
    }
}

fn read<T: DeserializeOwned>(slot: &Slot) -> Result<T, Status> {
    serde_json::from_slice(&slot.value).map_err(|error| damaged(&slot.key, &error))
}

fn damaged(key: &str, error: &serde_json::Error) -> Status {
    Status::data_loss(format!("the controller's record {key} is not as expected: {error}"))
}
