//! Applies a recipe to the trainer's arguments and variables.

use std::collections::BTreeMap;

use preflight_shell::{ANYTHING, UNKNOWN};
use serde::Serialize;

use super::{
    Place,
    entry::Program,
    misfit::{self, mends},
    rewrite::{Rewrite, Words},
    settings::{Setting, Settings},
    sizing,
    survey::Trainer,
    tidy::{Emptied, needs_storage},
    values, vetting,
};
use crate::{
    changes::distinct,
    expectation::Removal,
    json::Json,
    mask::{REDACTED, names_credential},
    recipe::{
        Action, Style, lists, plain_key,
        validate::{KEPT_ARGUMENTS, KEPT_VARIABLES},
    },
    shape::Platform,
    stop::Stop,
};

/// Variables that say where code is loaded from.
const CODE_PATHS: [&str; 5] = ["PYTHONPATH", "PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "TPU_LIBRARY_PATH"];
/// Variables that decide whether a job compiles, fits its memory and reaches its peers.
const TUNING: &[&str] =
    &["JAX_DISABLE_JIT", "XLA_PYTHON_CLIENT_*", "PYTORCH_*ALLOC_CONF", "NCCL_NET*", "NCCL_*_DISABLE"];
const ONE_SLICE: &str = "there is one slice";

/// What the launcher does about settings that only the image knows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Overrides {
    env_prefix: String,
    /// For each key that the image knows and the command does not give. Empty for those that are dropped.
    values: BTreeMap<String, String>,
    /// Keys that were appended, so that a variable for the same key must go.
    added: Vec<String>,
    /// Keys that were deleted, which the trainer can no longer refuse by itself.
    removed: Vec<String>,
}

/// Keys, what happens to them, and why.
struct Step {
    keys: Vec<String>,
    action: Action,
    reason: String,
}

impl Step {
    fn new(keys: &[impl ToString], action: Action, reason: &str) -> Self {
        Self { keys: keys.iter().map(ToString::to_string).collect(), action, reason: reason.to_owned() }
    }

    fn value(&self) -> Option<&str> {
        if let Action::Set(value) | Action::Replace(value) = &self.action { Some(value) } else { None }
    }
}

