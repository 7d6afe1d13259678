//! Reads untyped Kubernetes objects, in which any field may be absent.

use jiff::Timestamp;
use preflight_core::labels;
use serde_json::Value;

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// An object's condition of this type, if it is true.
pub(crate) fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind && it["status"] == "True")
}

/// The accelerators that a container's `resources` ask for.
pub(crate) fn chips(resources: &Value) -> u64 {
    let count = |amount: &Value| amount.as_u64().or_else(|| text(amount).parse().ok());
    let asked = |name| count(&resources["limits"][name]).or_else(|| count(&resources["requests"][name]));
    [labels::TPU_RESOURCE, labels::GPU_RESOURCE].into_iter().find_map(asked).unwrap_or_default()
}
