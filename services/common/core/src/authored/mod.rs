//! What a model may write. All of it becomes a recipe, so that the same rules and invariants apply as to any other.

mod inspection;
mod manifest;

use std::{collections::BTreeMap, sync::Arc};

pub use inspection::inspection;
pub use manifest::edits_from_manifest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Refusal, Source,
    command::{Sighting, settings::Settings},
    kinds,
    memo::Memo,
    preflight::Drafted,
    recipe::{Recipe, Style, plain_key, repository, skeleton},
    rules,
    settings::{Choices, Operator},
    shape::Shape,
    slug::label,
    stop::{Stop, shown},
    storage::BUCKET,
    yaml,
};

const REASON: &str = "a model chose this";
const MAX_HARNESS_BYTES: usize = 16 << 10;

/// What a model starts from.
#[derive(Debug, Clone)]
pub struct Brief {
    /// The module or script. A program whose text is inline is named by a hash of it.
    pub program: String,
    /// Its image.
    pub image: String,
    /// The image without its tag or digest.
    pub repository: String,
    /// Its arguments. `…` stands for what is known only at run time.
    pub arguments: Vec<String>,
    /// Its text, if the manifest has it.
    pub code: Option<String>,
    /// The workload as the rules reshape it, as YAML. Its program is not shrunk, so it must never be run or shown as a result.
    pub draft: String,
}

/// Changes to a program's arguments and variables. Keys have no leading dashes; `#1` is the first operand.
/// In values, `{steps}` and `{scratch}` mean what they do in a recipe.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Edits {
    /// Arguments to give a value, whether or not the source has them.
    pub set: BTreeMap<String, String>,
    /// Options with no value, to add.
    pub flags: Vec<String>,
    /// Arguments to remove.
    pub drop: Vec<String>,
    /// Variables to set.
    pub env: BTreeMap<String, String>,
    /// Python that the launcher runs first.
    pub harness: Option<String>,
    /// A regular expression for the line that shows a finished step.
    pub proof: Option<String>,
    /// Every host logs that line.
    pub every_host: bool,
}

/// The program that no recipe knows, with no regard to the caller's recipes.
fn sight(source: &Source, operator: &Operator, choices: &Choices) -> Result<(Shape, Option<Sighting>), Refusal> {
    let workload = kinds::read(source, &choices.pools)?;
    let shape = workload.shape.clone();
    match rules::build(source, workload, operator, &Choices { recipes: Vec::new(), ..choices.clone() }) {
        Err(Stop::Refused(refusal)) => Err(refusal),
        Err(Stop::Declined { sighting, .. }) => Ok((shape, sighting.map(|seen| *seen).filter(|seen| seen.launchable))),
        _ => Ok((shape, None)),
    }
}

fn unknown_program(source: &Source, operator: &Operator, choices: &Choices) -> Result<(Shape, Sighting), Refusal> {
    let (shape, sighting) = sight(source, operator, choices)?;
    Ok((shape, sighting.ok_or(Refusal::new("it does not call the source's own Python program in plain sight"))?))
}

impl Sighting {
    fn settings(&self) -> (Style, Settings) {
        let arguments: Vec<&str> = self.arguments.iter().map(String::as_str).collect();
        let style = skeleton::style(&arguments);
        (style, Settings::read(style, &arguments))
    }
}

/// What a model needs in order to shrink a source's program. `None` where no recipe could help.
pub fn brief(source: &Source, operator: &Operator, choices: &Choices) -> Result<Option<Brief>, Refusal> {
    static BRIEFS: Memo<Option<Brief>> = Memo::new();
    BRIEFS.get_or_make(Drafted::key(source, operator, choices), || make_brief(source, operator, choices))
}

