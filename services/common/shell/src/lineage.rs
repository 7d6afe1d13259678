//! The variables that a word's value is made from, even where that value cannot be known.

use std::collections::{HashMap, HashSet};

use crate::{
    Field, Trace,
    call::Site,
    text::{RunKind, TextId},
};

impl Trace {
    /// The names that some words and variables may draw on, through other variables, arithmetic and substitutions. Not
    /// every one need be a variable's.
    pub fn names_behind<'a>(
        &'a self,
        words: impl IntoIterator<Item = &'a Field>,
        variables: &[&'a str],
    ) -> HashSet<&'a str> {
        let whole = |id| (id, 0..self.texts.get(id).len());
        let inherited = self.environment.iter().map(|(name, value)| (name, *value));
        let mut values = HashMap::<&str, Vec<TextId>>::new();
        for (name, value) in inherited.chain(self.assignments.iter().map(|it| (&it.name, it.text))) {
            values.entry(name).or_default().extend(value);
        }
        let place = |word: &Field| match &word.site {
            Some(Site::Split(id, range)) => Some((*id, range.clone())),
            _ => word.text.map(whole),
        };
        let mut waiting = Vec::from_iter(words.into_iter().filter_map(place));
        waiting.extend(variables.iter().filter_map(|name| values.remove(name)).flatten().map(whole));
        let (mut names, mut seen) = (HashSet::from_iter(variables.iter().copied()), HashSet::new());
        while let Some((id, range)) = waiting.pop() {
            if !seen.insert((id, range.clone())) {
                continue;
            }
            for (parent, run) in self.texts.runs_over(id, range) {
                let written = self.texts.get(parent).get(run.source.clone()).unwrap_or_default();
                let mentioned = written.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                match run.kind {
                    RunKind::Copied => {}
                    RunKind::Alias(variable) => {
                        names.extend(mentioned);
                        waiting.push((variable, run.value));
                    }
                    RunKind::Opaque => {
                        names.extend(mentioned.clone());
                        waiting.extend(mentioned.filter_map(|name| values.remove(name)).flatten().map(whole));
                    }
                }
                waiting.push((parent, run.source));
            }
        }
        names
    }
}
