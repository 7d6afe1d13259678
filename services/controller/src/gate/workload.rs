//! As much of a Kueue Workload as the gate needs, from either version of the API.

use std::collections::BTreeSet;

use jiff::Timestamp;
use preflight_core::json::Json;
use preflight_live::{
    json::{condition, time},
    resources,
};
use preflight_proto::v1::NodeLabel;
use serde_json::{Value, json};

/// With the value `skip`, as an annotation or a label, this takes a job or its Workload past the gate.
pub(super) const OPT_OUT: &str = "preflight.internal/gate";

#[derive(Debug, Clone)]
pub(super) struct Workload {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    /// The reference to its job. Null if it has none.
    pub owner: Value,
    /// Every entry of `status.admissionChecks`, whole.
    pub checks: Vec<Value>,
    /// Those that have quota.
    pub pod_sets: Vec<PodSet>,
    /// The reason that Kueue gives, such as `Succeeded`, and the time.
    pub finished: Option<(String, Timestamp)>,
    /// Set while it has quota and waits for its checks.
    reserved_at: Option<Timestamp>,
    evictions: u64,
    opted_out: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct PodSet {
    pub name: String,
    /// Over all the pods that have quota.
    pub chips: u64,
    pub flavors: BTreeSet<String>,
    /// Where Kueue has placed it, if it schedules by topology.
    pub domains: Vec<NodeLabel>,
}

/// One reservation of quota, during which a Workload waits for our answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Hold {
    /// Every controller gives one reservation the same id, and the next one another.
    pub id: String,
    pub since: Timestamp,
    /// The checks to answer.
    pub checks: Vec<String>,
    pub opted_out: bool,
}

pub(super) fn opts_out(object: &Value) -> bool {
    ["annotations", "labels"].iter().any(|place| object["metadata"][place][OPT_OUT] == "skip")
}

impl Workload {
    pub(super) fn read(object: &Value) -> Self {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let holds = |kind| condition(status, kind, "True");
        let since = |condition: &Value| time(&condition["lastTransitionTime"]);
        // An answer during an eviction can strand the Workload.
        let is_leaving = !metadata["deletionTimestamp"].is_null()
            || object["spec"]["active"] == false
            || ["Admitted", "Evicted", "Finished", "DeactivationTarget"].iter().any(|it| holds(it).is_some());
        let owners = metadata["ownerReferences"].items();
        let assignments = status["admission"]["podSetAssignments"].items();
        Self {
            namespace: metadata["namespace"].text().to_owned(),
            name: metadata["name"].text().to_owned(),
            uid: metadata["uid"].text().to_owned(),
            resource_version: metadata["resourceVersion"].text().to_owned(),
            owner: owners.iter().find(|it| it["controller"] == true).or(owners.first()).cloned().unwrap_or_default(),
            checks: status["admissionChecks"].items().to_vec(),
            pod_sets: object["spec"]["podSets"].items().iter().map(|set| PodSet::read(set, assignments)).collect(),
            finished: holds("Finished").and_then(|it| Some((it["reason"].text().to_owned(), since(it)?))),
            reserved_at: holds("QuotaReserved").filter(|_| !is_leaving).and_then(since),
            evictions: status["schedulingStats"]["evictions"]
                .items()
                .iter()
                .filter_map(|it| it["count"].as_u64())
                .sum(),
            opted_out: opts_out(object),
        }
    }

    /// The hold that it is in, given the names of our checks.
    pub(super) fn hold<'a>(&self, ours: impl IntoIterator<Item = &'a String>) -> Option<Hold> {
        let reserved_at = self.reserved_at?;
        let (mut since, mut checks) = (reserved_at, Vec::new());
        for name in ours {
            if let Some(entry) = self.checks.iter().find(|it| it["name"] == **name && it["state"] == "Pending") {
                // The check may have been added to a queue whose job was already waiting for another.
                since = since.max(time(&entry["lastTransitionTime"]).unwrap_or(since));
                checks.push(name.clone());
            }
        }
        let id = format!("{}/{}/{}", self.uid, self.evictions, reserved_at.as_second());
        (!checks.is_empty()).then_some(Hold { id, since, checks, opted_out: self.opted_out })
    }

    pub(super) fn chips(&self) -> u64 {
        self.pod_sets.iter().map(|set| set.chips).sum()
    }

    /// Its job as `NAMESPACE/KIND/NAME`, or itself if it has none.
    pub(super) fn subject(&self) -> String {
        let (kind, name) = (self.owner["kind"].as_str(), self.owner["name"].as_str());
        format!("{}/{}/{}", self.namespace, kind.unwrap_or("Workload"), name.unwrap_or(&self.name))
    }

    /// Whether this is a later state of the same Workload.
    pub(super) fn is_newer_than(&self, other: &Self) -> bool {
        let number = |workload: &Self| workload.resource_version.parse::<u128>().ok();
        number(self).zip(number(other)).is_some_and(|(own, others)| own > others)
    }

    /// A merge patch that sets these fields in the entries of a hold, and applies only to this state of the Workload.
    pub(super) fn patch(&self, hold: &Hold, fields: &[(&str, Value)]) -> Value {
        let mut checks = self.checks.clone();
        for entry in checks.iter_mut().filter(|entry| hold.checks.iter().any(|name| entry["name"] == **name)) {
            fields.iter().for_each(|(key, value)| entry[key] = value.clone());
        }
        json!({"metadata": {"resourceVersion": self.resource_version}, "status": {"admissionChecks": checks}})
    }
}

