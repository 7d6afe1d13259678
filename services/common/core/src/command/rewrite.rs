//! Edits of one container's command, each noted with its reason.

use preflight_shell::{Call, Editor, Error, Process, Trace};
use serde_json::Value;

use super::stop_for;
use crate::{changes::Notes, stop::Stop};

/// A change to the container's own `env`.
pub(crate) struct Variable {
    pub name: String,
    /// `None` removes it.
    pub value: Option<String>,
    pub reason: String,
}

pub(crate) struct Rewrite<'a> {
    pub trace: &'a Trace,
    pub notes: &'a mut Notes,
    /// The container's place in the source.
    pub path: &'a str,
    editor: Editor<'a>,
    pub env: Vec<Variable>,
    /// The variables that will not have production's values.
    pub changed: Vec<String>,
}

impl<'a> Rewrite<'a> {
    pub fn new(trace: &'a Trace, notes: &'a mut Notes, path: &'a str) -> Self {
        Self { trace, notes, path, editor: Editor::new(trace), env: Vec::new(), changed: Vec::new() }
    }

    /// Makes an edit, and notes that `from` became `to`.
    pub fn edit(
        &mut self,
        (from, to, reason): (&str, &str, &str),
        edit: impl FnOnce(&mut Editor<'a>) -> Result<(), Error>,
    ) -> Result<(), Stop> {
        let value = |text: &str| if text.is_empty() { Value::Null } else { text.into() };
        self.notes.change(&format!("{}.command", self.path), value(from), value(to), reason);
        edit(&mut self.editor).map_err(|error| stop_for(self.path, &error))
    }

    pub fn replace_call(&mut self, call: &Call, words: &[&str], reason: &str) -> Result<(), Stop> {
        let from: Vec<&str> = call.words.iter().map(|word| word.value.as_str()).collect();
        self.edit((&from.join(" "), &words.join(" "), reason), |editor| editor.replace_call(call, words))
    }

    /// Gives a variable a value, or removes it, wherever the scripts set it. The container's own setting follows.
    pub fn set_variable(&mut self, name: &str, value: Option<&str>, add: bool, reason: &str) -> Result<(), Stop> {
        let trace = self.trace;
        if trace.variable(name, usize::MAX).as_deref() != value {
            self.changed.push(name.to_owned());
        }
        for assignment in
            trace.assignments.iter().filter(|assigned| assigned.name == name && Some(&*assigned.value) != value)
        {
            let to = value.map_or_default(|value| format!("{name}={value}"));
            self.edit((&format!("{name}={}", assignment.value), &to, reason), |editor| {
                editor.assign(assignment, value)
            })?;
        }
        if add || trace.inherits(name) {
            self.env.push(Variable {
                name: name.to_owned(),
                value: value.map(str::to_owned),
                reason: reason.to_owned(),
            });
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(Process, Vec<Variable>), Stop> {
        Ok((self.editor.finish().map_err(|error| stop_for(self.path, &error))?, self.env))
    }
}

/// The edits of the trainer's own call, with the words that it should have afterwards.
pub(crate) struct Words<'a> {
    pub call: &'a Call,
    /// What each word becomes, and then what is appended.
    intended: Vec<Vec<String>>,
}

impl<'a> Words<'a> {
    pub fn of(call: &'a Call) -> Self {
        Self { call, intended: call.words.iter().map(|word| vec![word.value.clone()]).chain([Vec::new()]).collect() }
    }

    /// Puts other words, or none, in the place of some.
    pub fn replace(
        &mut self,
        rewrite: &mut Rewrite<'_>,
        range: std::ops::Range<usize>,
        words: &[&str],
        reason: &str,
    ) -> Result<(), Stop> {
        let fields = &self.call.words[range.clone()];
        let from: Vec<&str> = fields.iter().map(|word| word.value.as_str()).collect();
        if from == words {
            return Ok(());
        }
        self.intended[range.clone()].fill(Vec::new());
        self.intended[range.start] = owned(words);
        rewrite.edit((&from.join(" "), &words.join(" "), reason), |editor| {
            fields
                .iter()
                .enumerate()
                .try_for_each(|(index, field)| editor.replace(field, if index == 0 { words } else { &[] }))
        })
    }

    /// Puts words in front of the one at `index`, or after the last.
    pub fn insert(
        &mut self,
        rewrite: &mut Rewrite<'_>,
        index: usize,
        words: &[&str],
        reason: &str,
    ) -> Result<(), Stop> {
        let (call, slot) = (self.call, &mut self.intended[index]);
        let at = slot.len().saturating_sub(usize::from(index < call.words.len()));
        slot.splice(at..at, owned(words));
        rewrite.edit(("", &words.join(" "), reason), |editor| match call.words.get(index) {
            Some(field) => editor.insert_before(field, words),
            None => editor.append(call, words),
        })
    }

    pub fn intended(self) -> Vec<String> {
        self.intended.concat()
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}
