//! Labels, queues and scheduling: a preflight leaves production's behind, and a TPU gang gets a node pool to itself.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    Policy, Source,
    changes::Notes,
    glob,
    json::{Json, field},
    kinds::Role,
    labels,
    policy::Edits,
    shape::{Platform, Shape},
    template::NAME,
    tpu,
    verdict::Finding,
};

const POLICY: &str = "the cluster policy says so";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// A slice that is formed on demand spans node pools once it is larger than one cube.
const CUBE_CHIPS: u32 = 64;

/// Labels and annotations that a controller put on production's objects, or acts on.
const OF_CONTROLLERS: &[&str] = &[
    "job-name",
    "controller-uid",
    "batch.kubernetes.io/*",
    "*jobset.sigs.k8s.io/*",
    "leaderworkerset.sigs.k8s.io/*",
    "training.kubeflow.org/*",
    "trainer.kubeflow.org/*",
    "ray.io/ft-enabled",
    "ray.io/external-storage-namespace",
    "xpk.google.com/*",
    "*helm.sh/*",
    "argocd.argoproj.io/*",
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/instance",
    "preflight.internal/*",
];
const OF_QUEUES: &[&str] = &[
    "*kueue.x-k8s.io/*",
    "kai.scheduler/*",
    "runai/*",
    "*volcano.sh/*",
    "scheduling.k8s.io/*",
    "scheduling.x-k8s.io/*",
    "yunikorn.apache.org/*",
];
/// Annotations and labels that have credentials injected.
const OF_IDENTITIES: &[&str] = &["iam.amazonaws.com/*", "azure.workload.identity/*", "vault.hashicorp.com/*"];

/// The labels and annotations of the preflight's own workload.
pub(super) fn workload_metadata(source: &Source, policy: &Policy, notes: &mut Notes) -> Value {
    let mut metadata = source.workload["metadata"].clone();
    ["name", "generateName", "namespace"].iter().for_each(|key| drop(metadata.remove(key)));
    clean(&mut metadata, "metadata", source.name(), policy, notes);
    if let Some(queue) = &policy.queue {
        notes.set(metadata.slot("labels"), "metadata.labels", labels::QUEUE, queue.as_str(), POLICY);
    }
    metadata
}

fn clean(metadata: &mut Value, path: &str, job: &str, policy: &Policy, notes: &mut Notes) {
    for (key, edits) in [("labels", &policy.labels), ("annotations", &policy.annotations)] {
        notes.remove_where(metadata, path, key, |name, _| match name {
            // Where the preflight is queued too, Kueue should place it as it would the job.
            _ if policy.queue.is_some() && glob::fits("kueue.x-k8s.io/podset-*", name) => None,
            _ if glob::any(OF_QUEUES, name) => Some("a preflight does not use production's queue"),
            _ if glob::any(OF_CONTROLLERS, name) => Some("it belongs to the production job"),
            _ => glob::any(OF_IDENTITIES, name).then_some("no credential goes into a preflight"),
        });
        apply(edits, metadata, path, key, notes);
    }
    metadata.get_mut("labels").into_iter().for_each(|labels| rename(labels, &field(path, "labels"), job, notes));
}

fn apply(edits: &Edits<BTreeMap<String, String>>, object: &mut Value, path: &str, key: &str, notes: &mut Notes) {
    notes.remove_where(object, path, key, |name, _| glob::any(&edits.drop, name).then_some(POLICY));
    for (name, value) in &edits.add {
        notes.set(object.slot(key), &field(path, key), name, value.as_str(), POLICY);
    }
}

/// A label that holds the job's name holds the preflight's, as do the selectors for it.
fn rename(labels: &mut Value, path: &str, job: &str, notes: &mut Notes) {
    labels.walk_mut(path, &mut |path, value| {
        if value == job && !path.ends_with(".key") {
            notes.change(path, std::mem::replace(value, NAME.into()), NAME, "it names the job");
        }
    });
}

