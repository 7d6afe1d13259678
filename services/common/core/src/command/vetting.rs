//! Checks the settings that shrinking is about to override. Dropping a bad one would pass a job that fails.

use preflight_shell::UNKNOWN;

use super::{Place, settings::Settings, survey::Trainer};
use crate::{
    changes::{Notes, distinct},
    expectation::Removal,
    recipe::{Conflict, SliceAxes, lists, plain_key},
    shape::Platform,
    stop::Stop,
    verdict::Finding,
};

/// The values that production runs with: the last argument for each key, or the variable that stands for it.
pub(crate) fn given<'a>(
    settings: &'a Settings,
    variables: &'a [(String, String)],
) -> Result<Vec<(&'a str, &'a str)>, Stop> {
    let keys = distinct(settings.all.iter().map(|setting| setting.key.as_str()));
    let mut values: Vec<_> =
        keys.into_iter().filter_map(|key| Some((key, settings.last(key)?.value.as_str()))).collect();
    for (key, value) in variables {
        if settings.last(key).is_some() {
            return Err(bad(format!(
                "`{key}` is given both as an argument and as a variable, which the trainer refuses"
            )));
        }
        values.push((key, value));
    }
    Ok(values)
}

fn bad(message: String) -> Stop {
    Stop::broken(
        "BAD_SETTING",
        message,
        "Correct the setting in the job. A preflight overrides it, so no run would show this.",
    )
}

pub(crate) fn check(
    trainer: &Trainer<'_>,
    values: &[(&str, &str)],
    place: &Place<'_>,
    notes: &mut Notes,
) -> Result<(), Stop> {
    let recipe = trainer.recipe;
    for &(key, value) in values {
        if recipe.refuse.iter().any(|(refused, pattern)| plain_key(refused) == key && pattern.matches(value)) {
            let message =
                format!("with `{key}={value}`, the {} recipe cannot prove a step on the accelerator", recipe.name);
            return Err(Stop::declined(message, "Remove the setting, or write a recipe that provides for it."));
        }
        let rule = recipe.rule_for(key);
        match rule.and_then(|rule| rule.accepts.as_ref()) {
            _ if rule.is_some() && value.contains(UNKNOWN) => {
                let message = format!("the value of `{key}` is known only at run time, so it is overridden unchecked");
                notes.warnings.push(Finding::new(
                    "UNCHECKED_SETTING",
                    message,
                    "If it comes from a template, fill that in first.",
                ));
                notes.does_not_cover(format!("the job's own value of `{key}`"));
            }
            Some(accepts) if !accepts.matches(value) => {
                return Err(bad(format!("`{key}={value}` is not a value that {} accepts", trainer.entry.name())));
            }
            _ => {}
        }
    }
    let value = |key: &str| values.iter().find(|(given, _)| *given == plain_key(key)).map(|(_, value)| *value);
    let number = |key: &String| value(key)?.parse::<f64>().ok();
    for Conflict { given, not_below, reason } in &recipe.conflicts {
        let ordered =
            not_below.as_ref().is_none_or(|[a, b]| number(a).zip(number(b)).is_some_and(|(a, b)| a >= b && b > 0.0));
        if ordered && given.iter().all(|(key, pattern)| value(key).is_some_and(|value| pattern.matches(value))) {
            return Err(bad(format!("{} would refuse the job's settings: {reason}", trainer.entry.name())));
        }
    }
    match &recipe.slices {
        Some(axes) if place.shape.platform == Platform::Tpu => check_slices(axes, values, place.shape.slices, notes),
        _ => Ok(()),
    }
}

/// `MEGASCALE_NUM_SLICES`, where the job sets it by hand.
pub(crate) fn check_slice_count(count: Option<String>, place: &Place<'_>) -> Result<(), Stop> {
    match count.and_then(|count| count.parse::<u32>().ok()).filter(|count| *count != place.shape.slices) {
        Some(count) => {
            Err(bad(format!("MEGASCALE_NUM_SLICES is {count}, but the job has {} slices", place.shape.slices)))
        }
        None => Ok(()),
    }
}

fn check_slices(mesh: &SliceAxes, values: &[(&str, &str)], slices: u32, notes: &mut Notes) -> Result<(), Stop> {
    let mut axes = Vec::new();
    for &(key, value) in values.iter().filter(|(key, _)| lists(&mesh.axes, key) || lists(&mesh.counts, key)) {
        if value.contains(UNKNOWN) {
            let message =
                format!("`{key}` is known only at run time, so it cannot be checked against the number of slices");
            return Err(Stop::declined(message, "Write the number in the manifest."));
        }
        let size = value.parse::<i64>().ok().filter(|size| *size == -1 || *size > 0);
        match size.filter(|size| lists(&mesh.axes, key) || *size == -1 || *size == i64::from(slices)) {
            Some(size) if lists(&mesh.axes, key) => axes.push((key, size)),
            Some(_) => {}
            None => return Err(bad(format!("`{key}={value}` does not fit the job's {slices} slices"))),
        }
    }
    let open: Vec<&str> = axes.iter().filter(|(_, size)| *size == -1).map(|(key, _)| *key).collect();
    let automatic = mesh.automatic.as_deref().filter(|automatic| !axes.iter().any(|(key, _)| key == automatic));
    let product = |axes: &mut dyn Iterator<Item = &(&str, i64)>| {
        axes.fold(1, |product: i64, (_, size)| product.saturating_mul(size.abs()))
    };
    let (fixed, slices) = (product(&mut axes.iter()), i64::from(slices));
    let fits =
        if open.is_empty() && automatic.is_none() && !axes.is_empty() { fixed == slices } else { slices % fixed == 0 };
    if !fits || open.len() > 1 {
        let spelled: Vec<String> = axes.iter().map(|(key, size)| format!("{key}={size}")).collect();
        return Err(bad(format!(
            "the mesh over slices ({}) does not fit the job's {slices} slices",
            spelled.join(" ")
        )));
    }

    let rest = if open.iter().any(|key| !lists(&mesh.replicated, key)) { slices / fixed } else { 1 };
    let share = product(&mut axes.iter().filter(|(key, _)| !lists(&mesh.replicated, key))) * rest;
    if share > 1 {
        let message =
            format!("the job shards its state over {share} slices, so each chip now holds up to {share} times as much");
        notes.warnings.push(Finding::new(
            "MORE_MEMORY_PER_CHIP",
            message,
            "If the preflight runs out of memory, the job may still fit.",
        ));
        notes.removals.push(Removal::MemoryShare(share as u32));
    }
    Ok(())
}
