//! The rules for one container's command: find the trainer, shrink it, and put it under the launcher.

mod entry;
mod meeting;
mod misfit;
mod process;
mod purpose;
mod rewrite;
pub(crate) mod settings;
mod shrink;
mod sighting;
mod sizing;
mod starter;
mod survey;
mod tidy;
mod values;
mod vetting;

use std::{collections::BTreeMap, sync::Arc};

use preflight_shell::{Error, Process, Trace};
use serde_json::Value;

pub(crate) use self::{
    meeting::{MEETING_PLACE, meeting_places},
    process::EditedFiles,
    shrink::Overrides,
    sighting::Sighting,
    tidy::Emptied,
};
use self::{
    process::{Started, set_command},
    purpose::Purpose,
    rewrite::{Rewrite, Variable, Words},
    survey::{Survey, Trainer},
};
use crate::{
    Refusal, Source, changes::Notes, json::Json, kinds::Role, pod, recipe::Recipe, shape::Shape, stop::Stop,
    storage::BUCKET,
};

/// Where the launcher's ConfigMap is mounted.
pub(crate) const DIRECTORY: &str = "/preflight";
pub(crate) const LAUNCHER: &str = "/preflight/launcher.py";
pub(crate) const GUARD: &str = "/preflight/guard.sh";

/// The circumstances of one container.
pub(crate) struct Place<'a> {
    pub source: &'a Source,
    pub role: &'a Role,
    pub path: String,
    pub shape: &'a Shape,
    pub recipes: &'a [Arc<Recipe>],
    pub steps: u32,
    /// The devices of each accelerator container.
    pub devices: u32,
    /// The trainer runs where the accelerators are, as it does not under Pathways or Ray.
    pub direct: bool,
    /// The spec of the MPIJob whose launcher this is.
    pub over_mpi: Option<&'a Value>,
    pub emptied: &'a Emptied,
}

/// What became of a trainer.
#[derive(Debug, Clone)]
pub(crate) struct Shrunk {
    pub recipe: Arc<Recipe>,
    pub program: String,
    pub per_device: bool,
    pub overrides: Option<Overrides>,
    /// The settings that the recipe keeps, with their values.
    pub kept: BTreeMap<String, String>,
    /// How many commands there are in all.
    pub commands: usize,
    /// The hosts at which it is told to meet its peers, under production's names.
    pub meets_at: Vec<String>,
}

/// The lines of a script that are more than a comment.
pub(crate) fn live_lines(script: &str) -> impl Iterator<Item = &str> {
    script.lines().filter(|line| !line.trim_start().starts_with('#'))
}

fn stop_for(path: &str, error: &Error) -> Stop {
    match error {
        Error::Limit(_) => Refusal::at(&format!("{path}.command"), error).into(),
        _ => Stop::declined(
            format!("{path}.command: {error}"),
            "Call the trainer in a plain bash command, with its arguments written out.",
        ),
    }
}

fn trace(process: &Process, path: &str) -> Result<Trace, Stop> {
    Trace::of(process.clone()).map_err(|error| stop_for(path, &error))
}

