//! What a run must show, and the launcher that shows it.

use serde_json::{Value, json};

use super::{
    cast::Mode,
    trainers::{Job, Trained},
};
use crate::{
    changes::{Notes, distinct},
    command::Shrunk,
    expectation::{self, Container, Duty, Expectation, Removal, StepProof},
    json::Json,
    kinds::{RAY_SUBMITTER, Role},
    launcher::{GUARD_FILE, HARNESS_FILE, LAUNCHER_FILE, PLAN_FILE},
    pod,
    recipe::Author,
    shape::Platform,
    tpu::Generation,
};

pub(super) fn expectation(job: &Job<'_>, roles: &mut [Role], trained: &Trained, notes: &mut Notes) -> Expectation {
    let (shape, recipe) = (job.shape, &trained.shrunk.recipe);
    let global_devices = shape.hosts_per_slice * job.devices_per_host();
    let local_devices = match job.mode {
        Mode::Pathways => global_devices,
        _ if trained.shrunk.per_device => 1,
        Mode::Ray | Mode::Mpi => job.devices_per_host(),
        Mode::Direct => job.devices_per_host() / trained.containers_per_host,
    };
    let processes = global_devices / local_devices;
    let per_container = if job.mode == Mode::Direct {
        processes / shape.hosts_per_slice / trained.containers_per_host
    } else {
        processes
    };
    let roles = roles.iter_mut().map(|role| duties(role, job.mode, per_container, notes)).collect();

    if recipe.fetches {
        notes.removals.push(Removal::Egress);
        notes.may_vary(format!("{} downloads as it starts", trained.shrunk.program));
    }
    if shape.slices > 1 {
        notes.removals.push(Removal::Slices(shape.slices));
    }
    let step = recipe.proof.as_ref().map(|proof| StepProof {
        pattern: proof.pattern.as_str().to_owned(),
        every_host: proof.every_host,
        steps: job.choices.steps,
    });
    let generation = Generation::labelled(&shape.accelerator).filter(|_| shape.platform == Platform::Tpu);
    Expectation {
        platform: shape.platform,
        device_kinds: generation.iter().flat_map(|tpu| tpu.device_kinds).map(|kind| (*kind).to_owned()).collect(),
        processes,
        local_devices,
        global_devices,
        roles,
        step,
        removals: distinct(notes.removals.clone()),
        not_covered: not_covered(job, &trained.shrunk, notes),
    }
}

/// An ordinary sidecar would keep a finished pod, and its chips, alive. It becomes one that ends with the trainer.
fn duties(role: &mut Role, mode: Mode, processes: u32, notes: &mut Notes) -> expectation::Role {
    let trains: Vec<bool> =
        (0..role.template["spec"]["containers"].items().len()).map(|index| mode.trains(role, index)).collect();
    let spec = role.template.slot("spec");
    let mut trainers = Vec::new();
    if trains.contains(&true) {
        for (mut container, trains) in std::mem::take(spec.slot("containers").list()).into_iter().zip(trains) {
            if trains {
                trainers.push(container["name"].clone());
                spec.slot("containers").list().push(container);
            } else {
                let path = pod::container_path(&role.path, "containers", &container);
                notes.change(&path, "a container", "a sidecar", "the pod must end when its trainer does");
                *container.slot("restartPolicy") = "Always".into();
                spec.slot("initContainers").list().push(container);
            }
        }
    }
    let initial = spec["initContainers"].items().len();
    let duty = |(index, container): (usize, &Value)| Container {
        name: container["name"].text().to_owned(),
        duty: match index < initial {
            true if container["restartPolicy"] != "Always" => Duty::Prepare,
            false if trainers.contains(&container["name"]) => Duty::Train { processes },
            _ => Duty::Serve,
        },
    };
    expectation::Role {
        name: role.name.clone(),
        pods: role.pods(),
        chips: role.chips(),
        starts_late: mode == Mode::Ray && role.name == RAY_SUBMITTER || mode == Mode::Mpi && role.chips() == 0,
        containers: pod::containers(&role.template).enumerate().map(duty).collect(),
    }
}

fn not_covered(job: &Job<'_>, shrunk: &Shrunk, notes: &Notes) -> Vec<String> {
    let (recipe, slices) = (&shrunk.recipe, job.shape.slices);
    let general = [
        (true, "real data, checkpoints and any other storage".to_owned()),
        (
            true,
            "the admission of the job itself: its required fields, namespace, account, Secrets, queue and priority"
                .to_owned(),
        ),
        (true, "whatever goes wrong only later: divergence, leaks, slowdowns and preemption".to_owned()),
        (
            job.choices.steps == 1 && recipe.text.is_some() && recipe.extends.is_none(),
            "a second step, in which PyTorch's optimizers first add to the peak of memory: `--steps 2` runs one"
                .to_owned(),
        ),
        (slices > 1, format!("the other {} of the job's {slices} slices, and the network between them", slices - 1)),
        (
            shrunk.overrides.is_some(),
            "the values that a configuration file gives to the settings that are overridden".to_owned(),
        ),
        (
            recipe.proof.is_none() && recipe.matcher.code.is_none(),
            "that a step finished: the recipe has no proof of one".to_owned(),
        ),
        (
            recipe.author == Author::Model,
            "that no argument which sizes the model was changed: only a model has checked".to_owned(),
        ),
        (
            recipe.has_model_harness(),
            "that the evidence is honest: it had a harness that a model wrote, which could forge it".to_owned(),
        ),
        (recipe.harness.is_some(), format!("what the harness of the {} recipe replaces", recipe.name)),
    ];
    let general = general.into_iter().filter_map(|(applies, what)| applies.then_some(what));
    distinct(general.chain(recipe.not_covered.iter().chain(&notes.not_covered).cloned()))
}

/// The `data` of the launcher's ConfigMap.
pub(super) fn launcher_files(job: &Job<'_>, expectation: &Expectation, shrunk: &Shrunk) -> Value {
    let plan = json!({
        "platform": expectation.platform,
        "mode": match job.mode {
            Mode::Direct | Mode::Mpi => "direct",
            Mode::Pathways => "pathways",
            Mode::Ray => "ray",
        },
        "processes": expectation.processes,
        "local_devices": expectation.local_devices,
        "global_devices": expectation.global_devices,
        "steps": job.choices.steps,
        "harness": shrunk.recipe.harness.is_some(),
        "overrides": shrunk.overrides,
    });
    let mut files =
        json!({ PLAN_FILE: format!("{plan:#}\n"), GUARD_FILE.0: GUARD_FILE.1, LAUNCHER_FILE.0: LAUNCHER_FILE.1 });
    if let Some(harness) = &shrunk.recipe.harness {
        files[HARNESS_FILE] = harness.as_str().into();
    }
    files
}
