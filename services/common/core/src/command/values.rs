//! Whether the words that go with an overridden option are really its values. One that is not may size the model, or
//! be a slip that the program would refuse.

use super::settings::{Setting, is_override};
use crate::{
    glob,
    recipe::Recipe,
    stop::{Stop, shown},
};

const WITH_A_VALUE: &[&str] = &["*name", "*project", "*_id", "*tags", "*dir", "*folder", "*path", "*file", "*spec"];
/// Options whose values may be a blend of weights and paths.
const BLENDS: &[&str] = &["*data", "*dataset", "*data_path", "*dataset_path", "*paths", "*datasets", "*blend"];
const LISTS: &[&str] = &["*s", "*list", "report_to"];

/// An option that is dropped may take no value at all.
pub(super) fn check_first(Setting { key, spelled, value, words, .. }: &Setting) -> Result<(), Stop> {
    if words.len() > 1 && is_override(value) && !glob::any(WITH_A_VALUE, key) {
        return Err(Stop::declined(
            format!("`{spelled}` is to be dropped, and it cannot be told whether `{value}` is its value"),
            "Join the two with `=` if it is, and otherwise move the option.",
        ));
    }
    Ok(())
}

/// An option takes several values only if its name says so, or its rule accepts them.
pub(super) fn check_later(recipe: &Recipe, setting: &Setting, arguments: &[&str]) -> Result<(), Stop> {
    let [option, first, later @ ..] = &arguments[setting.words.clone()] else { return Ok(()) };
    let rule = recipe.rule_for(&setting.key);
    if glob::any(BLENDS, &setting.key)
        || rule.and_then(|rule| rule.accepts.as_ref()).is_some_and(|accepts| accepts.matches(&setting.value))
    {
        return Ok(());
    }
    let is_number = |word: &str| word.parse::<f64>().is_ok();
    let belongs = |word: &str| glob::any(LISTS, &setting.key) && (is_number(word) || !is_number(first));
    later.iter().find(|word| !belongs(word)).map_or(Ok(()), |stray| {
        Err(Stop::declined(
            format!(
                "`{option}` is to be overridden, and it cannot be told whether `{}` is one of its values",
                shown(*stray)
            ),
            "Quote a value that has blanks, and put an argument of its own before the options. If the option takes \
             several values, give its rule an `accepts` pattern that matches them.",
        ))
    })
}
