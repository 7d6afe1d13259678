//! The arguments with which either agent proposes how to file a preflight.

use preflight_proto::v1::Proposal;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::show::clip;

const MAX_BYTES: usize = 500;

/// A name and some words. The words are asked for as text, and taken in any form.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Filing {
    /// A short name for the preflight.
    name: String,
    /// What it exercises, in a few words.
    #[serde(default)]
    #[schemars(with = "String", default = "String::new")]
    features: Value,
    /// The hardware that it is for.
    #[serde(default)]
    #[schemars(with = "String", default = "String::new")]
    target_label: Value,
    /// Anything else to find it by.
    #[serde(default)]
    #[schemars(with = "String", default = "String::new")]
    metadata: Value,
}

impl From<Filing> for Proposal {
    fn from(Filing { name, features, target_label, metadata }: Filing) -> Self {
        let label = |(key, value): (&str, Value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            (!value.is_null() && !text.is_empty()).then(|| (key.to_owned(), clip(&text, MAX_BYTES)))
        };
        let labels = [("features", features), ("target_label", target_label), ("metadata", metadata)];
        Self { name: clip(&name, MAX_BYTES), labels: labels.into_iter().filter_map(label).collect() }
    }
}
