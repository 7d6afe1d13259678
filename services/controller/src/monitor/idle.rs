//! Requests for runs that nobody is waiting for.

use std::time::Duration;

use preflight_proto::v1::{Derivation, DeriveRequest, IdleSlice, Options};
use preflight_rpc::convert;

const PREFIX: &str = "idle/";
/// The nodes are free, so this need only cover the scheduler's own delay.
const QUEUE_TIMEOUT: Duration = Duration::from_mins(2);

/// It lacks only what to run. An empty pool or version means any.
pub(crate) fn request(pool: &str, node_version: &str) -> DeriveRequest {
    let options = Options {
        idle_slice: Some(IdleSlice { pool: pool.to_owned(), node_version: node_version.to_owned() }),
        queue_timeout: Some(convert::duration(QUEUE_TIMEOUT)),
        no_model: true,
        ..Options::default()
    };
    let request_id = format!("{PREFIX}{}", uuid::Uuid::new_v4());
    DeriveRequest { request_id, options: Some(options), ..DeriveRequest::default() }
}

/// Whether such a request made it, so that it stands for no job.
pub(crate) fn asked_for(derivation: &Derivation) -> bool {
    derivation.request_id.starts_with(PREFIX)
}
