//! Applies the command rules to every container, each according to its part.

use serde_json::{Value, json};

use super::cast::{Mode, is_pathways_server};
use crate::{
    Refusal, Source,
    changes::Notes,
    command::{self, EditedFiles, Emptied, Place, Shrunk},
    expectation::Removal,
    json::Json,
    kinds::{Frame, RAY_HEAD, Role},
    pod,
    settings::Choices,
    shape::Shape,
    stop::Stop,
    storage::BUCKET,
    tpu::Generation,
};

/// What holds for the whole job.
pub(super) struct Job<'a> {
    pub source: &'a Source,
    pub shape: &'a Shape,
    pub mode: Mode,
    pub choices: &'a Choices,
}

impl Job<'_> {
    pub fn devices_per_host(&self) -> u32 {
        self.shape.chips_per_host * Generation::labelled(&self.shape.accelerator).map_or(1, |tpu| tpu.devices_per_chip)
    }
}

pub(super) struct Trained {
    pub shrunk: Shrunk,
    pub files: EditedFiles,
    /// The containers of one host that have accelerators.
    pub containers_per_host: u32,
}

pub(super) fn shrink(
    job: &Job<'_>,
    frame: &mut Frame,
    roles: &mut [Role],
    emptied: &[Emptied],
    notes: &mut Notes,
) -> Result<Trained, Stop> {
    let containers_per_host = containers_per_host(roles)?;
    let mpi = if let Frame::Mpi(spec) = frame { Some(spec.clone()) } else { None };
    let (mut files, mut all) = (EditedFiles::new(), Vec::new());
    // Trainers first, so that an unknown program is named before any lesser obstacle.
    for trainers in [true, false] {
        for (role, emptied) in roles.iter_mut().zip(emptied) {
            let drives = trainers && role.name == RAY_HEAD && matches!(frame, Frame::Ray(_));
            let due = due(job.mode, role, trainers);
            if due.is_empty() && !drives {
                continue;
            }
            let before = role.clone();
            let place = |path| Place {
                source: job.source,
                role: &before,
                path,
                shape: job.shape,
                recipes: &job.choices.recipes,
                steps: job.choices.steps,
                devices: job.devices_per_host() / containers_per_host,
                direct: job.mode == Mode::Direct,
                over_mpi: mpi.as_ref(),
                emptied,
            };
            if let (Frame::Ray(spec), true) = (&mut *frame, drives) {
                all.push(ray_driver(spec, &place("spec.entrypoint".into()), &mut files, notes)?);
            }
            for (list, index) in due {
                let container = &mut role.template.slot("spec").items_under(list)[index];
                let place = place(pod::container_path(&before.path, list, container));
                match trainers {
                    true => all.push(command::train(container, &place, true, &mut files, notes)?),
                    false => command::assist(container, &place, &mut files, notes)?,
                }
            }
        }
        if all.is_empty() {
            return Err(Refusal::at(
                &job.source.title(),
                "it only starts Pathways' servers, and has no program to run",
            )
            .into());
        }
    }

    if let Some(role) = roles.iter().find(|role| job.mode == Mode::Direct && role.chips() == 0) {
        let message = format!("{} has no accelerator, and no rule can tell what part it plays", role.path);
        return Err(Stop::declined(message, "Derive from a manifest that has only the pods that train."));
    }
    let mut shrunk = all.swap_remove(0);
    shrunk.meets_at.extend(all.iter().flat_map(|other| other.meets_at.clone()));
    let essence = |shrunk: &Shrunk| (shrunk.recipe.name.clone(), shrunk.per_device, shrunk.overrides.clone());
    if all.iter().any(|other| essence(other) != essence(&shrunk)) || job.mode == Mode::Pathways && !all.is_empty() {
        return Err(Stop::declined(
            "its containers run trainers that need different shrinking",
            "Give every trainer the same program and keys.",
        ));
    }
    Ok(Trained { shrunk, files, containers_per_host })
}

/// The list and index of each container that trains, or else of each that assists.
fn due(mode: Mode, role: &Role, trainers: bool) -> Vec<(&'static str, usize)> {
    let mut due = Vec::new();
    for list in pod::CONTAINER_LISTS {
        for (index, container) in role.template["spec"][list].items().iter().enumerate() {
            let trains = list == "containers" && mode != Mode::Ray && mode.trains(role, index);
            if trains == trainers && (trains || !is_pathways_server(container)) {
                due.push((list, index));
            }
        }
    }
    due
}

fn containers_per_host(roles: &[Role]) -> Result<u32, Stop> {
    let sizes = |role: &Role| {
        role.template["spec"]["containers"]
            .items()
            .iter()
            .filter_map(pod::accelerators)
            .map(|(_, chips)| chips)
            .collect::<Vec<_>>()
    };
    let hosts: Vec<Vec<u32>> = roles.iter().map(sizes).filter(|sizes| !sizes.is_empty()).collect();
    match hosts.first() {
        Some(first) if hosts.iter().flatten().all(|chips| *chips == first[0]) => Ok(first.len() as u32),
        _ => Err(Stop::declined(
            "its containers hold different numbers of chips",
            "Give each accelerator container the same share.",
        )),
    }
}

/// A RayJob's entry point runs on the head, but is spelled as part of the submitter's own shell command.
fn ray_driver(spec: &mut Value, place: &Place<'_>, files: &mut EditedFiles, notes: &mut Notes) -> Result<Shrunk, Stop> {
    let head = &place.role.template["spec"]["containers"][0];
    let command = json!(["bash", "-c", spec["entrypoint"].text().trim()]);
    let mut driver = json!({ "image": head["image"], "command": command, "volumeMounts": head["volumeMounts"] });
    let shrunk = command::train(&mut driver, place, false, files, notes)?;
    let environment = spec["runtimeEnvYAML"].text();
    if shrunk.commands > 1 || driver["env"].is_array() || BUCKET.is_match(environment) {
        return Err(Stop::declined(
            "its entry point is more than one command, or needs variables or production storage of its own",
            "Make the entry point one Python command, with its code in the image or a ConfigMap.",
        ));
    }
    if ["pip", "uv", "conda", "working_dir", "py_modules"].iter().any(|key| environment.contains(&format!("{key}:"))) {
        notes.removals.push(Removal::Egress);
        notes.may_vary("its runtime environment is fetched at each start");
    }
    *spec.slot("entrypoint") = driver["command"][2].take();
    Ok(shrunk)
}
