//! Reads untyped Kubernetes objects, in which any field may be absent.

use jiff::Timestamp;
use serde_json::Value;

/// The items of an array; none if it is absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string; empty if it is absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A time in RFC 3339.
pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// A status's condition of this type, if it `is` as given: `True` or `False`.
pub fn condition<'a>(status: &'a Value, kind: &str, is: &str) -> Option<&'a Value> {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == kind && condition["status"] == is)
}
