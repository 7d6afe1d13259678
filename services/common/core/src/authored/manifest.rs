//! Reads a manifest that a model wrote as edits to the source's program.

use super::{Edits, brief, unknown_program};
use crate::{
    Refusal, Source,
    changes::distinct,
    command::{GUARD, LAUNCHER, Sighting, settings::Settings},
    json::Json,
    kinds::Kind,
    labels,
    mask::REDACTED,
    recipe::skeleton,
    settings::{Choices, Operator},
    shape::Shape,
    stop::shown,
    storage::BUCKET,
    template::LAUNCHER_VOLUME,
    yaml,
};

/// The commands that the rules put in the place of others.
const STAND_INS: [&[&str]; 5] = [&["true"], &["cat"], &["wait"], &["break"], &["sleep", "0.2"]];

/// The edits that a manifest makes to the source's program. It may be the source, or the draft, with its command edited.
/// All else that runs comes from the source, so another image, shape, program or command is refused rather than ignored.
pub fn edits_from_manifest(
    source: &Source,
    manifest: &str,
    operator: &Operator,
    choices: &Choices,
) -> Result<Edits, Refusal> {
    let (shape, before) = unknown_program(source, operator, choices)?;
    let seen = |manifest: &str| unknown_program(&without_launcher(manifest, source)?, operator, choices);
    let (new_shape, after) = seen(manifest)?;
    let draft =
        brief(source, operator, choices)?.and_then(|brief| seen(&brief.draft).ok()).map_or_default(|(_, draft)| draft);

    let slice = |shape: Shape| Shape { slices: 1, ..shape };
    let is_new = |command: &&Vec<String>| {
        !before.surroundings.contains(command)
            && !draft.surroundings.contains(command)
            && !STAND_INS.iter().any(|words| command == words)
    };
    if slice(new_shape.clone()) != slice(shape.clone()) {
        return Err(Refusal::new(format!("it asks for {new_shape}, but the source asks for {shape}")));
    } else if (&after.image, &after.program, &after.code) != (&before.image, &before.program, &before.code) {
        return Err(Refusal::new(format!("it must run {} as it is, in {}", before.program, before.image)));
    } else if let Some(command) = after.surroundings.iter().find(is_new) {
        return Err(Refusal::new(format!(
            "it adds the command `{}`; only arguments and variables may change",
            shown(command.join(" "))
        )));
    }

    let mut edits = argument_edits(&before, &after, &draft, choices.steps)?;
    let is_edit = |name: &str, value: &String| {
        [&before, &draft].iter().all(|other| other.variables.get(name) != Some(value))
            && *value == shown(value)
            && value != REDACTED
    };
    edits.env = after.variables.into_iter().filter(|(name, value)| is_edit(name, value)).collect();
    Ok(edits)
}

fn argument_edits(before: &Sighting, after: &Sighting, draft: &Sighting, steps: u32) -> Result<Edits, Refusal> {
    let (style, old) = before.settings();
    let read =
        |sighting: &Sighting| Settings::read(style, &sighting.arguments.iter().map(String::as_str).collect::<Vec<_>>());
    let (new, reshaped) = (read(after), read(draft));
    let value = |settings: &Settings, key: &str| settings.last(key).map(|setting| setting.value.clone());
    let mut edits = Edits::default();
    for setting in
        distinct(new.all.iter().map(|setting| setting.key.as_str())).into_iter().filter_map(|key| new.last(key))
    {
        let (name, was) = (setting.name().to_owned(), value(&old, &setting.key));
        // What the rules did to a host's name they will do again. What they did to a bucket is the model's to keep.
        let by_rules = value(&reshaped, &setting.key).as_ref() == Some(&setting.value)
            && !was.as_ref().is_some_and(|was| BUCKET.is_match(was));
        if was.as_ref() == Some(&setting.value) || by_rules {
            continue;
        } else if setting.words.len() > 2 || setting.value != shown(&setting.value) {
            return Err(Refusal::at(&name, "a new value must be one word, written out"));
        } else if setting.is_flag() && was.is_none() {
            edits.flags.push(name);
        } else {
            let counts_steps = skeleton::is_length(&setting.key) && setting.value == steps.to_string();
            edits.set.insert(name, if counts_steps { "{steps}".to_owned() } else { setting.value.clone() });
        }
    }
    edits.drop = distinct(
        old.all.iter().filter(|setting| new.last(&setting.key).is_none()).map(|setting| setting.name().to_owned()),
    );
    Ok(edits)
}

/// A manifest as a source, with what the rules add to a preflight taken out, and the source's own ConfigMaps at hand.
fn without_launcher(manifest: &str, source: &Source) -> Result<Source, Refusal> {
    let mut objects = yaml::read(manifest)?;
    for object in objects.iter_mut().filter(|object| Kind::of(object).is_some()) {
        object.each_mut(&mut |value| {
            for list in ["volumes", "volumeMounts"] {
                value.retain_under(list, |name, _| !name.starts_with(LAUNCHER_VOLUME));
            }
            value.retain_under("labels", |name, _| !name.starts_with(labels::PREFIX));
            for list in ["command", "args"] {
                if value[list][1] == GUARD {
                    let words = value[list].list();
                    words.drain(..3.min(words.len()));
                }
                value.retain_under(list, |_, word| word != LAUNCHER);
            }
            if value.text().contains(LAUNCHER) {
                *value = value.text().replace(&format!("{LAUNCHER} "), "").into();
            }
        });
    }
    objects.extend(source.others.iter().cloned());
    Source::read(&yaml::write(&objects), None)
}
