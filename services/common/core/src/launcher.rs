//! The files that every preflight mounts, each with its name.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::yaml;

/// Runs the trainer, and prints the evidence.
pub const LAUNCHER_FILE: (&str, &str) = ("launcher.py", include_str!(concat!(env!("OUT_DIR"), "/launcher.py")));
/// Makes the trainer's failure its container's.
pub const GUARD_FILE: (&str, &str) = ("guard.sh", include_str!("../launcher/guard.sh"));

/// The name of the file that tells the launcher what to expect.
pub const PLAN_FILE: &str = "plan.json";
/// The name of the file that holds a recipe's harness, if it has one.
pub(crate) const HARNESS_FILE: &str = "harness.py";

/// Empties the launcher of a ConfigMap, if it is this version's, for a [`Spelling`] to put back.
pub(crate) fn blank(map: &mut Value) -> bool {
    let (name, text) = LAUNCHER_FILE;
    let file = map.get_mut("data").and_then(|data| data.get_mut(name)).filter(|file| **file == text);
    file.map(|file| *file = "".into()).is_some()
}

/// The launcher's entry in a ConfigMap, as one format writes it. It is most of every preflight, so it is written once.
pub(crate) struct Spelling {
    blank: String,
    whole: String,
}

pub(crate) static AS_JSON: LazyLock<Spelling> =
    LazyLock::new(|| Spelling::by(|files| files.to_string().trim_matches(['{', '}']).to_owned()));
pub(crate) static AS_YAML: LazyLock<Spelling> =
    LazyLock::new(|| Spelling::by(|files| yaml::write(&[json!({ "data": files })]).split_off("data:".len())));

impl Spelling {
    fn by(write: fn(Value) -> String) -> Self {
        let (name, text) = LAUNCHER_FILE;
        Self { blank: write(json!({ name: "" })), whole: write(json!({ name: text })) }
    }

    /// From the text of objects of which the first was [`blank`]ed: what comes before the entry, the entry, and the rest.
    /// No string within it can look like the entry, since JSON would escape its quotes and YAML would indent it further.
    pub(crate) fn fill<'a>(&'a self, text: &'a str) -> [&'a str; 3] {
        let (before, after) = text.split_once(&self.blank).expect("the launcher was blanked");
        [before, &self.whole, after]
    }
}