pub(super) fn place(role: &mut Role, shape: &Shape, job: &str, policy: &Policy, notes: &mut Notes) {
    let (chips, path) = (role.chips(), format!("{}.spec", role.path));
    let formed_on_demand = role.template["metadata"]["annotations"][labels::TPU_SLICE_TOPOLOGY].is_string();
    let metadata = role.template.slot("metadata");
    *metadata = json!({ "labels": metadata["labels"].take(), "annotations": metadata["annotations"].take() });
    role.template = Value::from_iter([("metadata", metadata.take()), ("spec", role.template["spec"].take())]);
    role.template.retain_under("metadata", |_, value| !value.is_null());
    clean(role.template.slot("metadata"), &format!("{}.metadata", role.path), job, policy, notes);

    let spec = role.template.slot("spec");
    notes.remove(
        spec,
        &path,
        &["priority", "preemptionPolicy", "schedulingGates", "nodeName"],
        "it belongs to the production job",
    );
    match &policy.priority_class {
        Some(class) => notes.set(spec, &path, "priorityClassName", class.as_str(), POLICY),
        None => notes.remove(spec, &path, &["priorityClassName"], "a preflight does not take production's priority"),
    }
    if spec["schedulerName"] != "default-scheduler" {
        notes.remove(spec, &path, &["schedulerName"], "a preflight does not use production's queue");
    }
    apply(&policy.node_selector, spec, &path, "nodeSelector", notes);
    notes.remove_where(spec, &path, "tolerations", |_, toleration| {
        glob::any(&policy.tolerations.drop, toleration["key"].text()).then_some(POLICY)
    });
    for toleration in &policy.tolerations.add {
        notes.change(&field(&path, "tolerations"), Value::Null, toleration.clone(), POLICY);
        spec.slot("tolerations").list().push(toleration.clone().into());
    }
    if spec["resourceClaims"].is_array() {
        let message = "the job's resource claims must exist in the test namespace too, or its pods will not start";
        notes.warnings.push(Finding::new(
            "NEEDS_RESOURCE_CLAIMS",
            message,
            "Create the same ResourceClaimTemplates there.",
        ));
    }
    retarget_selectors(spec, &path, job, notes);
    if shape.platform == Platform::Tpu && shape.hosts_per_slice > 1 && chips > 0 {
        let spans_pools = formed_on_demand && tpu::chips(&shape.topology) > Some(CUBE_CHIPS);
        claim_pool(spec.slot("affinity"), spans_pools);
        let to = format!("one whole {} for the gang", labels::NODE_POOL);
        notes.change(
            &field(&path, "affinity"),
            Value::Null,
            to,
            "a slice is a node pool, and cannot be shared or straddled",
        );
    }
}

/// Rules about other pods that select production's by a controller's labels would never be met.
fn retarget_selectors(spec: &mut Value, path: &str, job: &str, notes: &mut Notes) {
    let is_stale = |_: &str, term: &Value| {
        let selector = &term.get("podAffinityTerm").unwrap_or(term)["labelSelector"];
        let tested = selector["matchExpressions"].items().iter().map(|test| test["key"].text());
        let mut keys = selector["matchLabels"].entries().map(|(key, _)| key.as_str()).chain(tested);
        keys.any(|key| glob::any(OF_CONTROLLERS, key)).then_some("it selects the production job's pods")
    };
    notes.remove_where(spec, path, "topologySpreadConstraints", is_stale);
    for kind in ["podAffinity", "podAntiAffinity"] {
        if let Some(rules) = spec.get_mut("affinity").and_then(|affinity| affinity.get_mut(kind)) {
            for list in [REQUIRED, "preferredDuringSchedulingIgnoredDuringExecution"] {
                notes.remove_where(rules, &format!("{path}.affinity.{kind}"), list, is_stale);
            }
        }
    }
    spec.walk_mut(path, &mut |path, value| {
        if path.ends_with(".labelSelector") {
            rename(value, path, job, notes);
        }
    });
}

/// Affinity alone lets two gangs each take part of a pool and wait for ever, so other jobs' pods are shunned as well.
fn claim_pool(affinity: &mut Value, spans_pools: bool) {
    let term =
        |tests: Value| json!({ "labelSelector": { "matchExpressions": tests }, "topologyKey": labels::NODE_POOL });
    let own = term(json!([
        { "key": labels::RUN, "operator": "In", "values": [NAME] },
        { "key": labels::HOLDS_CHIPS, "operator": "Exists" },
    ]));
    let (list, own) = match spans_pools {
        true => ("preferredDuringSchedulingIgnoredDuringExecution", json!({ "weight": 100, "podAffinityTerm": own })),
        false => (REQUIRED, own),
    };
    affinity.slot("podAffinity").slot(list).list().push(own);
    // The pods of a RayJob or an MPIJob belong to no Job.
    for label in ["job-name", labels::HOLDS_CHIPS] {
        let mut others = term(json!([
            { "key": labels::RUN, "operator": "NotIn", "values": [NAME] },
            { "key": label, "operator": "Exists" },
        ]));
        others["namespaceSelector"] = json!({});
        affinity.slot("podAntiAffinity").slot(REQUIRED).list().push(others);
    }
}
