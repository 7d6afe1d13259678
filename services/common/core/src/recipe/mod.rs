//! Recipes: data that says how to shrink one known program. `docs/recipes.md` describes the format.

mod pattern;
pub(crate) mod select;
pub(crate) mod skeleton;
pub(crate) mod validate;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

pub use pattern::{Engine, Pattern, Search, Whole};
pub use select::repository;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Refusal, glob,
    json::Json,
    memo::{Key, Memo},
    storage::SCRATCH,
    yaml,
};

/// How to recognise and shrink one program.
///
/// In values, `{steps}` stands for the steps to run and `{scratch}` for a writable directory in the pod. Keys may hold `*`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// A slug.
    pub name: String,
    /// Who wrote it.
    #[serde(default)]
    pub author: Author,
    /// A shipped recipe to start from. Lists here come before its own, and other fields replace its own.
    #[serde(default)]
    pub extends: Option<String>,
    /// How to recognise the program.
    #[serde(rename = "match")]
    pub matcher: Matcher,
    /// How the program spells its settings.
    #[serde(default)]
    pub style: Style,
    /// Why no preflight can be made, as when there is no synthetic data. The recipe then only explains.
    #[serde(default)]
    pub unavailable: Option<String>,
    /// What to set and drop. The first rule that names a key decides.
    #[serde(default)]
    pub arguments: Vec<Rule>,
    /// The same, for environment variables.
    #[serde(default)]
    pub env: Vec<Rule>,
    /// Keys that must never change: the model, the batch and the mesh.
    #[serde(default)]
    pub keep: Vec<String>,
    /// Keys whose value, when it is a path, is read even on synthetic data, so that it cannot be emptied.
    #[serde(default)]
    pub reads: Vec<String>,
    /// Settings under which no run could prove anything: from a key to a regular expression for its whole value.
    #[serde(default)]
    pub refuse: BTreeMap<String, Whole>,
    /// Settings that the program refuses together, and that shrinking would part.
    #[serde(default)]
    pub conflicts: Vec<Conflict>,
    /// The settings that count TPU slices.
    #[serde(default)]
    pub slices: Option<SliceAxes>,
    /// The program also takes settings from variables with this prefix, and lists its keys in a YAML file. The launcher
    /// then applies `replace` and `drop` to every key that the image knows, named in the source or not.
    #[serde(default)]
    pub env_prefix: Option<String>,
    /// Python that the launcher runs first, where arguments cannot shrink the program.
    #[serde(default)]
    pub harness: Option<String>,
    /// What proves a finished step.
    #[serde(default)]
    pub proof: Option<Proof>,
    /// What a pass does not show, beyond what no preflight does.
    #[serde(default)]
    pub not_covered: Vec<String>,
    /// The program downloads models or code as it starts, so its pass is never reused.
    #[serde(default)]
    pub fetches: bool,
    /// Other programs that the command may run before this one, unchanged.
    #[serde(default)]
    pub companions: Vec<Whole>,
    /// The YAML that it was read from, unless it is shipped.
    #[serde(skip)]
    pub text: Option<String>,
}

/// Who wrote a recipe.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Author {
    /// Whoever runs Preflight, or ships it.
    #[default]
    Person,
    /// The generator agent.
    Model,
}

/// How to recognise a program. Every part that is given must match.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Matcher {
    /// Regular expressions, one of which matches the whole module name or script path.
    #[serde(default)]
    pub programs: Vec<Whole>,
    /// Keys that the arguments all hold.
    #[serde(default)]
    pub arguments: Vec<String>,
    /// Image repositories, without tag or digest, one of which the container uses.
    #[serde(default)]
    pub images: Vec<String>,
    /// For a program whose text is in the manifest.
    #[serde(default)]
    pub code: Option<CodeMatcher>,
}

/// How to recognise a program by its text.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CodeMatcher {
    /// The only modules that it may import, with their submodules.
    pub imports: Vec<String>,
    /// A regular expression that must occur.
    pub needs: Search,
    /// Regular expressions that must not occur.
    #[serde(default)]
    pub forbids: Vec<Search>,
    /// The most lines that it may have.
    pub max_lines: usize,
}

/// How a program spells its settings. Keys are written without leading dashes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Style {
    /// `key=value`, with Hydra's `+key=value` and `++key=value` as the same key.
    Assignments,
    /// `--key value...`, `--key=value` or a bare `--key`. Dashes and underscores in a key are alike.
    #[default]
    Options,
}

/// What to do with some keys. Exactly one of `set`, `replace`, `flag` and `drop` is given.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The keys.
    pub keys: Vec<String>,
    /// Gives each key this value, and adds those that are missing.
    #[serde(default)]
    pub set: Option<String>,
    /// Gives this value to the keys that are there.
    #[serde(default)]
    pub replace: Option<String>,
    /// Adds each key as an option with no value, if it is missing.
    #[serde(default)]
    pub flag: bool,
    /// Removes the keys, with their values.
    #[serde(default)]
    pub drop: bool,
    /// A regular expression for the whole of any value that the program accepts. Another value fails the job, since
    /// overriding it would hide a fault.
    #[serde(default)]
    pub accepts: Option<Whole>,
    /// Shown with the change.
    pub reason: String,
}

