//! One module for each group of commands.

pub mod certificates;
pub mod completion;
pub mod derivations;
pub mod derive;
pub mod doctor;
mod gaps;
pub mod judge;
mod learned;
pub mod library;
pub mod lookup;
pub mod sandbox;
pub mod serve;
mod sync;
mod transfer;

use tonic::Status;

/// Gathers pages, given as items and the next token, until there are `limit` items. Also returns the token left over.
async fn gather<T>(
    limit: Option<u32>,
    mut page: impl AsyncFnMut(i32, String) -> Result<(Vec<T>, String), Status>,
) -> Result<(Vec<T>, String), Status> {
    let limit = limit.map_or(usize::MAX, |limit| limit as usize);
    let (mut items, mut token) = (Vec::new(), String::new());
    loop {
        let (more, next) = page(preflight_rpc::convert::count(limit - items.len()), token).await?;
        items.extend(more);
        if next.is_empty() || items.len() >= limit {
            return Ok((items, next));
        }
        token = next;
    }
}
