//! What a pod spec asks of its node.

use preflight_core::{json::Json, labels};
use preflight_live::resources::{self, CHIPS};
use serde_json::{Value, json};

/// What its main containers ask for together, in billionths.
pub(crate) fn request(spec: &Value, resource: &str) -> u128 {
    spec["containers"].items().iter().map(|container| resources::request(&container["resources"], resource)).sum()
}

/// Whether the pod must share a pool with the rest of its gang. A slice that is formed on demand may span several.
pub(crate) fn needs_one_pool(spec: &Value) -> bool {
    let terms = spec["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].items();
    holds_chips(spec) && terms.iter().any(|term| term["topologyKey"] == labels::NODE_POOL)
}

/// Keeps a pod that holds chips to the nodes that meet a selector's requirement.
pub(crate) fn require_of_nodes(spec: &mut Value, requirement: &Value) {
    if !holds_chips(spec) {
        return;
    }
    let required = &mut spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let mut terms = required["nodeSelectorTerms"].items().to_vec();
    if terms.is_empty() {
        terms.push(json!({}));
    }
    // Terms are alternatives, so each must hold it.
    for term in &mut terms {
        term["matchExpressions"] = term["matchExpressions"].items().iter().chain([requirement]).cloned().collect();
    }
    required["nodeSelectorTerms"] = terms.into();
}

/// Whether a pod spec asks for accelerators.
pub(crate) fn holds_chips(spec: &Value) -> bool {
    CHIPS.iter().any(|resource| request(spec, resource) > 0)
}

/// A pod spec's containers, init containers first.
pub(crate) fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["initContainers"].items().iter().chain(spec["containers"].items())
}