/// The launcher's part of the recipe, if it has one, and the settings that the recipe keeps.
pub(crate) fn apply(
    trainer: &Trainer<'_>,
    place: &Place<'_>,
    emptied: &Emptied,
    words: &mut Words<'_>,
    rewrite: &mut Rewrite<'_>,
) -> Result<(Option<Overrides>, BTreeMap<String, String>), Stop> {
    let (recipe, trace, first) = (trainer.recipe, rewrite.trace, trainer.entry.first_argument);
    let arguments: Vec<&str> = trainer.call.arguments().skip(first - 1).collect();
    let settings = Settings::read(recipe.style, &arguments);
    check_inputs(trainer, &arguments, &settings, emptied, rewrite)?;
    misfit::check_style(recipe, &settings)?;
    let variables: Vec<(String, String)> = trace
        .variable_names()
        .filter_map(|name| Some((recipe.key_of(name)?, trace.variable(name, trainer.index)?)))
        .collect();
    let steps = argument_steps(trainer, &settings, place, rewrite);
    let step_for = |key: &str| steps.iter().find(|step| lists(&step.keys, key));
    let overridden = |setting: &&Setting| step_for(&setting.key).is_some_and(|step| step.action != Action::Flag);
    settings.all.iter().filter(overridden).try_for_each(|setting| values::check_later(recipe, setting, &arguments))?;
    let values = vetting::given(&settings, &variables)?;
    misfit::check_length(recipe, &values, rewrite.notes)?;
    vetting::check(trainer, &values, place, rewrite.notes)?;
    vetting::check_slice_count(trace.variable("MEGASCALE_NUM_SLICES", trainer.index), place)?;

    let keeps = |key: &str| lists(&recipe.keep, key) || trainer.relatives.iter().any(|other| lists(&other.keep, key));
    let added =
        steps.iter().filter(|step| matches!(step.action, Action::Set(_) | Action::Flag)).flat_map(|step| &step.keys);
    let touched = settings.all.iter().map(|setting| setting.key.clone()).filter(|key| step_for(key).is_some());
    let mut touched = touched.chain(added.map(|key| plain_key(key).into_owned()));
    if let Some(key) = touched.find(|key| recipe.text.is_some() && (keeps(key) || lists(KEPT_ARGUMENTS, key))) {
        return Err(mends(recipe, &key));
    }
    let prefixes = trainer.relatives.iter().copied().chain([recipe]).filter_map(|recipe| recipe.env_prefix.as_deref());
    let by_variable = prefixes.flat_map(|prefix| {
        recipe.env.iter().flat_map(|rule| &rule.keys).filter_map(move |name| name.strip_prefix(prefix))
    });
    if let Some(key) = by_variable.map(str::to_lowercase).find(|key| keeps(key) || lists(KEPT_ARGUMENTS, key)) {
        return Err(mends(recipe, &key));
    }
    let mut overrides = Overrides::default();
    for setting in &settings.all {
        let Some(step) = step_for(&setting.key) else { continue };
        let range = first + setting.words.start..first + setting.words.end;
        match step.value() {
            Some(value) => {
                words.replace(rewrite, range, &strs(&spell(&setting.spelled, setting.joined, value)), &step.reason)?
            }
            None if step.action == Action::Drop => {
                values::check_first(setting)?;
                overrides.removed.push(setting.key.clone());
                words.replace(rewrite, range, &[], &step.reason)?;
            }
            None => {}
        }
    }
    // A program that reads its options by hand may know only the form that the source uses.
    let spaced = settings.all.iter().any(|setting| setting.words.len() > 1);
    for step in &steps {
        for key in step.keys.iter().filter(|key| !key.starts_with('#')) {
            let spelled =
                if recipe.style == Style::Options && !key.starts_with('-') { format!("--{key}") } else { key.clone() };
            let added = match &step.action {
                Action::Set(value) => spell(&spelled, !spaced, value),
                Action::Flag => vec![spelled],
                Action::Replace(_) | Action::Drop => {
                    overrides
                        .values
                        .entry(plain_key(key).into_owned())
                        .or_insert(step.value().unwrap_or_default().to_owned());
                    continue;
                }
            };
            if settings.last(&plain_key(key)).is_none()
                && step_for(&plain_key(key)).is_some_and(|first| std::ptr::eq(first, step))
            {
                overrides.added.push(plain_key(key).into_owned());
                words.insert(rewrite, trainer.call.words.len(), &strs(&added), &step.reason)?;
            }
        }
    }

    for name in trace.variable_names() {
        if let Some(step) = recipe.key_of(name).and_then(|key| step_for(&key)) {
            rewrite.set_variable(name, Some(step.value().unwrap_or_default()), false, &step.reason)?;
        }
    }
    set_variables(trainer, place, rewrite)?;
    sizing::check(trainer, &settings, rewrite)?;

    overrides.removed = distinct(overrides.removed);
    if recipe.env_prefix.is_none() && !overrides.removed.is_empty() {
        rewrite
            .notes
            .does_not_cover(format!("whether the program accepts what was dropped: {}", overrides.removed.join(", ")));
    }
    let kept =
        values.iter().filter(|(key, _)| keeps(key)).map(|(key, value)| ((*key).to_owned(), crate::stop::shown(*value)));
    Ok((recipe.env_prefix.clone().map(|env_prefix| Overrides { env_prefix, ..overrides }), kept.collect()))
}

fn argument_steps(
    trainer: &Trainer<'_>,
    settings: &Settings,
    place: &Place<'_>,
    rewrite: &mut Rewrite<'_>,
) -> Vec<Step> {
    let recipe = trainer.recipe;
    let mut steps: Vec<Step> =
        recipe.arguments.iter().map(|rule| Step::new(&rule.keys, rule.action(place.steps), &rule.reason)).collect();
    if let Some(mesh) = recipe.slices.as_ref().filter(|_| place.shape.platform == Platform::Tpu) {
        steps.push(Step::new(&[mesh.axes.as_slice(), &mesh.counts].concat(), Action::Replace("1".into()), ONE_SLICE));
    }
    if settings.last("num_processes").is_some_and(|given| given.value == all_hosts(place)) {
        steps.push(Step::new(&["num_processes"], Action::Replace(place.shape.hosts_per_slice.to_string()), ONE_SLICE));
    }
    // Of an empty variable with no quotes around it, no word is left. An option that never had one after it stays.
    let emptied = rewrite.notes.lost_credentials().next().is_some();
    let had_variable = |flag: &Setting| {
        let mut objects = place.source.others.iter().chain([&*place.source.workload]);
        emptied && objects.any(|object| object.mentions(&format!("{} $", flag.spelled)))
    };
    // One that is known only at run time comes from a Secret that the operator allows.
    let is_lost = |setting: &&Setting| {
        setting.value == REDACTED || setting.value.is_empty() && (!setting.is_flag() || had_variable(setting))
    };
    for setting in settings.all.iter().filter(|setting| names_credential(&setting.key)).filter(is_lost) {
        rewrite.notes.removals.push(Removal::Credential(setting.key.clone()));
        steps.push(Step::new(&[&setting.key], Action::Drop, "no credential goes into a preflight"));
    }
    steps
}

/// The number of processes in production. Any other count is the job's own mistake, and is left for the run to show.
fn all_hosts(place: &Place<'_>) -> String {
    place.shape.slices.saturating_mul(place.shape.hosts_per_slice).to_string()
}

