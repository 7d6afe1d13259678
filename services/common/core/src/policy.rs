//! The cluster's rules, as data. `docs/policy.md` describes the format.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{Refusal, glob, labels, yaml};

/// The cluster's rules, as `--cluster-policy` gives them.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    pub(crate) labels: Edits<BTreeMap<String, String>>,
    pub(crate) annotations: Edits<BTreeMap<String, String>>,
    pub(crate) node_selector: Edits<BTreeMap<String, String>>,
    pub(crate) tolerations: Edits<Vec<serde_json::Map<String, Value>>>,
    pub(crate) queue: Option<String>,
    pub(crate) priority_class: Option<String>,
    pub(crate) allow: Allowances,
}

/// What to add, and the keys to drop.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Edits<T: Default> {
    pub add: T,
    pub drop: Vec<String>,
}

/// What may survive from a source. Every name may hold `*`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Allowances {
    pub secrets: Vec<String>,
    pub read_only_claims: Vec<String>,
    pub read_only_buckets: Vec<String>,
    /// Source namespaces.
    pub host_access_from: Vec<String>,
}

impl Policy {
    /// Reads a policy file.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let policy = yaml::read_as::<Option<Self>>(text)?.unwrap_or_default();
        let selectors = &policy.node_selector;
        for label in [labels::TPU_ACCELERATOR, labels::TPU_TOPOLOGY, labels::GPU_ACCELERATOR] {
            if selectors.add.contains_key(label) || glob::any(&selectors.drop, label) {
                return Err(Refusal::at(
                    "nodeSelector",
                    format!("{label} says what hardware is tested, so it cannot change"),
                ));
            }
        }
        if let Some(label) = policy.labels.add.keys().find(|key| key.starts_with(labels::PREFIX)) {
            return Err(Refusal::at("labels", format!("{label} is Preflight's own")));
        }
        Ok(policy)
    }

    /// Whether it adds this key to the pods' node selectors.
    pub fn selects_by(&self, key: &str) -> bool {
        self.node_selector.add.contains_key(key)
    }
}
