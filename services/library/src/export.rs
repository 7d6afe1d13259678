//! Everything in the library, a page at a time.

use preflight_proto::v1::{ExportItemsResponse, Item};
use preflight_rpc::status::invalid;
use preflight_store::Kind;
use tonic::Status;

use crate::{Library, failed};

/// A token is the index of a kind, and the last position given of that kind.
fn parse(token: &str) -> Option<(usize, i64)> {
    if token.is_empty() {
        return Some((0, 0));
    }
    let (kind, position) = token.split_once('.')?;
    Some((kind.parse().ok().filter(|kind| *kind < Kind::ALL.len())?, position.parse().ok()?))
}

impl Library {
    pub(crate) async fn export(&self, token: &str) -> Result<ExportItemsResponse, Status> {
        let (first, after) = parse(token).ok_or_else(|| invalid("page_token is not one that an earlier page gave"))?;
        for (index, kind) in Kind::ALL.into_iter().enumerate().skip(first) {
            let rows = self.store.oldest(kind, if index == first { after } else { 0 }).await.map_err(failed)?;
            if let Some((last, _)) = rows.last() {
                let next_page_token = format!("{index}.{last}");
                let items = rows.into_iter().map(|(_, item)| Item { item: Some(item) }).collect();
                return Ok(ExportItemsResponse { items, next_page_token });
            }
        }
        Ok(ExportItemsResponse::default())
    }
}