/// The words of a setting. An operand has no key.
fn spell(key: &str, joined: bool, value: &str) -> Vec<String> {
    match key {
        "" => vec![value.to_owned()],
        _ if joined || value.starts_with('-') => vec![format!("{key}={value}")],
        _ => vec![key.to_owned(), value.to_owned()],
    }
}

fn strs(words: &[String]) -> Vec<&str> {
    words.iter().map(String::as_str).collect()
}

fn set_variables(trainer: &Trainer<'_>, place: &Place<'_>, rewrite: &mut Rewrite<'_>) -> Result<(), Stop> {
    let mut steps: Vec<Step> =
        trainer.recipe.env.iter().map(|rule| Step::new(&rule.keys, rule.action(place.steps), &rule.reason)).collect();
    let between_slices =
        ["MEGASCALE_NUM_SLICES", "MEGASCALE_SLICE_ID", "MEGASCALE_COORDINATOR_ADDRESS", "MEGASCALE_PORT"];
    steps.push(Step::new(&between_slices, Action::Drop, ONE_SLICE));
    let cache = Action::Replace(format!("{}/cache", crate::storage::SCRATCH));
    steps.push(Step::new(&["JAX_COMPILATION_CACHE_DIR"], cache, "the compilation cache stays in the pod"));
    let (trace, shape) = (rewrite.trace, place.shape);

    if trace.variable("JAX_NUM_PROCESSES", trainer.index) == Some(all_hosts(place)) {
        steps.push(Step::new(&["JAX_NUM_PROCESSES"], Action::Replace(shape.hosts_per_slice.to_string()), ONE_SLICE));
    }
    let added = steps.iter().filter(|step| matches!(step.action, Action::Set(_))).flat_map(|step| &step.keys);
    for name in distinct(trace.variable_names().chain(added.map(String::as_str))) {
        if let Some(step) = steps.iter().find(|step| crate::glob::any(&step.keys, name)) {
            if (lists(KEPT_VARIABLES, name) || lists(TUNING, name)) && trainer.recipe.text.is_some() {
                return Err(mends(trainer.recipe, name));
            }
            rewrite.set_variable(name, step.value(), matches!(step.action, Action::Set(_)), &step.reason)?;
        }
    }
    Ok(())
}

/// Declines a call whose arguments cannot all be seen, or whose code or configuration would be missing.
fn check_inputs(
    trainer: &Trainer<'_>,
    arguments: &[&str],
    settings: &Settings,
    emptied: &Emptied,
    rewrite: &Rewrite<'_>,
) -> Result<(), Stop> {
    let (call, name) = (trainer.call, trainer.entry.name());
    let untouched = |setting: &&Setting| trainer.recipe.rule_for(&setting.key).is_none();
    let operands = settings
        .all
        .iter()
        .filter(|setting| setting.is_operand())
        .filter(untouched)
        .map(|setting| setting.value.as_str());
    let later_values = settings.all.iter().flat_map(|setting| arguments[setting.words.clone()].iter().skip(2).copied());
    // After an option that takes no value, what looks like one may be any number of other options.
    let takes_value = |key: &str| {
        trainer
            .recipe
            .arguments
            .iter()
            .any(|rule| lists(&rule.keys, key) && (rule.set.is_some() || rule.replace.is_some()))
    };
    let spaced = settings.all.iter().filter(|setting| setting.words.len() > 1 && !takes_value(&setting.key));
    let hidden = operands.clone().chain(later_values).any(|word| word.ends_with(UNKNOWN))
        || spaced
            .map(|setting| arguments[setting.words.start + 1])
            .any(|word| word.replace(ANYTHING, "").is_empty() && !word.is_empty());
    if hidden || settings.all.iter().any(|setting| setting.key.contains(UNKNOWN)) || arguments.contains(&"--") {
        let message = format!("some arguments of {name} are known only at run time, and could undo the shrinking");
        return Err(Stop::declined(message, "Write them in the manifest, or add the ConfigMap that defines them."));
    }
    let script = match &trainer.entry.program {
        Program::Script(path) if rewrite.trace.file(call, path).is_none() => path.as_str(),
        Program::Module(_) => ".",
        _ => "",
    };
    let search_paths = CODE_PATHS.map(|name| rewrite.trace.variable(name, trainer.index).unwrap_or_default()).join(":");
    let interpreter = Some(call.words[0].value.as_str()).filter(|path| path.contains('/'));
    if search_paths.split(':').chain([script]).chain(interpreter).any(|path| emptied.holds(call, path)) {
        return Err(needs_storage(&format!("the code of {name} is on")));
    }
    let read = settings
        .all
        .iter()
        .filter(|setting| lists(&trainer.recipe.reads, &setting.key))
        .map(|setting| setting.value.as_str());
    match operands.chain(read).find(|path| emptied.holds(call, path) && rewrite.trace.file(call, path).is_none()) {
        Some(path) => Err(needs_storage(&format!("{name} reads {path} from"))),
        None => Ok(()),
    }
}
