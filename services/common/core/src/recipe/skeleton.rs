//! A recipe for an unknown program, as far as its command line suggests one.

use std::fmt::Write;

use serde_json::Value;

use super::{Style, lists};
use crate::{
    changes::{brief, distinct},
    command::settings::{Setting, Settings},
    preflight::slug,
    storage::BUCKET,
};

const LENGTH: &[&str] =
    &["steps", "max_steps", "num_steps", "*train_steps", "*training_steps", "*.steps", "*.max_steps", "*_iters"];
const OUTPUT: &[&str] = &["*output*", "*_dir", "*checkpoint_path", "*save_path", "workdir", "logdir"];
const INPUT: &[&str] = &["*data*", "*load*", "*resume*", "*model*", "*config*", "*tokenizer*"];

/// The skeleton is a valid recipe, but applies only once its `unavailable` line is gone: as it stands it is a guess.
pub(crate) fn write(program: &str, arguments: &[&str]) -> String {
    let assigns =
        arguments.iter().any(|word| word.contains('=')) && !arguments.iter().any(|word| word.starts_with("--"));
    let settings = Settings::read(if assigns { Style::Assignments } else { Style::Options }, arguments);
    let quoted = |text: &str| Value::from(text).to_string();
    let stem = program.rsplit('/').next().unwrap_or(program).trim_end_matches(".py");
    let mut text = format!(
        "name: {}\nmatch:\n  programs: [{}]\nstyle: {}\n\
         unavailable: its recipe is not finished. Make it run {{steps}} steps on synthetic data, then delete this line\n\
         arguments:\n",
        quoted(&slug(stem, 63)),
        quoted(&regex::escape(program)),
        if assigns { "assignments" } else { "options" },
    );
    let mut kept = Vec::new();
    for key in distinct(settings.all.iter().map(|setting| setting.key.as_str())) {
        let Some(setting) = settings.last(key) else { continue };
        let (key, was) = (quoted(setting.name()), quoted(&brief(&setting.value.as_str().into())));
        let _ = match guess(setting) {
            Some((action, reason)) => {
                writeln!(text, "  - keys: [{key}]  # was {was}\n    {action}\n    reason: {reason}")
            }
            None => Ok(kept.push(format!("  - {key}  # {was}\n"))),
        };
    }
    text += "  # - keys: [synthetic_data]\n  #   flag: true\n  #   reason: production data is not read\n";
    text +=
        "# The model, batch and mesh must stay here. Move data, checkpoints and reporting up to `arguments`.\nkeep:\n";
    text.extend(kept);
    text + "# proof:\n#   pattern: 'step (?<step>\\d+).* loss (?<loss>\\S+)'\n"
}

fn guess(setting: &Setting) -> Option<(&'static str, &'static str)> {
    if lists(LENGTH, &setting.key) {
        Some(("set: '{steps}'", "a short run shows that the job starts and trains"))
    } else if (lists(OUTPUT, &setting.key) || BUCKET.is_match(&setting.value)) && !lists(INPUT, &setting.key) {
        Some(("replace: '{scratch}'", "output stays in the pod"))
    } else {
        None
    }
}
