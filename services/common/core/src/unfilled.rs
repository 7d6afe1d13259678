//! Templates that were never filled in, but still read as YAML.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::{Refusal, command::live_lines, json::Json};

/// Fields in which nothing expands variables, so that a `$` can only be a template's.
const NEVER_EXPANDED: [&str; 7] = [
    "metadata.name",
    "metadata.generateName",
    ".image",
    ".subdomain",
    ".nodeSelector",
    ".resources.",
    ".nodeAffinity.",
];

/// In a command `$NAME` is the shell's own, and `<` and `{{` have other uses, so only plain placeholders count.
static IN_COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?:://|=)<[A-Za-z][A-Za-z0-9_ -]*>|\{\{-? *\.Values[^}]*\}\}|=\{\{ +[A-Za-z_.]+ +\}\}|[A-Z_]+_PLACEHOLDER",
    )
    .expect("the pattern is valid")
});

/// Refuses a workload that still holds a placeholder.
pub(crate) fn check(workload: &Value) -> Result<(), Refusal> {
    let mut result = Ok(());
    workload.walk("", &mut |path, value| {
        let Some(text) = value.as_str().filter(|text| result.is_ok() && may_be_unfilled(text)) else { return };
        if [".command[", ".args[", ".entrypoint"].iter().any(|field| path.contains(field)) {
            // A model's special tokens look like placeholders.
            let mut found = live_lines(text)
                .flat_map(|line| IN_COMMAND.find_iter(line).filter(|found| !line[..found.start()].ends_with("token")));
            result = found.next().map_or(Ok(()), |found| Err(refusal(path, found.as_str())));
        } else if NEVER_EXPANDED.iter().any(|field| path.contains(field)) {
            result = check_field(path, text);
        }
    });
    result
}

/// Refuses a placeholder in a field that nothing expands.
pub(crate) fn check_field(path: &str, text: &str) -> Result<(), Refusal> {
    if may_be_unfilled(text) { Err(refusal(path, text)) } else { Ok(()) }
}

fn may_be_unfilled(text: &str) -> bool {
    memchr::memchr3(b'$', b'<', b'{', text.as_bytes()).is_some() || text.contains("PLACEHOLDER")
}

fn refusal(path: &str, placeholder: &str) -> Refusal {
    Refusal::at(
        path,
        format!("`{placeholder}` is an unfilled template; fill it in, as with envsubst or helm, and try again"),
    )
}
