//! Makes a suspended job what it will be once admitted: Kueue adds its flavors' node labels and tolerations to it.
//!
//! They go into the source, and so into the fingerprint. A pass on one flavor thus says nothing about another, and the
//! preflight of a job that has finished is that of the next one to be admitted like it.

use std::collections::{BTreeMap, BTreeSet};

use preflight_core::json::Json;
use preflight_proto::v1::{NodeLabel, Reservation};
use serde_json::Value;

use super::workload::PodSet;

/// The `spec` of each ResourceFlavor, by name.
pub(super) type Flavors = BTreeMap<String, Value>;

/// Changes the pod templates of a job and its runtime, and says where the pods with chips may run. The error is the name
/// of a pod set with chips whose template was not found.
pub(super) fn apply<'a>(objects: &mut [Value], sets: &'a [PodSet], flavors: &Flavors) -> Result<Reservation, &'a str> {
    let of = |set: &'a PodSet| set.flavors.iter().filter_map(|name| flavors.get(name));
    let mut placed = BTreeSet::new();
    for object in objects.iter_mut().filter_map(|object| object.get_mut("spec")) {
        each_pod(object, "main", &mut |name, pod| {
            let only = sets.first().filter(|_| sets.len() == 1);
            if let Some(set) = only.or(sets.iter().find(|set| set.name.eq_ignore_ascii_case(name))) {
                of(set).for_each(|flavor| add(pod, flavor));
                placed.insert(&set.name);
            }
        });
    }

    let mut wanted = Vec::new();
    for set in sets.iter().filter(|set| set.chips > 0) {
        if !placed.contains(&set.name) && !set.flavors.is_empty() {
            return Err(&set.name);
        }
        let labels = of(set).flat_map(node_labels).map(|(key, value)| (key.as_str(), vec![value.text()]));
        let domains = set.domains.iter().map(|it| (it.key.as_str(), it.values.iter().map(String::as_str).collect()));
        wanted.push(labels.chain(domains).collect::<BTreeMap<_, _>>());
    }
    // The slice may be of any of the pod sets.
    let anywhere = |key: &&str| {
        let values: Vec<_> = wanted.iter().map(|labels| labels.get(key)).collect::<Option<_>>()?;
        let values: BTreeSet<_> = values.into_iter().flatten().map(ToString::to_string).collect();
        Some(NodeLabel { key: (*key).to_owned(), values: values.into_iter().collect() })
    };
    Ok(Reservation { node_labels: wanted.first().into_iter().flat_map(BTreeMap::keys).filter_map(anywhere).collect() })
}

fn node_labels(flavor: &Value) -> impl Iterator<Item = (&String, &Value)> {
    flavor["nodeLabels"].entries()
}

/// Visits each pod spec, with the name that Kueue gives its pod set.
fn each_pod(value: &mut Value, name: &str, visit: &mut impl FnMut(&str, &mut Value)) {
    if value["spec"]["containers"].is_array() {
        return visit(name, &mut value["spec"]);
    }
    match value {
        Value::Array(list) => {
            for item in list {
                let name = item["groupName"].as_str().or(item["name"].as_str()).unwrap_or(name).to_owned();
                each_pod(item, &name, visit);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let name = match key.as_str() {
                    "headGroupSpec" => "head",
                    "submitterPodTemplate" => "submitter",
                    "leaderTemplate" => "leader",
                    "workerTemplate" => "worker",
                    "Master" | "Launcher" | "Worker" => key,
                    _ => name,
                };
                each_pod(field, name, visit);
            }
        }
        _ => {}
    }
}

fn add(pod: &mut Value, flavor: &Value) {
    for (key, value) in node_labels(flavor) {
        // In a kind with no schema the field could be anything, and the rules will refuse it.
        if pod["nodeSelector"].is_object() || pod["nodeSelector"].is_null() {
            pod["nodeSelector"][key] = value.clone();
        }
    }
    for toleration in flavor["tolerations"].items() {
        let present = pod["tolerations"].items();
        if !present.contains(toleration) {
            pod["tolerations"] = present.iter().chain([toleration]).cloned().collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn flavors() -> Flavors {
        let spot = json!({"nodeLabels": {"tier": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]});
        [("spot".to_owned(), spot), ("cpu".to_owned(), json!({"nodeLabels": {"tier": "cpu"}}))].into()
    }

    fn set(name: &str, chips: u64, flavor: &str) -> PodSet {
        PodSet { name: name.to_owned(), chips, flavors: [flavor.to_owned()].into(), ..PodSet::default() }
    }

    fn template() -> Value {
        json!({"spec": {"containers": []}})
    }

    #[test]
    fn each_template_gets_its_own_pod_sets_flavor_once() {
        let replicated = |name| json!({"name": name, "template": {"spec": {"template": template()}}});
        let (one, group) = (json!({"template": template()}), json!({"groupName": "tpu", "template": template()}));
        for (spec, [plain, chips]) in [
            (json!({"replicatedJobs": [replicated("head"), replicated("slice")]}), ["head", "slice"]),
            (json!({"rayClusterSpec": {"headGroupSpec": one, "workerGroupSpecs": [group]}}), ["head", "tpu"]),
            (json!({"mpiReplicaSpecs": {"Launcher": one, "Worker": one}}), ["launcher", "worker"]),
        ] {
            let (mut objects, sets) = ([json!({"spec": spec})], [set(plain, 0, "cpu"), set(chips, 16, "spot")]);
            apply(&mut objects, &sets, &flavors()).unwrap();
            let reservation = apply(&mut objects, &sets, &flavors()).unwrap();
            assert_eq!(reservation.node_labels, [NodeLabel { key: "tier".into(), values: vec!["spot".into()] }]);
            let mut pods = Vec::new();
            each_pod(&mut objects[0], "", &mut |_, pod| {
                pods.push((pod["nodeSelector"]["tier"].text().to_owned(), pod["tolerations"].items().len()));
            });
            assert_eq!(pods, [("cpu".to_owned(), 0), ("spot".to_owned(), 1)], "{spec}");
        }
    }

    #[test]
    fn with_no_flavors_the_job_stays_as_it_is() {
        let job = json!({"spec": {"template": template()}});
        let (mut objects, sets) = ([job.clone()], [PodSet { name: "main".into(), chips: 4, ..PodSet::default() }]);
        assert_eq!(apply(&mut objects, &sets, &Flavors::new()), Ok(Reservation::default()));
        assert_eq!(objects, [job]);
    }

    #[test]
    fn chips_whose_flavor_has_nowhere_to_go_are_not_tested_elsewhere() {
        let sets = [set("main", 0, "cpu"), set("other", 4, "spot")];
        assert_eq!(apply(&mut [json!({"spec": {"template": template()}})], &sets, &flavors()), Err("other"));
    }
}
