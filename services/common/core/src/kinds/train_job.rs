//! Kubeflow's TrainJob, read as the JobSet that its controller makes from it and its runtime.

use serde_json::{Value, json};

use super::{Reader, Slice, jobset};
use crate::{
    Reference, Refusal,
    changes::brief,
    json::{Json, merge},
    pod::{self, literal},
    shape::Platform,
    source,
    stop::Stop,
};

const PORT: u16 = 29500;
/// The name by which the controller knows the trainer's job, and its container.
const NODE: &str = "node";
const STEP: &str = "trainer.kubeflow.org/trainjob-ancestor-step";

/// The runtime that an object refers to, if it is a TrainJob.
pub(crate) fn runtime_reference(object: &Value) -> Option<Reference> {
    let reference = &object["spec"]["runtimeRef"];
    Some(Reference {
        api_version: object["apiVersion"].text().to_owned(),
        kind: reference["kind"].as_str().unwrap_or("ClusterTrainingRuntime").to_owned(),
        name: reference["name"].as_str()?.to_owned(),
    })
}

pub(super) fn read(job: &Value, reader: &mut Reader<'_>) -> Result<Slice, Refusal> {
    let (name, trainer) = (source::name(job), &job["spec"]["trainer"]);
    let reference = runtime_reference(job).ok_or(Refusal::at("spec.runtimeRef", "it names no runtime"))?;
    let runtime = match source::find(reader.others, &reference.kind, &reference.name) {
        Some(runtime) => runtime["spec"].clone(),
        None => stand_in(job, &reference, reader)?,
    };
    let policy = &runtime["mlPolicy"];
    if let Some((other, _)) = policy.entries().find(|(key, _)| !matches!(key.as_str(), "numNodes" | "torch" | "jax")) {
        let message =
            format!("its runtime starts the trainer by the `{other}` policy, which the rules do not reproduce");
        reader.stop(Stop::declined(message, "Derive from the JobSet that the TrainJob makes."));
    }
    let mut set = json!({ "metadata": { "name": name }, "spec": runtime["template"]["spec"] });
    for patch in job["spec"]["runtimePatches"].items() {
        merge(set.slot("spec"), patch.pointer("/trainingRuntimeSpec/template/spec").unwrap_or(&json!({})));
    }
    reader.notes.remove_where(set.slot("spec"), "spec", "replicatedJobs", |name, replicated| {
        let step = replicated["template"]["metadata"]["labels"][STEP].as_str().unwrap_or(name);
        step.ends_with("initializer").then_some("production data and weights are not fetched")
    });
    let [replicated] = set.slot("spec").items_under("replicatedJobs") else {
        return Err(Refusal::at(
            &reference.name,
            "the runtime must have one job besides its initializers; derive from the JobSet instead",
        ));
    };
    replicated.remove("dependsOn");
    let role = replicated["name"].text().to_owned();
    let nodes = pod::count(trainer, "spec.trainer", "numNodes")?
        .or(pod::count(policy, "spec.mlPolicy", "numNodes")?)
        .unwrap_or(1);
    let groups = pod::count(replicated, &reference.name, "replicas")?.unwrap_or(1).max(1);
    let supplied = policy_variables(policy, trainer, (nodes, groups), &format!("{name}-{role}-0-0.{name}"));
    check_runtime(replicated, trainer, policy, &supplied, (nodes, groups), reader);
    let (spec, size) = (replicated.slot("template").slot("spec"), nodes.div_ceil(groups));
    merge(spec, &json!({ "parallelism": size, "completions": size }));
    apply_overrides(spec.slot("template"), &job["spec"], &role);

    let containers = spec.slot("template").slot("spec").items_under("containers");
    let at = containers.iter().position(|container| container["name"] == NODE).unwrap_or(0);
    if let Some(container) = containers.get_mut(at) {
        for key in ["image", "command", "args"] {
            trainer.get(key).into_iter().for_each(|value| *container.slot(key) = value.clone());
        }
        trainer.get("resourcesPerNode").into_iter().for_each(|resources| merge(container.slot("resources"), resources));
        container.slot("env").list().extend_from_slice(trainer["env"].items());
        for (variable, setting) in supplied {
            pod::set_env(container, variable, &setting);
        }
    }
    jobset::read(&set, reader)
}

