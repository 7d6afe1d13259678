//! Where a trainer is told to meet its peers, however the address is put together.

use std::sync::LazyLock;

use regex::Regex;

use super::{rewrite::Rewrite, survey::Trainer};
use crate::glob;

pub(crate) static MEETING_PLACE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?i-u:rdzv[-_]endpoint|master[-_]addr|main_process_ip|coordinator[-_](?:address|ip))[= ]["']?([A-Za-z0-9_][A-Za-z0-9_.-]*)(?:$|[:"' \n;])"#,
    )
    .expect("the pattern is valid")
});

/// The hosts that a text gives as a meeting place, unless they are the pod itself.
pub(crate) fn meeting_places(text: &str) -> impl Iterator<Item = &str> {
    let hosts = MEETING_PLACE.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()));
    // In prose and in Python the word after the name is no address.
    hosts.filter(|host| host.contains(['-', '.']) && !matches!(*host, "127.0.0.1" | "0.0.0.0"))
}

/// Those of the trainer's arguments, variables and `accelerate` file, as production has them. A variable that the
/// rules have changed holds none.
pub(super) fn of(trainer: &Trainer<'_>, Rewrite { trace, changed, .. }: &Rewrite<'_>) -> Vec<String> {
    let mut words: Vec<String> = trainer.call.arguments().map(str::to_owned).collect();
    let may_hold_one = |name: &&str| glob::any(&["*_ADDR", "*_ADDRESS", "*_ENDPOINT"], name);
    for name in trace.variable_names().filter(may_hold_one).filter(|name| !changed.iter().any(|it| it == name)) {
        words.extend(trace.variable(name, trainer.index).map(|value| format!("{name}={value}")));
    }
    let option = |key| trainer.entry.option(&[key]);
    let file = option("config_file").filter(|_| option("main_process_ip").is_none());
    let file = file.and_then(|file| trace.file(trainer.call, &file.value)).unwrap_or_default();
    words.extend(file.lines().filter(|line| line.starts_with("main_process_ip")).map(|line| line.replace(": ", "=")));
    meeting_places(&words.join(" ")).map(str::to_owned).collect()
}
