//! A recipe for an unknown program, as far as its command line suggests one.

use serde_json::Value;

use super::{Style, lists};
use crate::{
    changes::{brief, distinct},
    command::{
        Sighting,
        settings::{Setting, Settings},
    },
    slug::label,
    storage::BUCKET,
};

const LENGTH: &[&str] = &[
    "steps",
    "max_steps",
    "num_steps",
    "*train_steps",
    "*training_steps",
    "*.steps",
    "*.max_steps",
    "*_iters",
    "total_steps",
    "max_updates",
    "num_updates",
    "total_updates",
    "iterations",
    "max_iterations",
    "num_iterations",
    "total_iterations",
];
const LOG_INTERVAL: &[&str] = &["*log_interval", "*log_every*", "*log_freq*", "*logging_steps", "*log_period"];
const SLICES: &[&str] = &["num_slices", "*.num_slices", "slice_count"];
const OUTPUT: &[&str] = &["*output*", "*_dir", "*checkpoint_path", "*save_path", "workdir", "logdir"];
const INPUT: &[&str] = &["*data*", "*load*", "*resume*", "*model*", "*config*", "*tokenizer*"];

/// The style that the arguments seem to be in.
pub(crate) fn style(arguments: &[&str]) -> Style {
    let assigns =
        arguments.iter().any(|word| word.contains('=')) && !arguments.iter().any(|word| word.starts_with("--"));
    if assigns { Style::Assignments } else { Style::Options }
}

pub(crate) fn is_length(key: &str) -> bool {
    lists(LENGTH, key)
}

/// A program's name without its directory or extension.
pub(crate) fn stem(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program).trim_end_matches(".py")
}

/// The skeleton is a valid recipe, but applies only once its `unavailable` line is gone: as it stands it is a guess.
pub(crate) fn write(sighting: &Sighting) -> String {
    let (program, arguments) = (&sighting.program, Vec::from_iter(sighting.arguments.iter().map(String::as_str)));
    let style = style(&arguments);
    let settings = Settings::read(style, &arguments);
    let quoted = |text: &str| Value::from(text).to_string();
    let mut text = format!(
        "name: {}\nmatch:\n  programs: [{}]\nstyle: {}\n\
         unavailable: its recipe is not finished. Make it run {{steps}} steps on synthetic data, then delete this line\n\
         arguments:\n",
        quoted(&label(stem(program), 63)),
        quoted(&regex::escape(program)),
        if style == Style::Assignments { "assignments" } else { "options" },
    );
    let (mut kept, mut counts) = (Vec::new(), Vec::new());
    for key in distinct(settings.all.iter().map(|setting| setting.key.as_str())) {
        let Some(setting) = settings.last(key) else { continue };
        let key = quoted(setting.name());
        let was = if setting.is_flag() { "a flag".to_owned() } else { quoted(&brief(&setting.value.as_str().into())) };
        match guess(setting) {
            Some((action, reason)) => {
                text += &format!("  - keys: [{key}]  # was {was}\n    {action}\n    reason: {reason}\n")
            }
            None if lists(SLICES, &setting.key) => counts.push(key),
            None if BUCKET.is_match(&setting.value) => {
                kept.push(format!("  - {key}  # {was}: move it up, to drop an input or replace an output\n"))
            }
            None => kept.push(format!("  - {key}  # {was}\n")),
        }
    }
    text += "  # - keys: [synthetic_data]\n  #   flag: true\n  #   reason: production data is not read\n";
    if !counts.is_empty() {
        text += &format!("slices: {{counts: [{}]}}\n", counts.join(", "));
    }
    text += "# The model, batch and mesh must stay here. Move the length of the run, data, checkpoints and reporting up to\n\
             # `arguments`, and a count of slices to `slices`.\nkeep:\n";
    text.extend(kept);
    text + "# proof:\n#   pattern: 'step (?<step>\\d+).* loss (?<loss>\\S+)'\n"
}

fn guess(setting: &Setting) -> Option<(&'static str, &'static str)> {
    if is_length(&setting.key) {
        Some(("set: '{steps}'", "a short run shows that the job starts and trains"))
    } else if lists(LOG_INTERVAL, &setting.key) {
        Some(("set: '1'", "each step of a short run is logged"))
    } else if lists(OUTPUT, &setting.key) && !lists(INPUT, &setting.key) {
        Some(("replace: '{scratch}'", "output stays in the pod"))
    } else {
        None
    }
}
