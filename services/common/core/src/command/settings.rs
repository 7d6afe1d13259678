//! A program's arguments, read as keys and values.

use std::{collections::HashMap, ops::Range};

use crate::{
    glob,
    recipe::{Style, plain_key},
};

/// Files that a program may take as an operand, after its options.
const CONFIGURATIONS: &[&str] = &["*.yaml", "*.yml", "*.toml", "*.gin", "*.py"];

/// Whether a word sets something by itself, as `model.width=8` and `optimizer:adam` do.
pub(crate) fn is_override(word: &str) -> bool {
    word.trim_start_matches(['+', '~']).split_once(['=', ':']).is_some_and(|(key, value)| {
        key.starts_with(char::is_alphabetic) && !key.contains(['/', ' ']) && !value.starts_with("//")
    })
}

/// How many of the words after an option are its own. A setting or a file of them is not, unless the first is one too.
fn count_values<'a>(mut words: impl Iterator<Item = &'a str>) -> usize {
    let Some(first) = words.next() else { return 0 };
    let is_file = |word: &str| glob::any(CONFIGURATIONS, word);
    let stands_alone = |word: &str| is_override(word) && !is_override(first) || is_file(word) && !is_file(first);
    1 + words.take_while(|word| !stands_alone(word)).count()
}

/// One key with its values.
#[derive(Debug)]
pub(crate) struct Setting {
    /// In the form in which keys are compared.
    pub key: String,
    /// As written, with its dashes.
    pub spelled: String,
    /// Several values are joined by blanks.
    pub value: String,
    /// The arguments that it takes up.
    pub words: Range<usize>,
    /// It is written `key=value`.
    pub joined: bool,
}

impl Setting {
    /// The key as a recipe would write it.
    pub fn name(&self) -> &str {
        if self.is_operand() { &self.key } else { self.spelled.trim_prefix("--") }
    }

    /// It has no key of its own, and goes by its place among its like: `#1`, `#2` and so on.
    pub fn is_operand(&self) -> bool {
        self.spelled.is_empty() && !self.joined
    }

    /// It is an option with no value.
    pub fn is_flag(&self) -> bool {
        self.words.len() == 1 && !self.joined && !self.is_operand()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub all: Vec<Setting>,
    last: HashMap<String, usize>,
}

impl Settings {
    pub fn read(style: Style, arguments: &[&str]) -> Self {
        let is_option = |word: &str| word.len() > 1 && word.starts_with('-') && word.parse::<f64>().is_err();
        let mut settings = Self::default();
        let (mut at, mut operands) = (0, 0);
        while let Some(&word) = arguments.get(at) {
            let (spelled, value, length, joined) = match word.split_once('=') {
                Some((key, value)) if style == Style::Assignments || is_option(word) => {
                    (key, value.to_owned(), 1, true)
                }
                None if is_option(word) && style == Style::Options => {
                    let following = arguments[at + 1..].iter().copied().take_while(|word| !is_option(word));
                    let values = count_values(following);
                    (word, arguments[at + 1..=at + values].join(" "), 1 + values, false)
                }
                _ => ("", word.to_owned(), 1, false),
            };
            let key = if spelled.is_empty() && !joined {
                operands += 1;
                format!("#{operands}")
            } else {
                plain_key(spelled).into_owned()
            };
            settings.last.insert(key.clone(), settings.all.len());
            settings.all.push(Setting { key, spelled: spelled.to_owned(), value, words: at..at + length, joined });
            at += length;
        }
        settings
    }

    /// Of a key that is repeated, the last counts.
    pub fn last(&self, key: &str) -> Option<&Setting> {
        self.last.get(key).map(|index| &self.all[*index])
    }
}
