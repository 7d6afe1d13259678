//! Pod templates and containers, as untyped objects.

use serde_json::{Value, json};

use crate::{
    Refusal,
    changes::brief,
    json::{Json, field, item},
    labels,
    shape::Platform,
    unfilled,
};

/// The fields of a pod spec that list containers.
pub(crate) const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];
/// No cluster has more nodes. The bound keeps every product of counts within 32 bits.
const MAX_COUNT: u32 = 100_000;
/// Named things in one list of a pod, which the rules search one by one.
const MAX_LIST_ITEMS: usize = 2_000;
const MAX_CONTAINERS: usize = 32;
const MAX_CHIPS: u32 = 64;

/// Every container of a template, init containers first.
pub(crate) fn containers(template: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.iter().flat_map(|list| template["spec"][list].items())
}

/// Visits every container of a template, with its path.
pub(crate) fn each_container(template: &mut Value, path: &str, mut visit: impl FnMut(&str, &mut Value)) {
    for list in CONTAINER_LISTS {
        for container in template.slot("spec").items_under(list) {
            visit(&container_path(path, list, container), container);
        }
    }
}

pub(crate) fn container_path(template_path: &str, list: &str, container: &Value) -> String {
    item(&format!("{template_path}.spec.{list}"), 0, container)
}

/// The accelerators that a container asks for.
pub(crate) fn accelerators(container: &Value) -> Option<(Platform, u32)> {
    let resources = &container["resources"];
    [(Platform::Tpu, labels::TPU_RESOURCE), (Platform::Gpu, labels::GPU_RESOURCE)].into_iter().find_map(
        |(platform, name)| {
            let chips = number(&resources["limits"][name]).or(number(&resources["requests"][name]))?;
            (chips > 0).then_some((platform, chips))
        },
    )
}

/// The chips that a pod holds.
pub(crate) fn chips(template: &Value) -> u32 {
    template["spec"]["containers"].items().iter().filter_map(accelerators).map(|(_, chips)| chips).sum()
}

/// The one value of a node label that a pod insists on, by selector or by affinity.
pub(crate) fn selected<'a>(template: &'a Value, label: &str) -> Option<&'a str> {
    let spec = &template["spec"];
    let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let mut values = required["nodeSelectorTerms"].items().iter().map(|term| {
        let test =
            term["matchExpressions"].items().iter().find(|test| test["key"] == label && test["operator"] == "In")?;
        if let [only] = test["values"].items() { only.as_str() } else { None }
    });
    let by_affinity = values.next().flatten().filter(|first| values.all(|value| value == Some(first)));
    spec["nodeSelector"][label].as_str().or(by_affinity)
}

/// Sets a variable, as `{"value": ..}` or `{"valueFrom": ..}`, and returns what it was.
pub(crate) fn set_env(container: &mut Value, name: &str, setting: &Value) -> Option<Value> {
    let mut entry = json!({ "name": name });
    crate::json::merge(&mut entry, setting);
    let env = container.slot("env").list();
    match env.iter_mut().rfind(|existing| existing["name"] == name) {
        Some(existing) => Some(std::mem::replace(existing, entry)),
        None => {
            env.push(entry);
            None
        }
    }
}

/// The setting of a variable with a fixed value.
pub(crate) fn literal(value: impl ToString) -> Value {
    json!({ "value": value.to_string() })
}

/// The setting of a variable that reads one of the pod's own annotations.
pub(crate) fn annotation(key: &str) -> Value {
    json!({ "valueFrom": { "fieldRef": { "fieldPath": format!("metadata.annotations['{key}']") } } })
}

/// The setting of a variable that holds the pod's index in its Job.
pub(crate) fn completion_index() -> Value {
    annotation("batch.kubernetes.io/job-completion-index")
}

/// The label or annotation that a variable reads.
pub(crate) fn referenced_key(variable: &Value) -> Option<&str> {
    variable.at("valueFrom")["fieldRef"]["fieldPath"].text().strip_suffix("']")?.split_once("['").map(|(_, key)| key)
}

/// The first way in which a pod reaches into its host, if it does.
pub(crate) fn host_access(template: &Value) -> Option<&'static str> {
    let spec = &template["spec"];
    let secured =
        |test: &dyn Fn(&Value) -> bool| containers(template).any(|container| test(&container["securityContext"]));
    let ports = |container: &Value| container["ports"].items().iter().any(|port| port["hostPort"].as_u64() > Some(0));
    [
        ("privileged", secured(&|context| context["privileged"] == true)),
        ("hostNetwork", spec["hostNetwork"] == true),
        ("hostPID", spec["hostPID"] == true),
        ("hostIPC", spec["hostIPC"] == true),
        ("hostPath", spec["volumes"].items().iter().any(|volume| volume["hostPath"].is_object())),
        ("hostPort", containers(template).any(ports)),
        (
            "added capabilities",
            secured(&|context| context["capabilities"]["add"].texts().any(|name| name != "IPC_LOCK")),
        ),
    ]
    .into_iter()
    .find_map(|(name, has)| has.then_some(name))
}

