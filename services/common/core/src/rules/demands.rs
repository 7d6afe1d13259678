//! Scripts that insist on a credential, which in a preflight is empty.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{changes::Notes, mask::names_credential};

/// How far after a test its `exit` is looked for.
const REACH_BYTES: usize = 1000;

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// The variables with a credential's name that a script reads.
pub(super) fn credentials_in(script: &str) -> impl Iterator<Item = &str> {
    static READ: LazyLock<Regex> = LazyLock::new(|| compiled(r"\$\{?[A-Z][A-Z0-9_]*"));
    READ.find_iter(script).map(|found| found.as_str().trim_start_matches(['$', '{'])).filter(|it| names_credential(it))
}

/// Where a script would end at an empty credential, has it ask only that the variable be set. A test that just chooses
/// a branch stays, since the branch for no credential is the one that can run.
pub(super) fn relax(text: &mut String, path: &str, notes: &mut Notes) {
    static DEMAND: LazyLock<Regex> = LazyLock::new(|| {
        compiled(
            r#"(?-u)\$\{(?<required>\w+):\?|(?<test>(?:! +)?-[zn] +"?)\$(?:\{(?<braced>\w+)(?::?-)?\}|(?<bare>\w+))"#,
        )
    });
    if notes.lost_credentials().next().is_none() || ![":?", "-z ", "-n "].iter().any(|hint| text.contains(hint)) {
        return;
    }
    let relaxed = DEMAND.replace_all(text, |found: &Captures<'_>| {
        let name = found.name("required").or(found.name("braced")).or(found.name("bare")).map_or("", |it| it.as_str());
        let is_empty = notes.lost_credentials().any(|lost| lost == name);
        let relaxed = match found.name("test") {
            None if is_empty => format!("${{{name}?"),
            Some(test) if is_empty && exits_if_empty(test.as_str(), &text[found.get_match().end()..]) => {
                format!("{}${{{name}+set}}", test.as_str())
            }
            _ => return found[0].to_owned(),
        };
        notes.change(path, &found[0], relaxed.as_str(), "the credential is empty in a preflight");
        relaxed
    });
    *text = relaxed.into_owned();
}

/// Whether an `exit` is on the side of a test that an empty value takes. `rest` is what follows the value.
fn exits_if_empty(test: &str, rest: &str) -> bool {
    let holds = test.contains("-z") != test.starts_with('!');
    let rest = &rest[..rest.floor_char_boundary(REACH_BYTES)];
    let (command, after) = rest.split_once([';', '\n']).unwrap_or((rest, ""));
    if words(after).next() == Some("then") {
        let block = Vec::from_iter(words(after).take_while(|word| *word != "fi"));
        let parted = block.iter().position(|word| matches!(*word, "else" | "elif")).unwrap_or(block.len());
        return if holds { &block[..parted] } else { &block[parted..] }.contains(&"exit");
    }
    let opens_block = words(command).any(|word| word == "{");
    let block = words(after).take_while(|word| opens_block && *word != "}");
    let joint = words(command)
        .take_while(|word| !matches!(*word, "exit" | "{"))
        .filter(|word| matches!(*word, "&&" | "||"))
        .last();
    joint == Some(if holds { "&&" } else { "||" }) && words(command).chain(block).any(|word| word == "exit")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', '\t', '\n', ';']).filter(|word| !word.is_empty())
}
