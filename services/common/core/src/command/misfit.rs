//! The ways in which a caller's recipe, valid by itself, does not fit a job.

use super::settings::Settings;
use crate::{
    Refusal,
    changes::Notes,
    recipe::{Author, Recipe, Rule, lists, plain_key, skeleton::is_length},
    stop::Stop,
    verdict::Finding,
};

/// A job of no more steps than this needs no shortening.
const SHORT_RUN_STEPS: f64 = 100.0;

pub(super) fn mends(recipe: &Recipe, key: &str) -> Stop {
    let cause = format!("it changes `{key}`, and a job that differs there could pass where production fails");
    recipe.refusal(cause).into()
}

/// Refuses a caller's recipe that names a key which its style cannot see, since production's value would stay.
pub(super) fn check_style(recipe: &Recipe, settings: &Settings) -> Result<(), Refusal> {
    let has_rule = |key: &str| recipe.rule_for(&plain_key(key)).is_some();
    let operands = settings.all.iter().filter(|setting| setting.is_operand() && !has_rule(&setting.key));
    let mut assigned = operands.filter_map(|operand| Some(operand.value.split_once('=')?.0));
    match assigned.find(|key| recipe.text.is_some() && has_rule(key)) {
        Some(key) => {
            let cause =
                format!("its rule would miss the job's `{key}=`, which has no dashes. Add `style: assignments`");
            Err(recipe.refusal(cause))
        }
        None => Ok(()),
    }
}

/// Refuses a person's recipe that would run as long as production, or warns of it where the length cannot be seen. A
/// model's is kept only once a run has passed.
pub(super) fn check_length(recipe: &Recipe, values: &[(&str, &str)], notes: &mut Notes) -> Result<(), Refusal> {
    let shortens = |rule: &Rule| {
        rule.set.iter().chain(&rule.replace).any(|value| value.contains("{steps}"))
            || values.iter().any(|(key, _)| is_length(key) && lists(&rule.keys, key))
    };
    if recipe.text.is_none()
        || recipe.author == Author::Model
        || recipe.harness.is_some()
        || recipe.arguments.iter().chain(&recipe.env).any(shortens)
    {
        return Ok(());
    }
    notes.warnings.push(Finding::new(
        "RUN_NOT_SHORTENED",
        format!("no rule of the recipe {} uses {{steps}}, so the program runs as long as in production", recipe.name),
        "Unless it ends soon by itself, give the key for its length a rule with `set: '{steps}'`.",
    ));
    let is_long = |value: &str| value.replace('_', "").parse().is_ok_and(|steps: f64| steps > SHORT_RUN_STEPS);
    values.iter().find(|(key, value)| is_length(key) && is_long(value)).map_or(Ok(()), |(key, value)| {
        let cause =
            format!("it leaves `{key}` at {value}. Give that key a rule under `arguments`, with `set: '{{steps}}'`");
        Err(recipe.refusal(cause))
    })
}