fn number(value: &Value) -> Option<u32> {
    let whole = value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0).map(|number| number as u32);
    whole.or_else(|| value.text().trim().parse().ok()).filter(|count| *count <= MAX_COUNT)
}

/// A count of replicas or chips, written as a number or as a string.
pub(crate) fn count(object: &Value, path: &str, key: &str) -> Result<Option<u32>, Refusal> {
    let (value, place) = (&object[key], field(path, key));
    unfilled::check_field(&place, value.text())?;
    match number(value) {
        None if !value.is_null() => {
            Err(Refusal::at(&place, format!("`{}` is not a count up to {MAX_COUNT}", brief(value))))
        }
        count => Ok(count),
    }
}

/// A copy of a pod template, once the fields that the rules read are seen to have the right types.
pub(crate) fn read_template(template: &Value, path: &str) -> Result<Value, Refusal> {
    let mut template = template.clone();
    if template["spec"]["containers"].items().is_empty() {
        return Err(Refusal::at(&format!("{path}.spec.containers"), "there must be a list of containers"));
    }
    if containers(&template).count() > MAX_CONTAINERS {
        return Err(Refusal::at(&format!("{path}.spec"), format!("there are more than {MAX_CONTAINERS} containers")));
    }
    if let Some(metadata) = template.get_mut("metadata") {
        for key in ["labels", "annotations"] {
            strings(metadata, &format!("{path}.metadata"), key, Value::is_object)?;
        }
    }
    let (spec, path) = (template.slot("spec"), format!("{path}.spec"));
    strings(spec, &path, "nodeSelector", Value::is_object)?;
    named(spec, &path, "volumes")?;
    for list in CONTAINER_LISTS {
        named(spec, &path, list)?;
        for container in spec.items_under(list) {
            read_container(container, &item(&field(&path, list), 0, container))?;
        }
    }
    Ok(template)
}

fn read_container(container: &mut Value, path: &str) -> Result<(), Refusal> {
    if container["image"].text().is_empty() {
        return Err(Refusal::at(path, "the container has no image"));
    }
    strings(container, path, "command", Value::is_array)?;
    strings(container, path, "args", Value::is_array)?;
    named(container, path, "volumeMounts")?;
    named(container, path, "env")?;
    for variable in container.items_under("env").iter_mut().filter(|variable| !variable.at("value").is_string()) {
        let place = item(&field(path, "env"), 0, variable);
        variable.get_mut("value").map(|value| string(value, &place)).transpose()?;
    }
    for side in ["limits", "requests"] {
        let place = format!("{path}.resources.{side}");
        for name in [labels::TPU_RESOURCE, labels::GPU_RESOURCE] {
            if count(&container["resources"][side], &place, name)? > Some(MAX_CHIPS) {
                return Err(Refusal::at(&field(&place, name), format!("no host has more than {MAX_CHIPS} chips")));
            }
        }
    }
    Ok(())
}

fn named(object: &Value, path: &str, key: &str) -> Result<(), Refusal> {
    let list = &object[key];
    if list.items().len() > MAX_LIST_ITEMS {
        return Err(Refusal::at(&field(path, key), format!("there are more than {MAX_LIST_ITEMS} items")));
    }
    if !list.is_null() && (!list.is_array() || list.items().iter().any(|item| item.at("name").text().is_empty())) {
        return Err(Refusal::at(&field(path, key), "this must be a list of items that each have a `name`"));
    }
    Ok(())
}

fn strings(object: &mut Value, path: &str, key: &str, is_right: fn(&Value) -> bool) -> Result<(), Refusal> {
    let place = field(path, key);
    match object.get_mut(key) {
        Some(wrong) if !is_right(wrong) => {
            let wanted = if is_right(&json!([])) { "list" } else { "map" };
            Err(Refusal::at(&place, format!("this must be a {wanted} of strings, not `{}`", brief(wrong))))
        }
        Some(Value::Array(items)) => items.iter_mut().try_for_each(|value| string(value, &place)),
        Some(Value::Object(entries)) => entries.values_mut().try_for_each(|value| string(value, &place)),
        _ => Ok(()),
    }
}

fn string(value: &mut Value, place: &str) -> Result<(), Refusal> {
    match value {
        Value::String(_) => {}
        Value::Number(_) | Value::Bool(_) => *value = value.to_string().into(),
        _ => return Err(Refusal::at(place, format!("`{value}` must be a string; quote it"))),
    }
    Ok(())
}
