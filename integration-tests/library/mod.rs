//! The library on either store, and moving it from one to the other.

mod benchmarks;
mod stores;
mod transfer;

use preflight_proto::v1::Item;
use preflight_testbed::redis::Redis;

use crate::support::{Preflight, assert_says};

fn on_redis(redis: &Redis) -> Preflight {
    Preflight::new().env("PREFLIGHT_REDIS_URL", redis.url()).env("PREFLIGHT_REDIS_TIMEOUT", "3m")
}

/// The lines of an export that holds these items.
fn archive(items: impl Iterator<Item = Item>, count: usize) -> impl Iterator<Item = String> {
    let items = items.map(|item| serde_json::to_string(&item).unwrap());
    let lines = [r#"{"preflightLibraryFormat":1}"#.to_owned()].into_iter().chain(items);
    lines.chain([format!(r#"{{"itemCount":{count}}}"#)]).map(|line| line + "\n")
}