/// The controller finds the trainer by a label and two names, and passes over a runtime that lacks them.
fn check_runtime(
    replicated: &Value,
    trainer: &Value,
    policy: &Value,
    supplied: &[(&str, Value)],
    (nodes, groups): (u32, u32),
    reader: &mut Reader<'_>,
) {
    let template = &replicated["template"];
    let has_node = template["spec"]["template"]["spec"]["containers"].named(NODE).is_some();
    if (trainer.is_object() || !supplied.is_empty()) && (template["metadata"]["labels"][STEP] != "trainer" || !has_node)
    {
        reader.invalid(
            "the controller would find no trainer in its runtime, and apply none of the TrainJob's settings",
            &format!("Label the runtime's job template `{STEP}: trainer`, and name its container `{NODE}`."),
        );
    }
    if !supplied.is_empty() && nodes > 1 && replicated["name"] != NODE {
        let why = format!("the controller has them meet in a replicated job named `{NODE}`, and the runtime has none");
        reader.unwired(why, "Rename the runtime's job.");
    }
    let asked = json!({ "resources": trainer["resourcesPerNode"] });
    let mut askers = pod::containers(&template["spec"]["template"]).chain([&asked]);
    let on_gpus = askers.any(|container| matches!(pod::accelerators(container), Some((Platform::Gpu, _))));
    let by_hand = ["node_rank", "node-rank", "rdzv"].iter().any(|option| reader.mentions(option));
    if policy.get("torch").is_some() && groups > 1 && on_gpus && !by_hand {
        let why = format!("each of its runtime's {groups} replicas would number its nodes from 0");
        reader.unwired(why, "Give the runtime's job one replica.");
    }
    if !nodes.is_multiple_of(groups) {
        let message = format!("its {nodes} nodes cannot be shared among its runtime's {groups} replicas");
        reader.invalid(message, "Have `numNodes` count the hosts of all slices.");
    }
    let mut reserved = supplied.iter().map(|(name, _)| name).filter(|name| name.starts_with("PET_"));
    if let Some(name) = reserved.find(|name| trainer["env"].named(name).is_some()) {
        reader.invalid(format!("spec.trainer.env sets {name}, which the controller reserves"), "Remove the variable.");
    }
}

/// With no runtime to read, the TrainJob alone may still give the shape.
fn stand_in(job: &Value, reference: &Reference, reader: &mut Reader<'_>) -> Result<Value, Refusal> {
    let message =
        format!("its image and command are in {}/{}, which is not in the input", reference.kind, reference.name);
    let remedy = "Add the runtime to the file as another document, or name the TrainJob in a cluster as KIND/NAME.";
    if !job["spec"]["trainer"]["resourcesPerNode"].is_object() {
        return Err(Refusal::at("spec.runtimeRef", format!("{message}. {remedy}")));
    }
    reader.stop(Stop::declined(message, remedy));
    let template = json!({ "spec": { "containers": [{ "name": "node", "image": "unknown" }] } });
    Ok(
        json!({ "template": { "spec": { "replicatedJobs": [{ "name": "node", "template": { "spec": { "template": template } } }] } } }),
    )
}

/// The two forms in which TrainJobs have changed their runtime's pods, besides `runtimePatches`.
fn apply_overrides(template: &mut Value, spec: &Value, role: &str) {
    let targeted = |key: &str| spec[key].items().iter().filter(|patch| patch["targetJobs"].named(role).is_some());
    let whole = targeted("podTemplateOverrides").map(|patch| (patch, false));
    for (patch, spec_only) in whole.chain(targeted("podSpecOverrides").map(|patch| (patch, true))) {
        let mut patch = patch.clone();
        patch.remove("targetJobs");
        merge(if spec_only { template.slot("spec") } else { template }, &patch);
    }
}

fn policy_variables(
    policy: &Value,
    trainer: &Value,
    (nodes, groups): (u32, u32),
    first: &str,
) -> Vec<(&'static str, Value)> {
    if policy.get("torch").is_some() {
        let per_node = trainer.get("numProcPerNode").or(policy["torch"].get("numProcPerNode"));
        vec![
            ("PET_NNODES", literal(nodes)),
            ("PET_NPROC_PER_NODE", literal(per_node.map_or("auto".to_owned(), brief))),
            ("PET_NODE_RANK", pod::completion_index()),
            ("PET_MASTER_ADDR", literal(first)),
            ("PET_MASTER_PORT", literal(PORT)),
        ]
    } else if policy.get("jax").is_some() && groups == 1 {
        // Over several slices, JAX is left to find these in the TPU's own variables.
        vec![
            ("JAX_NUM_PROCESSES", literal(nodes)),
            ("JAX_PROCESS_ID", pod::completion_index()),
            ("JAX_COORDINATOR_ADDRESS", literal(format!("{first}:{PORT}"))),
        ]
    } else {
        Vec::new()
    }
}
