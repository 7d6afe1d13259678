//! The controller's slots. They lie under a prefix of their own, apart from those that the library itself keeps.

use preflight_proto::v1::{ListSlotsRequest, ListSlotsResponse, Slot, SwapSlotRequest, SwapSlotResponse};
use preflight_rpc::{convert, status::invalid};
use preflight_store::SlotChange;
use prost::Message;
use tonic::Status;

use crate::{Library, failed, page};

const PREFIX: &str = "controller/";
const MAX_KEY_BYTES: usize = 512;
const MAX_VALUE_BYTES: usize = 256 << 10;
/// So many of the largest values fit in half a message.
const READ_AT_ONCE: u16 = 32;
const PAGE_BYTES: usize = 4 << 20;

fn prefixed(key: &str) -> Result<String, Status> {
    if key.is_empty() || key.len() > MAX_KEY_BYTES {
        return Err(invalid(format!("a slot's key must have from 1 to {MAX_KEY_BYTES} bytes")));
    }
    Ok(format!("{PREFIX}{key}"))
}

/// What is stored is the request that wrote it. Returns the slot as its caller knows it, and that request's id.
fn opened(stored: Slot) -> Result<(Slot, String), Status> {
    let written = SwapSlotRequest::decode(stored.value.as_slice()).map_err(|error| failed(error.into()))?;
    let slot = Slot { key: written.key, value: written.value.unwrap_or_default(), revision: stored.revision };
    Ok((slot, written.request_id))
}

impl Library {
    pub(crate) async fn controller_slot(&self, key: &str) -> Result<Option<(Slot, String)>, Status> {
        self.store.slot(prefixed(key)?).await.map_err(failed)?.map(opened).transpose()
    }

    pub(crate) async fn controller_slots(&self, request: ListSlotsRequest) -> Result<ListSlotsResponse, Status> {
        let (size, prefix) = (page(request.page_size, "")?.size, format!("{PREFIX}{}", request.prefix));
        let mut response = ListSlotsResponse { slots: Vec::new(), next_page_token: request.page_token };
        let (mut left, mut bytes) = (size, 0);
        while left > 0 && bytes < PAGE_BYTES {
            let (after, most) = (format!("{PREFIX}{}", response.next_page_token), left.min(READ_AT_ONCE));
            let stored = self.store.slots(prefix.clone(), after, most).await.map_err(failed)?;
            let last = stored.len() < most.into();
            for slot in stored {
                bytes += slot.value.len();
                let (slot, _) = opened(slot)?;
                response.next_page_token.clone_from(&slot.key);
                response.slots.push(slot);
            }
            if last {
                response.next_page_token.clear();
                break;
            }
            left -= most;
        }
        Ok(response)
    }

    pub(crate) async fn swap_controller_slot(&self, request: SwapSlotRequest) -> Result<SwapSlotResponse, Status> {
        let lifetime = request.lifetime.map(|lifetime| convert::from_duration(lifetime).filter(|it| !it.is_zero()));
        let lifetime =
            lifetime.map(|it| it.ok_or_else(|| invalid("a slot's lifetime must be above zero"))).transpose()?;
        let change = match &request.value {
            Some(value) if value.len() > MAX_VALUE_BYTES || request.request_id.len() > MAX_KEY_BYTES => {
                return Err(invalid("a slot's value may have at most 256 KiB, and a request_id 512 bytes"));
            }
            Some(_) => SlotChange::Put { value: request.encode_to_vec(), lifetime },
            None => SlotChange::Delete,
        };
        let SwapSlotRequest { key, revision, value, request_id, .. } = request;
        if let Some(revision) = self.store.swap_slot(prefixed(&key)?, revision, change).await.map_err(failed)? {
            return Ok(SwapSlotResponse { swapped: true, slot: value.map(|value| Slot { key, value, revision }) });
        }
        let (slot, writer) = self.controller_slot(&key).await?.unzip();
        let repeated = !request_id.is_empty() && writer.map_or(value.is_none(), |writer| writer == request_id);
        Ok(SwapSlotResponse { swapped: repeated, slot })
    }
}
