//! What a container asks for, and what a node has.

use preflight_core::{
    labels,
    quantity::{self, ONE},
};
use serde_json::Value;

/// The resources that count accelerators.
pub const CHIPS: [&str; 2] = [labels::TPU_RESOURCE, labels::GPU_RESOURCE];

/// A quantity in billionths, capped so that sums cannot overflow. Zero if it is absent.
pub fn amount(value: &Value) -> u128 {
    quantity::billionths(value).unwrap_or(0).min(u128::from(u64::MAX) * ONE)
}

/// The [`amount`] that a container's `resources` ask for. A limit stands in for a missing request.
pub fn request(resources: &Value, name: &str) -> u128 {
    resources["requests"].get(name).or(resources["limits"].get(name)).map_or(0, amount)
}

/// The accelerators that a container's `resources` ask for.
pub fn chips(resources: &Value) -> u64 {
    (CHIPS.iter().map(|name| request(resources, name)).sum::<u128>() / ONE).try_into().unwrap_or(u64::MAX)
}