/// Settings that fail a job if it has them all.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conflict {
    /// From a key to a regular expression for its whole value.
    pub given: BTreeMap<String, Whole>,
    /// Two keys, of which the first's number is at least the second's, and that is above zero.
    #[serde(default)]
    pub not_below: Option<[String; 2]>,
    /// What is wrong.
    pub reason: String,
}

/// The settings whose product is the number of TPU slices. On GPUs they span hosts, and stay.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SliceAxes {
    /// Mesh axes over slices, where -1 takes up what is left. Each becomes 1.
    #[serde(default)]
    pub axes: Vec<String>,
    /// The axis that is -1 unless it is given.
    #[serde(default)]
    pub automatic: Option<String>,
    /// Axes over which slices are replicas. Any other shards state, so that one slice needs more memory.
    #[serde(default)]
    pub replicated: Vec<String>,
    /// Keys that state the number of slices. Each becomes 1.
    #[serde(default)]
    pub counts: Vec<String>,
}

/// What proves a finished step.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    /// See [`StepProof::pattern`](crate::expectation::StepProof::pattern).
    pub pattern: Search,
    /// Every host logs the line, and not only the first.
    #[serde(default)]
    pub every_host: bool,
}

impl Recipe {
    /// Reads and checks a recipe.
    pub fn parse(text: &str) -> Result<Arc<Self>, Refusal> {
        // Each request carries its recipes as text, and compiling their patterns takes longer than a draft.
        static PARSED: Memo<Arc<Recipe>> = Memo::new();
        PARSED.get_or_make(Key::of(text), || Self::read(text).map(Arc::new))
    }

    fn read(text: &str) -> Result<Self, Refusal> {
        let own: Value = yaml::read_as(text)?;
        let recipe = match own["extends"].as_str() {
            Some(parent) => {
                Self::deserialize(extend(parent, &own)?).map_err(|error| Refusal::new(error.to_string()))?
            }
            // Reading the text again gives errors their line.
            None => yaml::read_as(text)?,
        };
        let recipe = Self { text: Some(text.to_owned()), ..recipe };
        validate::check(&recipe)?;
        Ok(recipe)
    }
}

fn extend(parent: &str, own: &Value) -> Result<Value, Refusal> {
    let names: Vec<&str> = select::shipped().iter().map(|recipe| recipe.name.as_str()).collect();
    let index = names.iter().position(|name| *name == parent);
    let index =
        index.ok_or_else(|| Refusal::at("extends", format!("`{parent}` is not one of {}", names.join(", "))))?;
    let mut whole: Value = select::read_shipped(select::TEXTS[index]);
    for (key, value) in own.entries() {
        let slot = whole.slot(key);
        *slot = if value.is_array() { [value.items(), slot.items()].concat().into() } else { value.clone() };
    }
    Ok(whole)
}

/// What a [`Rule`] does.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Action {
    Set(String),
    Replace(String),
    Flag,
    Drop,
}

impl Rule {
    pub(crate) fn action(&self, steps: u32) -> Action {
        let filled = |value: &String| value.replace("{steps}", &steps.to_string()).replace("{scratch}", SCRATCH);
        let otherwise = if self.flag { Action::Flag } else { Action::Drop };
        self.set
            .as_ref()
            .map(filled)
            .map(Action::Set)
            .or(self.replace.as_ref().map(filled).map(Action::Replace))
            .unwrap_or(otherwise)
    }
}

impl Recipe {
    pub(crate) fn refusal(&self, cause: String) -> Refusal {
        Refusal::at(&format!("recipe {}", self.name), cause)
    }

    /// The rule that decides an argument, given by its key in the plain form.
    pub(crate) fn rule_for(&self, key: &str) -> Option<&Rule> {
        self.arguments.iter().find(|rule| lists(&rule.keys, key))
    }

    /// The key that a variable stands for, under the recipe's `env_prefix`.
    pub(crate) fn key_of(&self, variable: &str) -> Option<String> {
        Some(variable.strip_prefix(self.env_prefix.as_ref()?)?.to_lowercase())
    }

    /// A harness could forge evidence, and a model's has been read by nobody.
    pub(crate) fn has_model_harness(&self) -> bool {
        self.author == Author::Model && self.harness.is_some()
    }
}

/// The form in which keys are compared.
pub(crate) fn plain_key(key: &str) -> Cow<'_, str> {
    let key = key.trim_start_matches(['-', '+', '~']);
    if key.contains('-') { key.replace('-', "_").into() } else { key.into() }
}

/// Whether a key, in its plain form, is among a recipe's.
pub(crate) fn lists<S: AsRef<str>>(keys: &[S], key: &str) -> bool {
    keys.iter().any(|pattern| glob::fits(&plain_key(pattern.as_ref()), key))
}
