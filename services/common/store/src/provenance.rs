//! The JSON file that goes with a preflight's manifest.

use preflight_proto::v1::{Entry, Preflight};
use serde_json::{Map, Value, json};

use crate::entry;

const FORMAT_VERSION: u32 = 1;

/// The entry's canonical JSON, with the preflight's fields at the top and its manifest left to the other file.
pub fn write(entry: &Entry) -> Value {
    let mut provenance =
        json!({"formatVersion": FORMAT_VERSION, "name": entry::name(entry), "fingerprint": entry::fingerprint(entry)});
    if let Value::Object(fields) = json!(Entry { preflight: None, ..entry.clone() }) {
        fields.into_iter().for_each(|(key, value)| provenance[key] = value);
    }
    provenance["changes"] = json!(entry.preflight.as_ref().map(|preflight| &preflight.changes));
    provenance
}

/// The entry that the two files claim to be, or what is wrong with the JSON one.
pub fn read(provenance: &str, manifest: String) -> Result<Entry, String> {
    let malformed = |error: serde_json::Error| format!("is malformed: {:.200}", error.to_string());
    let mut fields: Map<String, Value> = serde_json::from_str(provenance).map_err(malformed)?;
    if fields.remove("formatVersion") != Some(FORMAT_VERSION.into()) {
        return Err(format!("does not have formatVersion {FORMAT_VERSION}, which is the one that this version reads"));
    }
    let own: Map<_, _> =
        ["name", "fingerprint", "changes"].iter().filter_map(|key| fields.remove_entry(*key)).collect();
    let preflight = Preflight { manifest, ..serde_json::from_value(own.into()).map_err(malformed)? };
    Ok(Entry { preflight: Some(preflight), ..serde_json::from_value(fields.into()).map_err(malformed)? })
}