/// Shrinks the trainer that a container runs. With `guard`, a shell around it is kept from hiding its failure.
pub(crate) fn train(
    container: &mut Value,
    place: &Place<'_>,
    guard: bool,
    files: &mut EditedFiles,
    notes: &mut Notes,
) -> Result<Shrunk, Stop> {
    let image = container["image"].text().to_owned();
    let started = Started::of(container, place.role, place.source);
    let trace = trace(&started.process, &place.path)?;
    if container["command"].items().is_empty() && !starts_itself(&started.process.argv) {
        return Err(entry_point_unseen(&image, &started.process.argv, &place.path));
    }
    check_hook(container, &started, &place.path)?;
    let survey = Survey::of(&trace, &image, place.recipes);
    let trainer = survey.trainer(&place.path)?;
    check_circumstances(&trainer, &trace)?;

    let (mut rewrite, mut words) = (Rewrite::new(&trace, notes, &place.path), Words::of(trainer.call));
    rewrite.changed = process::relabelled(container, place.role);
    let mut emptied = place.emptied.clone();
    tidy::prepare(&survey, trainer.index, &mut emptied, &mut rewrite)?;
    // What is appended keeps its order, and a program on standard input has no word for the launcher to go before.
    let on_input = trainer.entry.launch_at == trainer.call.words.len();
    let early = on_input.then(|| starter::launch(&trainer, place, &mut words, &mut rewrite)).transpose()?;
    let (overrides, kept) = shrink::apply(&trainer, place, &emptied, &mut words, &mut rewrite)?;
    let per_device = early.map_or_else(|| starter::launch(&trainer, place, &mut words, &mut rewrite), Ok)?;
    tidy::conclude(&survey, &trainer, &emptied, &mut rewrite)?;

    let meets_at = meeting::of(&trainer, &rewrite);
    let (edited, variables) = rewrite.finish()?;
    confirm(&edited, &words.intended(), &place.path)?;
    started.write_back(&edited, container, files)?;
    let prefix: &[&str] = if guard && trainer.call.in_shell { &["/bin/sh", GUARD, "run"] } else { &[] };
    let reason = "the trainer's failure must fail the container, whatever the shell does with it";
    notes.change(
        &format!("{}.command", place.path),
        Value::Null,
        (!prefix.is_empty()).then(|| prefix.join(" ")),
        reason,
    );
    set_command(container, prefix, edited.argv);
    set_variables(container, variables, &place.path, notes);
    let (recipe, program) = (trainer.recipe.clone(), survey::title(trainer.call));
    let repeats_call = |text: &str| {
        text.split_once(' ').is_some_and(|(first, _)| starts_itself(&[first.into()]))
            && text.contains(&format!(" {program} "))
    };
    notes.remove_where(container, &place.path, "env", |_, variable| {
        (repeats_call(variable["value"].text()) && !variable.mentions(LAUNCHER))
            .then_some("it is a second copy of the production command")
    });
    Ok(Shrunk { recipe, program, per_device, overrides, kept, commands: trace.calls.len(), meets_at })
}

/// With no `command`, the image's entry point gets `args`. Where those are a whole command, it can only be one that runs them.
fn starts_itself(args: &[String]) -> bool {
    let name = args.first().and_then(|first| first.rsplit('/').next()).unwrap_or_default();
    entry::is_python(name) || matches!(name, "bash" | "sh" | "torchrun" | "accelerate" | "mpirun" | "mpiexec")
}

fn entry_point_unseen(image: &str, args: &[String], path: &str) -> Stop {
    if purpose::serves(image) {
        return Refusal::at(path, format!("{image} is a model server, not a training job")).into();
    }
    Stop::unknown(
        format!("the program is the entry point of {image}, which the manifest does not show"),
        "Write the image's entry point in the container's `command`. If no recipe knows it, finish the skeleton and pass it with --recipe.",
        Sighting { program: "train.py".to_owned(), arguments: args.to_vec(), ..Sighting::default() },
    )
}

/// A `postStart` hook runs beside the command, where nothing can be shrunk or tidied.
fn check_hook(container: &Value, started: &Started, path: &str) -> Result<(), Stop> {
    let argv = Vec::from_iter(container["lifecycle"]["postStart"]["exec"]["command"].texts().map(str::to_owned));
    if argv.is_empty() {
        return Ok(());
    }
    let hook = trace(&Process { argv, ..started.process.clone() }, path)?;
    match hook
        .calls
        .iter()
        .find(|call| !matches!(Purpose::of(call), Purpose::Control | Purpose::Tool { .. } | Purpose::Sleep))
    {
        Some(call) => Err(Stop::declined(
            format!("{path} runs `{}` in a postStart hook, and no rule can tell what it does", survey::title(call)),
            "Move the hook's work into the container's command, or into the image.",
        )),
        None => Ok(()),
    }
}

fn check_circumstances(trainer: &Trainer<'_>, trace: &Trace) -> Result<(), Stop> {
    let call = trainer.call;
    let wrapped = |word: &str| call.wrappers.iter().any(|wrapper| wrapper.basename() == word);
    let obstacle = [
        (call.repeats.is_some(), "in a loop, which would retry or repeat it"),
        (call.deferred, "in a function or a trap, so it cannot be told when or how often it runs"),
        (call.captured, "in a substitution, which hides its output"),
        (
            wrapped("sudo") || wrapped("env") && wrapped("-i"),
            "with a fresh environment, which loses the run's variables",
        ),
    ];
    if let Some((_, how)) = obstacle.iter().find(|(holds, _)| *holds) {
        return Err(Stop::declined(
            format!("{} is called {how}", trainer.entry.name()),
            "Call the trainer once, in the script's main line.",
        ));
    }
    match ["JAX_PLATFORMS", "PJRT_DEVICE"]
        .iter()
        .find(|name| trace.variable(name, trainer.index).is_some_and(|value| value.eq_ignore_ascii_case("cpu")))
    {
        Some(name) => Err(Stop::broken(
            "BAD_SETTING",
            format!("{name} is cpu, so the job would leave its accelerators idle"),
            "Remove the variable.",
        )),
        None => Ok(()),
    }
}

