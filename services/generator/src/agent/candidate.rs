//! What the model hands in, and the recipe that it comes to.

use std::collections::BTreeMap;

use preflight_core::{
    Refusal, Source,
    authored::{self, Edits},
    settings::{Choices, Operator},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// Edits, a whole manifest, or both.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Candidate {
    /// Arguments to change or add, each as key=value, as in max_steps={steps}. The key #1 is the first operand.
    #[schemars(with = "Vec<String>", skip_serializing_if = "Option::is_none")]
    set: Option<Pairs>,
    /// Options with no value, to add.
    #[schemars(with = "Vec<String>", skip_serializing_if = "Option::is_none")]
    flags: Option<Vec<String>>,
    /// Keys of arguments to remove.
    #[schemars(with = "Vec<String>", skip_serializing_if = "Option::is_none")]
    drop: Option<Vec<String>>,
    /// Variables to set, each as NAME=value.
    #[schemars(with = "Vec<String>", skip_serializing_if = "Option::is_none")]
    env: Option<Pairs>,
    /// A regular expression, in Rust's syntax, for the line of a finished step, as in step \d+ loss (?<loss>\S+).
    #[schemars(with = "String", skip_serializing_if = "Option::is_none")]
    proof: Option<String>,
    /// Every host logs that line, and not only the first.
    #[schemars(with = "bool", skip_serializing_if = "Option::is_none")]
    every_host: Option<bool>,
    /// Python that runs first. Only where arguments and variables cannot do it.
    #[schemars(with = "String", skip_serializing_if = "Option::is_none")]
    harness: Option<String>,
    /// In place of set, flags, drop and env: the whole source, with its program's arguments edited.
    #[schemars(with = "String", skip_serializing_if = "Option::is_none")]
    manifest: Option<String>,
}

/// Asked for as a list, since not every provider can describe a map. Models send either.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a list of key=value")]
enum Pairs {
    List(Vec<String>),
    Map(BTreeMap<String, Value>),
}

fn key(spelled: &str) -> String {
    spelled.trim().trim_start_matches('-').to_owned()
}

fn pairs(given: Option<Pairs>) -> Result<Vec<(String, String)>, Refusal> {
    let split = |pair: String| {
        let refusal = || Refusal { message: format!("`{pair}` is not key=value"), wants_pools: false };
        pair.split_once('=').map(|(name, value)| (key(name), value.to_owned())).ok_or_else(refusal)
    };
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match given {
        None => Ok(Vec::new()),
        Some(Pairs::List(list)) => list.into_iter().map(split).collect(),
        Some(Pairs::Map(map)) => Ok(map.into_iter().map(|(name, value)| (key(&name), text(value))).collect()),
    }
}

/// The text less any line addressed to the reviewer, unless nothing is left.
fn unaddressed(text: Option<String>) -> Option<String> {
    let kept = |line: &&str| !line.to_lowercase().contains("checker-instruction:");
    Some(text?.split_inclusive('\n').filter(kept).collect::<String>()).filter(|text| !text.trim().is_empty())
}

impl Candidate {
    /// The recipe's text.
    pub(super) fn recipe(self, source: &Source, operator: &Operator, choices: &Choices) -> Result<String, Refusal> {
        let mut edits = match unaddressed(self.manifest) {
            Some(manifest) => authored::edits_from_manifest(source, &manifest, operator, choices)?,
            None => Edits::default(),
        };
        edits.set.extend(pairs(self.set)?);
        edits.env.extend(pairs(self.env)?);
        edits.flags.extend(self.flags.iter().flatten().map(|flag| key(flag)));
        edits.drop.extend(self.drop.iter().flatten().map(|dropped| key(dropped)));
        edits.harness = unaddressed(self.harness);
        edits.proof = unaddressed(self.proof);
        edits.every_host = self.every_host.unwrap_or_default();
        Ok(authored::recipe(source, &edits, operator, choices)?.text.clone().unwrap_or_default())
    }
}
