//! The model, batch and mesh must not follow a variable that the preflight changes, such as the number of slices.

use super::{rewrite::Rewrite, settings::Settings, survey::Trainer};
use crate::{
    recipe::{lists, validate::KEPT_ARGUMENTS},
    stop::Stop,
};

pub(super) fn check(trainer: &Trainer<'_>, settings: &Settings, rewrite: &Rewrite<'_>) -> Result<(), Stop> {
    if rewrite.changed.is_empty() {
        return Ok(());
    }
    // A caller's `keep` may list every argument, and not only those that size something.
    let shipped = || trainer.relatives.iter().copied().chain([trainer.recipe]).filter(|recipe| recipe.text.is_none());
    let sizes = |key: &str| lists(KEPT_ARGUMENTS, key) || shipped().any(|recipe| lists(&recipe.keep, key));
    // A global batch that follows the number of slices leaves each chip its own share.
    let is_sizing = |key: &str| sizes(key) && !key.contains("global_batch");
    let words = &trainer.call.words[trainer.entry.first_argument..];
    let arguments = settings.all.iter().filter(|setting| is_sizing(&setting.key));
    let variables =
        rewrite.trace.variable_names().filter(|name| trainer.recipe.key_of(name).is_some_and(|key| is_sizing(&key)));
    let arguments = arguments.flat_map(|setting| &words[setting.words.clone()]);
    let behind = rewrite.trace.names_behind(arguments, &Vec::from_iter(variables));
    rewrite.changed.iter().find(|name| behind.contains(name.as_str())).map_or(Ok(()), |name| {
        Err(Stop::declined(
            format!("the trainer's model, batch or mesh is worked out from {name}, which the preflight changes"),
            "Write that setting's value in the manifest.",
        ))
    })
}
