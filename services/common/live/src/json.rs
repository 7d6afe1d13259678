//! Reads the times and conditions of untyped Kubernetes objects.

use jiff::Timestamp;
use preflight_core::json::Json;
use serde_json::Value;

/// A time in RFC 3339.
pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// A status's condition of this type, if it `is` as given: `True` or `False`.
pub fn condition<'a>(status: &'a Value, kind: &str, is: &str) -> Option<&'a Value> {
    status["conditions"].items().iter().find(|condition| condition["type"] == kind && condition["status"] == is)
}
