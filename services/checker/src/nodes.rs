//! Which nodes a pod could use, by the scheduler's own filters.

use std::collections::BTreeMap;

use kube::{ResourceExt, api::DynamicObject};
use preflight_core::{json::Json, labels};
use preflight_judge::observations::Supply;
use preflight_live::{
    json::condition,
    resources::{CHIPS, amount},
};
use serde_json::Value;

use crate::spec::{needs_one_pool, request};

/// Taints that Kubernetes, GKE or an autoscaler puts on a node for a time.
const PASSING_TAINTS: [&str; 6] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "cloud.google.com/impending-node-termination",
    "ToBeDeletedByClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
];

/// By name.
pub(crate) type Nodes = BTreeMap<String, Node>;

/// As much of a node as placing a pod needs.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Node {
    pub labels: BTreeMap<String, String>,
    pub version: String,
    pub ready: bool,
    cordoned: bool,
    taints: Vec<Value>,
    /// In billionths, as all amounts here are.
    allocatable: BTreeMap<String, u128>,
    installed_chips: u128,
}

impl Node {
    pub(crate) fn read(node: &DynamicObject) -> Self {
        let (spec, status) = (&node.data["spec"], &node.data["status"]);
        let allocatable = status["allocatable"].entries();
        Self {
            labels: node.labels().clone(),
            version: status["nodeInfo"]["kubeletVersion"].text().to_owned(),
            ready: condition(status, "Ready", "True").is_some(),
            cordoned: spec["unschedulable"] == true,
            taints: spec["taints"].items().iter().filter(|it| it["effect"] != "PreferNoSchedule").cloned().collect(),
            allocatable: allocatable.map(|(name, value)| (name.clone(), amount(value))).collect(),
            installed_chips: CHIPS.iter().map(|resource| amount(&status["capacity"][resource])).sum(),
        }
    }

    pub(crate) fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    pub(crate) fn pool(&self) -> &str {
        self.label(labels::NODE_POOL)
    }

    /// The label that names its accelerator, or empty.
    pub(crate) fn accelerator(&self) -> &str {
        self.label(labels::TPU_ACCELERATOR).max(self.label(labels::GPU_ACCELERATOR))
    }

    /// Chips that pods may use, in billionths.
    pub(crate) fn chips(&self) -> u128 {
        CHIPS.iter().filter_map(|resource| self.allocatable.get(*resource)).sum()
    }

    /// Whether the pod's selectors pick it, and it is of the sort that has chips if the pod needs some.
    pub(crate) fn matches(&self, name: &str, spec: &Value) -> bool {
        let mut selector = spec["nodeSelector"].entries();
        let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let terms = required["nodeSelectorTerms"].items();
        let meets = |term: &Value| {
            term["matchExpressions"].items().iter().all(|rule| holds(rule, self.labels.get(rule["key"].text())))
                && term["matchFields"].items().iter().all(|rule| holds(rule, Some(&name.to_owned())))
        };
        let equipped = |(resource, label): (&str, &str)| {
            request(spec, resource) == 0 || self.allocatable.contains_key(resource) || self.labels.contains_key(label)
        };
        selector.all(|(key, value)| self.labels.get(key).is_some_and(|label| label == value.text()))
            && (terms.is_empty() || terms.iter().any(meets))
            && CHIPS.into_iter().zip([labels::TPU_ACCELERATOR, labels::GPU_ACCELERATOR]).all(equipped)
    }

    /// Whether it takes new pods now.
    pub(crate) fn is_open(&self) -> bool {
        self.ready && !self.cordoned
    }

    /// Whether it is open, and is not about to be repaired or removed.
    pub(crate) fn is_settled(&self) -> bool {
        self.is_open() && !self.taints.iter().any(is_passing)
    }

    /// How many such pods it could hold if it were empty and well.
    pub(crate) fn room(&self, spec: &Value) -> u32 {
        if !self.taints.iter().all(|taint| tolerates(spec, taint)) {
            return 0;
        }
        let fits = ["cpu", "memory", "ephemeral-storage"].into_iter().chain(CHIPS).filter_map(|resource| {
            let need = request(spec, resource);
            let have = self.allocatable.get(resource).copied().or(CHIPS.contains(&resource).then_some(0))?;
            Some(have.checked_div(need)?.try_into().unwrap_or(u32::MAX))
        });
        fits.min().unwrap_or(u32::MAX)
    }
}

fn holds(rule: &Value, label: Option<&String>) -> bool {
    let listed = label.is_some_and(|label| rule["values"].items().iter().any(|value| value == label));
    let numbers = || Some((label?.parse::<i64>().ok()?, rule["values"][0].text().parse::<i64>().ok()?));
    match rule["operator"].text() {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => label.is_some(),
        "DoesNotExist" => label.is_none(),
        "Gt" => numbers().is_some_and(|(label, bound)| label > bound),
        "Lt" => numbers().is_some_and(|(label, bound)| label < bound),
        _ => false,
    }
}