impl PodSet {
    fn read(set: &Value, assignments: &[Value]) -> Self {
        let assignment = assignments.iter().find(|it| it["name"] == set["name"]).unwrap_or(&Value::Null);
        // Under partial admission fewer pods have quota than the job asks for.
        let count = assignment["count"].as_u64().or(set["count"].as_u64()).unwrap_or(1);
        let containers = set["template"]["spec"]["containers"].items();
        let chips = containers.iter().fold(0, |sum: u64, it| sum.saturating_add(resources::chips(&it["resources"])));
        let flavors = assignment["flavors"].entries();
        Self {
            name: set["name"].text().to_owned(),
            chips: count.saturating_mul(chips).min(u32::MAX.into()),
            flavors: flavors.map(|(_, flavor)| flavor.text().to_owned()).collect(),
            domains: domains(&assignment["topologyAssignment"]),
        }
    }
}

/// `v1beta1` lists the domains. `v1beta2` packs them into slices, with what their names share taken out.
fn domains(assignment: &Value) -> Vec<NodeLabel> {
    let values_at = |level: usize| {
        let listed = assignment["domains"].items().iter().map(|domain| domain["values"][level].text().to_owned());
        let packed = assignment["slices"].items().iter().flat_map(|slice| {
            let (universal, each) =
                (&slice["valuesPerLevel"][level]["universal"], &slice["valuesPerLevel"][level]["individual"]);
            let whole = |root: &Value| format!("{}{}{}", each["prefix"].text(), root.text(), each["suffix"].text());
            each["roots"].items().iter().map(whole).chain(universal.as_str().map(str::to_owned))
        });
        listed.chain(packed).collect::<BTreeSet<_>>().into_iter().collect()
    };
    let levels = assignment["levels"].items().iter().enumerate();
    let labels = levels.map(|(level, key)| NodeLabel { key: key.text().to_owned(), values: values_at(level) });
    labels.filter(|label| !label.values.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: &str = "2027-01-01T12:00:00Z";

    fn reserved() -> Value {
        let entry = |name| json!({"name": name, "state": "Pending", "message": "", "lastTransitionTime": NOON});
        json!({
            "metadata": {"uid": "u", "resourceVersion": "7"},
            "status": {
                "conditions": [{"type": "QuotaReserved", "status": "True", "lastTransitionTime": NOON}],
                "admissionChecks": [entry("other"), entry("ours")],
            },
        })
    }

    fn hold(object: &Value) -> Option<Hold> {
        Workload::read(object).hold(&["ours".to_owned()])
    }

    #[test]
    fn only_a_workload_with_quota_that_is_going_nowhere_else_is_answered() {
        assert_eq!(hold(&reserved()).unwrap().checks, ["ours"]);
        for kind in ["Admitted", "Evicted", "Finished", "DeactivationTarget"] {
            let mut object = reserved();
            object["status"]["conditions"].as_array_mut().unwrap().push(json!({"type": kind, "status": "True"}));
            assert_eq!(hold(&object), None, "{kind}");
        }
        let changes: [fn(&mut Value); 4] = [
            |it| it["status"]["conditions"][0]["status"] = "False".into(),
            |it| it["status"]["admissionChecks"][1]["state"] = "Ready".into(),
            |it| it["metadata"]["deletionTimestamp"] = NOON.into(),
            |it| it["spec"]["active"] = false.into(),
        ];
        for change in changes {
            let mut object = reserved();
            change(&mut object);
            assert_eq!(hold(&object), None, "{object}");
        }
    }

    #[test]
    fn a_reservation_in_the_same_second_as_the_last_is_still_another() {
        let mut again = reserved();
        again["status"]["schedulingStats"] = json!({"evictions": [{"count": 1}]});
        assert_ne!(hold(&again).unwrap().id, hold(&reserved()).unwrap().id);
    }

    #[test]
    fn a_patch_changes_only_our_entry_of_the_state_that_was_read() {
        let patch = Workload::read(&reserved()).patch(&hold(&reserved()).unwrap(), &[("state", "Ready".into())]);
        let mut checks = reserved()["status"]["admissionChecks"].take();
        checks[1]["state"] = "Ready".into();
        assert_eq!(patch, json!({"metadata": {"resourceVersion": "7"}, "status": {"admissionChecks": checks}}));
    }

    #[test]
    fn a_request_for_none_of_one_accelerator_does_not_hide_the_other() {
        let container = json!({"resources": {"limits": {"google.com/tpu": "0", "nvidia.com/gpu": "8"}}});
        let set = json!({"count": 2, "template": {"spec": {"containers": [container]}}});
        assert_eq!(Workload::read(&json!({"spec": {"podSets": [set]}})).chips(), 16);
    }

    #[test]
    fn both_versions_give_the_same_domains() {
        let listed =
            json!({"levels": ["block", "rack"], "domains": [{"values": ["b", "r-1x"]}, {"values": ["b", "r-2x"]}]});
        let racks = json!({"individual": {"prefix": "r-", "suffix": "x", "roots": ["1", "2"]}});
        let packed = json!({"levels": ["block", "rack"], "slices": [{"valuesPerLevel": [{"universal": "b"}, racks]}]});
        let label = |key: &str, values: &[&str]| NodeLabel {
            key: key.to_owned(),
            values: values.iter().map(ToString::to_string).collect(),
        };
        let expected = [label("block", &["b"]), label("rack", &["r-1x", "r-2x"])];
        assert_eq!(domains(&listed), expected);
        assert_eq!(domains(&packed), expected);
    }
}
