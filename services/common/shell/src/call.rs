//! What a trace reports.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
};

use crate::{
    Process, UNKNOWN,
    text::{TextId, Texts},
};

/// Everything that a process may run, in the order written.
#[derive(Debug)]
pub struct Trace {
    /// The commands. A shell whose script could be followed is replaced by that script's commands.
    pub calls: Vec<Call>,
    /// The scripts' assignments to variables.
    pub assignments: Vec<Assignment>,
    pub(crate) process: Process,
    pub(crate) texts: Texts,
    pub(crate) environment: HashMap<String, Option<TextId>>,
    pub(crate) files: HashMap<String, Option<TextId>>,
}

impl Trace {
    /// The value that a variable was last given before a call, if it was given one.
    pub fn variable(&self, name: &str, call: usize) -> Option<String> {
        let assigned = self.assignments.iter().rev().find(|assigned| assigned.before <= call && assigned.name == name);
        let inherited = || Some(self.environment.get(name)?.map_or(UNKNOWN.into(), |id| self.texts.get(id).into()));
        assigned.map(|assigned| assigned.value.clone()).or_else(inherited)
    }

    /// Whether the process starts with the variable set.
    pub fn inherits(&self, name: &str) -> bool {
        self.environment.contains_key(name)
    }

    /// The name of every variable that is inherited or assigned, in alphabetical order.
    pub fn variable_names(&self) -> impl Iterator<Item = &str> {
        let names = self.environment.keys().chain(self.assignments.iter().map(|assigned| &assigned.name));
        names.map(String::as_str).collect::<BTreeSet<_>>().into_iter()
    }

    /// The text of a file that is mounted, or that the script writes, as a call would name it.
    pub fn file(&self, call: &Call, path: &str) -> Option<&str> {
        Some(self.texts.get((*self.files.get(&join(&call.directory, path))?)?))
    }
}

/// One simple command.
#[derive(Debug, Clone, Default)]
pub struct Call {
    /// The program and its arguments, expanded. Never empty.
    pub words: Vec<Field>,
    /// The words that only pass control on to it, or to a shell around it: `exec`, `env`, `timeout 60` and the like.
    pub wrappers: Vec<Field>,
    /// Its standard input, where that is written in the script.
    pub input: Option<String>,
    /// The files that its standard output or error is sent to.
    pub outputs: Vec<Output>,
    /// The pipelines that it is part of, each with its stage.
    pub pipes: Vec<(usize, usize)>,
    /// The working directory, relative to the image's own unless it starts with a slash.
    pub directory: String,
    /// The innermost loop around it.
    pub repeats: Option<Loop>,
    /// It is in a function or a trap, which may run at any time or never.
    pub deferred: bool,
    /// It is in a substitution, which takes its output.
    pub captured: bool,
    /// It runs in the background.
    pub background: bool,
    /// A shell starts it, and so may hide its exit status.
    pub in_shell: bool,
    /// The last word as written, which may stand for several arguments or none.
    pub(crate) end: Option<Site>,
    /// Where in `wrappers` those of this very command begin.
    pub(crate) own_wrappers: usize,
}

impl Call {
    /// The program's name, without its directory.
    pub fn name(&self) -> &str {
        self.words[0].basename()
    }

    /// The values of the words after the program.
    pub fn arguments(&self) -> impl Iterator<Item = &str> + Clone {
        self.words[1..].iter().map(|word| word.value.as_str())
    }

    /// What it costs to copy the call's circumstances.
    pub(crate) fn weight(&self) -> u64 {
        let wrappers = self.wrappers.iter().map(|word| word.value.len());
        let outputs = self.outputs.iter().map(|output| output.path.len());
        wrappers
            .chain(outputs)
            .chain([self.directory.len(), self.pipes.len() * 16])
            .map(|bytes| bytes as u64 / 8 + 8)
            .sum()
    }

    /// Whether this call reads, through a pipe, what another writes.
    pub fn follows(&self, other: &Self) -> bool {
        self.pipes.iter().any(|(pipe, stage)| other.pipes.iter().any(|(same, earlier)| same == pipe && earlier < stage))
    }
}

/// A kind of loop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loop {
    /// `while true`.
    Endless,
    /// Any other.
    Conditional,
}

/// One argument, as the program will get it.
#[derive(Debug, Clone, Default)]
pub struct Field {
    /// May hold [`UNKNOWN`].
    pub value: String,
    pub(crate) site: Option<Site>,
    pub(crate) text: Option<TextId>,
}

impl Field {
    /// The last part of the value, taken as a path.
    pub fn basename(&self) -> &str {
        self.value.rsplit('/').next().unwrap_or_default()
    }
}

/// A redirection of standard output or error to a file.
#[derive(Debug, Clone)]
pub struct Output {
    /// The file, as written.
    pub path: String,
    pub(crate) site: Option<Site>,
}

/// `NAME=value` in a script: alone, before a command, or after `export` or `env`.
#[derive(Debug, Clone)]
pub struct Assignment {
    /// The variable.
    pub name: String,
    /// May hold [`UNKNOWN`].
    pub value: String,
    /// The index of the first call that can see it.
    pub before: usize,
    pub(crate) site: Option<Site>,
    pub(crate) text: Option<TextId>,
}

/// Where something is written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Site {
    /// A word of a script.
    Word(TextId, Range<usize>),
    /// Part of a value that the shell splits at blanks, where quotes mean nothing.
    Split(TextId, Range<usize>),
    /// An item of the process's own argument list.
    Item(usize),
}

/// A path as seen from a directory, with `.` and `..` resolved by their spelling.
pub fn join(directory: &str, path: &str) -> String {
    let base = if path.starts_with('/') { "" } else { directory };
    let mut parts: Vec<&str> = Vec::new();
    for part in base.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    let root = if path.starts_with('/') || base.starts_with('/') { "/" } else { "" };
    format!("{root}{}", parts.join("/"))
}