fn make_brief(source: &Source, operator: &Operator, choices: &Choices) -> Result<Option<Brief>, Refusal> {
    let (_, Some(sighting)) = sight(source, operator, choices)? else { return Ok(None) };
    // An operand on production storage stops the rules, but a model can give it another value.
    let (_, settings) = sighting.settings();
    let paths = settings.all.iter().filter(|setting| setting.is_operand() && setting.value.contains('/'));
    let set = paths.map(|setting| (setting.key.clone(), shown(&setting.value))).collect();
    let choices = Choices { recipes: vec![write(&sighting, &Edits { set, ..Edits::default() })?], ..choices.clone() };
    let built = match rules::build(source, kinds::read(source, &choices.pools)?, operator, &choices) {
        Ok(built) => built,
        Err(Stop::Refused(refusal)) => return Err(refusal),
        Err(_) => return Ok(None),
    };
    Ok(Some(Brief {
        draft: yaml::write(&[built.template.render("draft", choices.timeouts).workload]),
        repository: repository(&sighting.image).to_owned(),
        arguments: sighting.arguments.iter().map(shown).collect(),
        program: sighting.program,
        image: sighting.image,
        code: sighting.code,
    }))
}

/// The recipe that makes these edits to the source's program, in any image of the same repository.
pub fn recipe(source: &Source, edits: &Edits, operator: &Operator, choices: &Choices) -> Result<Arc<Recipe>, Refusal> {
    let (_, sighting) = unknown_program(source, operator, choices)?;
    let (_, settings) = sighting.settings();
    let edited = |key: &str| edits.set.keys().chain(&edits.drop).any(|edited| plain_key(edited) == key);
    let kept =
        settings.all.iter().filter(|setting| !edited(&setting.key)).map(|setting| (setting.name(), &setting.value));
    let given = edits.set.iter().chain(&edits.env).map(|(key, value)| (key.as_str(), value));
    if let Some((key, value)) = kept.chain(given).find(|(_, value)| BUCKET.is_match(value)) {
        return Err(Refusal::at(
            key,
            format!("`{}` names a bucket; drop it, or give it a path under {{scratch}}", shown(value)),
        ));
    }
    if edits.harness.as_ref().is_some_and(|harness| harness.len() > MAX_HARNESS_BYTES) {
        return Err(Refusal::at("harness", format!("it is longer than {} KiB", MAX_HARNESS_BYTES >> 10)));
    }
    if edits.harness.as_ref().is_some_and(|harness| harness.contains("PREFLIGHT_") || BUCKET.is_match(harness)) {
        return Err(Refusal::at("harness", "it may neither touch the evidence nor name a bucket"));
    }
    write(&sighting, edits)
}

fn write(sighting: &Sighting, edits: &Edits) -> Result<Arc<Recipe>, Refusal> {
    let (style, settings) = sighting.settings();
    let rule = |key: &String, action: &str, value: Value| {
        let mut rule = json!({ "keys": [key], action: value, "reason": REASON });
        // The model has seen these words as the option's values, and its reviewer sees them go.
        if settings.last(&plain_key(key)).is_some_and(|given| given.words.len() > 2) {
            rule["accepts"] = "(?s).*".into();
        }
        rule
    };
    let set = edits.set.iter().map(|(key, value)| {
        let mut rule = rule(key, "set", value.as_str().into());
        // The next job's own value is overridden too, and must not be nonsense where this job's was a number.
        if settings.last(&plain_key(key)).is_some_and(|given| given.value.parse::<f64>().is_ok()) {
            rule["accepts"] = "[-+]?[0-9.][0-9_.eE+-]*".into();
        }
        rule
    });
    let flags = edits.flags.iter().map(|key| rule(key, "flag", true.into()));
    let arguments: Vec<Value> =
        set.chain(flags).chain(edits.drop.iter().map(|key| rule(key, "drop", true.into()))).collect();
    let env: Vec<Value> = edits.env.iter().map(|(name, value)| rule(name, "set", value.as_str().into())).collect();

    let (image, stem) = (repository(&sighting.image), skeleton::stem(&sighting.program));
    let key = crate::template::hash(&format!("{image} {}", sighting.program));
    let mut recipe = json!({
        "name": format!("{}-{}-{}", label(image.rsplit('/').next().unwrap_or(image), 24), label(stem, 24), &key[..8]),
        "author": "model",
        "match": { "images": [image], "programs": [regex::escape(&sighting.program)] },
        "style": if style == Style::Options { "options" } else { "assignments" },
        "arguments": arguments,
        "env": env,
    });
    if let Some(harness) = &edits.harness {
        recipe["harness"] = harness.as_str().into();
    }
    if let Some(pattern) = &edits.proof {
        recipe["proof"] = json!({ "pattern": pattern, "every_host": edits.every_host });
    }
    Recipe::parse(&yaml::write(&[recipe]))
}
