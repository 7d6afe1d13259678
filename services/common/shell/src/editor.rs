//! Edits of a traced process. They are spliced into the text as written; nothing is ever printed from a syntax tree.

use std::collections::BTreeMap;

use crate::{
    Assignment, Call, EnvValue, Error, Field, Output, Process, Trace,
    call::Site,
    shown,
    syntax::trim_blanks,
    text::{Quoting, Root, Splice, TextId, is_plain, quote},
};

/// Collects edits, and applies them all at once.
#[derive(Debug)]
pub struct Editor<'a> {
    trace: &'a Trace,
    splices: BTreeMap<Root, Vec<Splice>>,
    items: BTreeMap<usize, Item>,
}

/// The edits around one item of the process's argument list.
#[derive(Debug, Default)]
struct Item {
    before: Vec<String>,
    instead: Option<Vec<String>>,
    after: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Before,
    Instead,
    After,
}

impl<'a> Editor<'a> {
    /// An editor with no edits yet.
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, splices: BTreeMap::new(), items: BTreeMap::new() }
    }

    /// Puts other words, or none, in the place of an argument.
    pub fn replace(&mut self, field: &Field, words: &[&str]) -> Result<(), Error> {
        self.put(field.site.as_ref(), Place::Instead, words).ok_or_else(|| not_editable(&field.value))
    }

    /// Puts words before an argument.
    pub fn insert_before(&mut self, field: &Field, words: &[&str]) -> Result<(), Error> {
        self.put(field.site.as_ref(), Place::Before, words).ok_or_else(|| not_editable(&field.value))
    }

    /// Puts words after a call's last argument.
    pub fn append(&mut self, call: &Call, words: &[&str]) -> Result<(), Error> {
        self.put(call.end.as_ref(), Place::After, words).ok_or_else(|| not_editable(call.name()))
    }

    /// Puts another command in the place of a call. Its redirections stay.
    pub fn replace_call(&mut self, call: &Call, words: &[&str]) -> Result<(), Error> {
        let mut fields = call.wrappers[call.own_wrappers..].iter().chain(&call.words);
        fields.next().into_iter().try_for_each(|first| self.replace(first, words))?;
        fields.try_for_each(|field| self.replace(field, &[]))
    }

    /// Removes a redirection.
    pub fn remove_output(&mut self, output: &Output) -> Result<(), Error> {
        self.put(output.site.as_ref(), Place::Instead, &[]).ok_or_else(|| not_editable(&output.path))
    }

    /// Gives an assignment another value, or with `None` makes it set nothing that matters.
    pub fn assign(&mut self, assignment: &Assignment, value: Option<&str>) -> Result<(), Error> {
        // `_=` is valid wherever an assignment is, while deleting the word could leave a command with no words.
        let (name, value) = value.map_or(("_", ""), |value| (&assignment.name, value));
        match &assignment.site {
            Some(Site::Word(text, range)) => {
                let word = format!("{name}={}", if value.is_empty() { String::new() } else { quote(value) });
                self.splice(*text, Splice { range: range.clone(), text: word, leads: false }, false)
            }
            site => self.put(site.as_ref(), Place::Instead, &[&format!("{name}={value}")]),
        }
        .ok_or_else(|| not_editable(&assignment.name))
    }

    /// The process with every edit made.
    pub fn finish(self) -> Result<Process, Error> {
        let mut process = self.trace.process.clone();
        for (root, splices) in self.splices {
            match root {
                Root::Argument(index) => apply(&mut process.argv[index], splices)?,
                Root::File(index) => apply(&mut process.files[index].1, splices)?,
                Root::Variable(index) => {
                    if let EnvValue::Literal(text) = &mut process.env[index].1 {
                        let mut edited = text.to_string();
                        apply(&mut edited, splices)?;
                        *text = edited.into();
                    }
                }
            }
        }
        let mut items = self.items;
        let edited = process.argv.into_iter().enumerate().flat_map(|(index, argument)| {
            let Item { before, instead, after } = items.remove(&index).unwrap_or_default();
            [before, instead.unwrap_or_else(|| vec![argument]), after].concat()
        });
        process.argv = edited.collect();
        Ok(process)
    }

    fn put(&mut self, site: Option<&Site>, place: Place, words: &[&str]) -> Option<()> {
        if words.is_empty() && place != Place::Instead {
            return Some(());
        }
        let (text, range, written) = match site? {
            Site::Word(text, range) => {
                (*text, range, words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "))
            }
            Site::Split(text, range) => {
                (*text, range, words.iter().all(|word| is_plain(word)).then(|| words.join(" "))?)
            }
            Site::Item(index) => {
                let item = self.items.entry(*index).or_default();
                let words = words.iter().map(|word| Quoting::Kubernetes.escape(word));
                match place {
                    Place::Before => item.before.extend(words),
                    Place::Instead => item.instead = Some(words.collect()),
                    Place::After => item.after.extend(words),
                }
                return Some(());
            }
        };
        let split = matches!(site, Some(Site::Split(..)));
        let whole = self.trace.texts.get(text);
        let mut splice = |range, written, leads| self.splice(text, Splice { range, text: written, leads }, split);
        match place {
            Place::Before => splice(range.start..range.start, written + " ", true),
            Place::After => splice(range.end..range.end, format!(" {written}"), false),
            Place::Instead if words.is_empty() => {
                // The blanks before a word go with it, unless they are written elsewhere or are all that parts two others.
                let parted = whole[range.end..].chars().next().is_none_or(|next| " \t\n;&|)".contains(next));
                let start = if parted { trim_blanks(&whole[..range.start]).len() } else { range.start };
                splice(start..range.end, String::new(), false).or_else(|| splice(range.clone(), String::new(), false))
            }
            Place::Instead => splice(range.clone(), written, false),
        }
    }

    fn splice(&mut self, id: TextId, splice: Splice, split: bool) -> Option<()> {
        let (root, splice) = self.trace.texts.resolve(id, splice, split)?;
        self.splices.entry(root).or_default().push(splice);
        Some(())
    }
}

fn apply(text: &mut String, mut splices: Vec<Splice>) -> Result<(), Error> {
    // An edit within text that is itself replaced, as in a substitution, sorts after it and is then passed over.
    splices.sort_by_key(|splice| (splice.range.start, !splice.range.is_empty(), std::cmp::Reverse(splice.range.end)));
    splices.dedup();
    let (mut edited, mut copied) = (String::with_capacity(text.len()), 0);
    for Splice { range, text: replacement, .. } in splices {
        if range.start >= copied {
            edited.extend([&text[copied..range.start], &replacement]);
            copied = range.end;
        } else if range.end > copied {
            return Err(not_editable(&text[range]));
        }
    }
    *text = edited + &text[copied..];
    Ok(())
}

fn not_editable(value: &str) -> Error {
    Error::NotEditable(shown(value))
}