fn is_passing(taint: &Value) -> bool {
    PASSING_TAINTS.iter().any(|prefix| taint["key"].text().starts_with(prefix))
}

fn tolerates(spec: &Value, taint: &Value) -> bool {
    let key = taint["key"].text();
    let agrees = |toleration: &Value, field| toleration[field].text().is_empty() || toleration[field] == taint[field];
    // GKE gives a pod a toleration for each accelerator that it asks for.
    CHIPS.contains(&key) && request(spec, key) > 0
        || is_passing(taint)
        || spec["tolerations"].items().iter().any(|toleration| {
            agrees(toleration, "key")
                && agrees(toleration, "effect")
                && (toleration["operator"] == "Exists" || toleration["value"].text() == taint["value"].text())
        })
}

/// The nodes that match a pod, by pool.
pub(crate) fn pools_for<'a>(nodes: &'a Nodes, spec: &Value) -> BTreeMap<&'a str, Vec<(&'a String, &'a Node)>> {
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for (name, node) in nodes.iter().filter(|(name, node)| node.matches(name, spec)) {
        pools.entry(node.pool()).or_default().push((name, node));
    }
    pools
}

/// The nodes that pods like this one could use.
pub(crate) fn supply(nodes: &Nodes, spec: &Value, since: u64) -> Supply {
    let pools = pools_for(nodes, spec);
    let rooms = pools.values().map(|pool| pool.iter().map(|(_, node)| node.room(spec)).fold(0, u32::saturating_add));
    let room = rooms.reduce(if needs_one_pool(spec) { u32::max } else { u32::saturating_add });
    let need: u128 = CHIPS.iter().map(|resource| request(spec, resource)).sum();
    let short = pools.values().flat_map(|pool| {
        let usual = pool.iter().map(|(_, node)| node.chips().max(node.installed_chips)).fold(0, u128::max);
        pool.iter().filter(move |(_, node)| node.ready && node.chips() < need && need <= usual)
    });
    Supply {
        matching: pools.values().map(|pool| pool.len() as u32).sum(),
        room: room.unwrap_or(0),
        short_of_chips: short.map(|(name, _)| (*name).clone()).collect(),
        since,
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;

    /// A pool of ready TPU hosts, `POOL-0` and so on, with these numbers of working chips.
    pub(crate) fn pool(name: &str, chips: &[u32]) -> Nodes {
        let node = |chips: &u32| {
            let node = json!({
                "metadata": {"labels": {labels::NODE_POOL: name, labels::TPU_ACCELERATOR: "tpu-v6e-slice"}},
                "spec": {"taints": [{"key": labels::TPU_RESOURCE, "value": "present", "effect": "NoSchedule"}]},
                "status": {
                    "conditions": [{"type": "Ready", "status": "True"}],
                    "allocatable": {labels::TPU_RESOURCE: chips.to_string(), "cpu": "7910m", "memory": "30Gi"},
                },
            });
            Node::read(&serde_json::from_value(node).unwrap())
        };
        chips.iter().enumerate().map(|(i, chips)| (format!("{name}-{i}"), node(chips))).collect()
    }

    pub(crate) fn spec() -> Value {
        json!({
            "nodeSelector": {labels::TPU_ACCELERATOR: "tpu-v6e-slice"},
            "containers": [{"resources": {"limits": {labels::TPU_RESOURCE: 4}}}],
            "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": labels::NODE_POOL}]}},
        })
    }

    #[test]
    fn requests_that_just_fill_a_node_fit_it() {
        let node = json!({"metadata": {}, "status": {"allocatable": {"cpu": "300m"}}});
        let node = Node::read(&serde_json::from_value(node).unwrap());
        let asking = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
        assert_eq!(node.room(&json!({"containers": [asking("100m"), asking("200m")]})), 1);
        assert_eq!(node.room(&json!({"containers": [asking("0.1")]})), 3);
    }

    #[test]
    fn two_half_pools_are_no_room_for_a_tpu_gang() {
        let nodes = pool("a", &[4, 4]).into_iter().chain(pool("b", &[4, 4, 3])).collect();
        let found = supply(&nodes, &spec(), 0);
        assert_eq!(found, Supply { matching: 5, room: 2, short_of_chips: vec!["b-2".to_owned()], since: 0 });
    }

    #[test]
    fn a_request_or_taint_that_no_node_allows_leaves_no_room() {
        let mut nodes = pool("a", &[4]);
        let mut greedy = spec();
        greedy["containers"][0]["resources"]["requests"] = json!({"cpu": "8"});
        assert_eq!(supply(&nodes, &greedy, 0).room, 0);

        nodes.get_mut("a-0").unwrap().taints.push(json!({"key": "team", "value": "x", "effect": "NoSchedule"}));
        let mut tolerant = spec();
        tolerant["tolerations"] = json!([{"key": "team", "value": "x"}]);
        assert_eq!((supply(&nodes, &spec(), 0).room, supply(&nodes, &tolerant, 0).room), (0, 1));
    }
}
