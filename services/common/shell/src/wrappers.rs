//! Programs that run another: plain wrappers, and shells.

use crate::Field;

/// A wrapper's name, the subcommand that it needs, its options that take a value, and its operands.
const WRAPPERS: &[(&str, Option<&str>, &[&str], usize)] = &[
    ("exec", None, &["-a"], 0),
    ("command", None, &[], 0),
    ("env", None, &["-u", "--unset"], 0),
    ("time", None, &["-f", "-o"], 0),
    ("nohup", None, &[], 0),
    ("sudo", None, &["-u", "-g"], 0),
    ("stdbuf", None, &["-i", "-o", "-e"], 0),
    ("nice", None, &["-n"], 0),
    ("numactl", None, &["-N", "-m", "-C", "-i", "-p", "--cpunodebind", "--membind", "--interleave"], 0),
    ("taskset", None, &[], 1),
    ("timeout", None, &["-s", "-k", "--signal", "--kill-after"], 1),
    ("tini", None, &[], 0),
    ("dumb-init", None, &[], 0),
    ("uv", Some("run"), &["--python", "--with", "--extra", "--group", "--project"], 0),
    ("poetry", Some("run"), &[], 0),
    ("conda", Some("run"), &["-n", "-p", "--name", "--prefix"], 0),
    ("micromamba", Some("run"), &["-n", "-p", "--name", "--prefix"], 0),
];

/// How many leading words only pass control on to a later one.
pub(crate) fn count(words: &[Field]) -> usize {
    let mut start = 0;
    while let Some(length) = one(&words[start..]).filter(|length| start + length < words.len()) {
        start += length;
    }
    start
}

fn one(words: &[Field]) -> Option<usize> {
    let name = words.first()?.basename();
    let &(_, subcommand, valued, operands) = WRAPPERS.iter().find(|wrapper| wrapper.0 == name)?;
    // `command -v` only looks a name up.
    (name != "command" || !words.get(1)?.value.starts_with('-')).then_some(())?;
    let mut at = 1;
    if let Some(subcommand) = subcommand {
        (words.get(1)?.value == subcommand).then_some(())?;
        at += 1;
    }
    while let Some(word) = words.get(at).map(|word| word.value.as_str()) {
        if word.starts_with('-') {
            at += 1 + usize::from(valued.contains(&word));
        } else if matches!(name, "env" | "sudo") && word.contains('=') {
            at += 1;
        } else {
            break;
        }
    }
    Some(at + operands)
}

/// Where a shell gets its script.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ShellScript {
    /// `-c`: the word at this index. Those after it are `$0`, `$1` and so on.
    Word(usize),
    /// The file named by the word at this index.
    File(usize),
    /// Standard input.
    Input,
}

/// How a call gives a shell its script, if it starts a shell.
pub(crate) fn shell_script(words: &[Field]) -> Option<ShellScript> {
    matches!(words.first()?.basename(), "bash" | "sh" | "dash" | "ash").then_some(())?;
    let (mut at, mut inline) = (1, false);
    while let Some(word) = words.get(at).map(|word| word.value.as_str()).filter(|word| word.starts_with(['-', '+'])) {
        at += 1;
        if word == "--" {
            break;
        }
        if !word.starts_with("--") {
            inline |= word.contains('c');
            at += word.matches(['o', 'O']).count();
        }
    }
    match (at < words.len(), inline) {
        (true, true) => Some(ShellScript::Word(at)),
        (true, false) => Some(ShellScript::File(at)),
        (false, true) => None,
        (false, false) => Some(ShellScript::Input),
    }
}