/// Reads the edited command again, to be sure that the trainer gets just the words that were meant.
fn confirm(edited: &Process, intended: &[String], path: &str) -> Result<(), Stop> {
    let trace = trace(edited, path)?;
    let mut launched = trace.calls.iter().filter(|call| call.arguments().any(|word| word == LAUNCHER));
    match (launched.next(), launched.next()) {
        (Some(call), None) if call.words.iter().map(|word| &word.value).eq(intended) && call.outputs.is_empty() => {
            Ok(())
        }
        _ => Err(stop_for(path, &Error::Syntax("after editing, it does not read back as intended".to_owned()))),
    }
}

fn set_variables(container: &mut Value, variables: Vec<Variable>, path: &str, notes: &mut Notes) {
    for Variable { name, value, reason } in variables {
        // The kubelet leaves a reference to a missing variable for the shell, which would run it as a command.
        let removable = container["env"].named(&name).is_some() && !container.mentions(&format!("$({name})"));
        match value {
            None if removable => {
                notes.remove_where(container, path, "env", |other, _| (other == name).then_some(reason.as_str()))
            }
            value => {
                let value = value.unwrap_or_default();
                let before =
                    pod::set_env(container, &name, &pod::literal(value.replace('$', "$$"))).unwrap_or_default();
                notes.change(
                    &format!("{path}.env[{name}]"),
                    before.get("valueFrom").unwrap_or(&before["value"]).clone(),
                    value,
                    &reason,
                );
            }
        }
    }
}

/// Whether a container's command moves data to or from production storage.
pub(crate) fn moves_data(container: &Value, role: &Role, source: &Source) -> bool {
    let remote = |call: &preflight_shell::Call| {
        matches!(Purpose::of(call), Purpose::Upload | Purpose::Download | Purpose::Mount)
    };
    purpose::is_cloud_tool(container["image"].text())
        || Trace::of(Started::of(container, role, source).process).is_ok_and(|trace| trace.calls.iter().any(remote))
}

/// Takes uploads out of a container that prepares or serves. One that runs a trainer of its own is declined.
pub(crate) fn assist(
    container: &mut Value,
    place: &Place<'_>,
    files: &mut EditedFiles,
    notes: &mut Notes,
) -> Result<(), Stop> {
    let started = Started::of(container, place.role, place.source);
    check_hook(container, &started, &place.path)?;
    if container["command"].items().is_empty() && !starts_itself(&started.process.argv) {
        let reaches = purpose::is_cloud_tool(container["image"].text())
            || started.process.argv.iter().any(|word| BUCKET.is_match(word));
        return if reaches { Err(tidy::needs_storage(&format!("{} uses", place.path))) } else { Ok(()) };
    }
    let trace = trace(&started.process, &place.path)?;
    let survey = Survey::of(&trace, container["image"].text(), place.recipes);
    let mut trainers = pod::containers(&place.role.template).filter(|other| pod::accelerators(other).is_some());
    if let Some(call) = survey.other_work(trainers.any(|trainer| trainer["image"] == container["image"])) {
        return Err(Stop::declined(
            format!(
                "{} runs `{}` beside the trainer, and no rule can tell what it does",
                place.path,
                survey::title(call)
            ),
            "If it is short and writes nothing outside the pod, list it under `companions` in the trainer's recipe.",
        ));
    }
    let mut rewrite = Rewrite::new(&trace, notes, &place.path);
    tidy::prepare(&survey, trace.calls.len(), &mut place.emptied.clone(), &mut rewrite)?;
    let (edited, _) = rewrite.finish()?;
    started.write_back(&edited, container, files)?;
    set_command(container, &[], edited.argv);
    Ok(())
}
