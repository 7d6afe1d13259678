//! What a recipe must meet beyond its shape.

use super::{Recipe, Rule, lists, plain_key};
use crate::{Refusal, slug::label};

const MAX_BYTES: usize = 64 << 10;
const MAX_PATTERNS: usize = 100;

/// Arguments that size a model, its batch or its mesh in any program, and so that no recipe may change.
pub(crate) const KEPT_ARGUMENTS: &[&str] = &[
    "model",
    "model_name*",
    "*batch_size",
    "*num_layers",
    "*hidden_size",
    "*seq_len*",
    "max_target_length",
    "*parallel_size",
    "ici_*",
];
/// Variables that choose the compiler's flags, the code or the hardware.
pub(crate) const KEPT_VARIABLES: &[&str] = &[
    "XLA_FLAGS",
    "LIBTPU_INIT_ARGS",
    "JAX_PLATFORMS",
    "PJRT_DEVICE",
    "PATH",
    "PYTHON*",
    "LD_*",
    "BASH_ENV",
    "PREFLIGHT_*",
];

pub(super) fn check(recipe: &Recipe) -> Result<(), Refusal> {
    let refuse = |cause: String| recipe.refusal(cause);
    if label(&recipe.name, 63) != recipe.name {
        return Err(refuse("its name may hold only lower-case letters, digits and dashes".into()));
    }
    if recipe.text.as_ref().is_some_and(|text| text.len() > MAX_BYTES) {
        return Err(refuse(format!("it is longer than {} KiB", MAX_BYTES >> 10)));
    }
    let matcher = &recipe.matcher;
    if matcher.programs.is_empty() && matcher.arguments.is_empty() && matcher.code.is_none() {
        return Err(refuse("`match` needs `programs`, `arguments` or `code`".into()));
    }
    let arguments = recipe.arguments.iter().map(|rule| (rule, KEPT_ARGUMENTS));
    for (rule, kept) in arguments.chain(recipe.env.iter().map(|rule| (rule, KEPT_VARIABLES))) {
        check_rule(rule, |key| lists(kept, key) || lists(&recipe.keep, key)).map_err(refuse)?;
    }

    let rules = recipe.arguments.iter().chain(&recipe.env);
    let whole = matcher.programs.iter().chain(&recipe.companions).chain(recipe.refuse.values());
    let whole = whole.chain(recipe.conflicts.iter().flat_map(|conflict| conflict.given.values()));
    let whole: Vec<_> = whole.chain(rules.filter_map(|rule| rule.accepts.as_ref())).collect();
    let code = matcher.code.iter().flat_map(|code| code.forbids.iter().chain([&code.needs]));
    let search: Vec<_> = code.chain(recipe.proof.iter().map(|proof| &proof.pattern)).collect();
    if whole.len() + search.len() > MAX_PATTERNS {
        return Err(refuse(format!("it has more than {MAX_PATTERNS} regular expressions")));
    }
    let fault = whole.iter().find_map(|it| it.fault()).or_else(|| search.iter().find_map(|it| it.fault()));
    fault.map_or(Ok(()), |fault| Err(refuse(fault.clone())))
}

fn check_rule(rule: &Rule, is_kept: impl Fn(&str) -> bool) -> Result<(), String> {
    let keys = rule.keys.join(", ");
    if [rule.set.is_some(), rule.replace.is_some(), rule.flag, rule.drop].iter().filter(|given| **given).count() != 1 {
        return Err(format!("the rule for [{keys}] needs exactly one of `set`, `replace`, `flag` and `drop`"));
    }
    if (rule.set.is_some() || rule.flag) && keys.contains('*') {
        return Err(format!("the rule for [{keys}] adds its keys, so they cannot hold `*`"));
    }
    match rule.keys.iter().find(|key| is_kept(&plain_key(key))) {
        Some(key) => Err(format!("`{key}` may not change: a job that differs there could pass where production fails")),
        None => Ok(()),
    }
}

#[test]
fn every_shipped_recipe_is_valid() {
    for recipe in super::select::shipped() {
        check(recipe).unwrap();
    }
}

#[test]
fn a_shipped_recipe_reads_as_its_file_would_from_a_user() {
    for recipe in super::select::shipped() {
        let text = std::fs::read_to_string(format!("{}/recipes/{}.yaml", env!("CARGO_MANIFEST_DIR"), recipe.name));
        let read = Recipe { text: None, ..Recipe::read(&text.unwrap()).unwrap() };
        assert_eq!(format!("{read:?}"), format!("{recipe:?}"));
    }
}
