//! Picks the trainer out of a container's commands, and the recipe for it.

use std::sync::Arc;

use preflight_shell::{Call, Field, Trace, UNKNOWN, join};

use super::{
    Sighting,
    entry::{Entry, Program},
    purpose::{Purpose, script_name},
};
use crate::{
    Refusal,
    recipe::{
        Recipe,
        select::{Subject, shipped},
    },
    stop::{Stop, shown},
    template::hash,
};

const WRITE_RECIPE: &str = "Finish the recipe skeleton, and pass it with --recipe.";

const SHOW_PROGRAM: &str = "A recipe needs a Python program that the command calls in plain sight. Write that call in the \
    manifest, or add the ConfigMap that holds the script. Then finish the recipe skeleton, and pass it with --recipe.";

/// The command that trains.
pub(crate) struct Trainer<'a> {
    /// Its place among the trace's calls.
    pub index: usize,
    pub call: &'a Call,
    pub entry: Entry,
    pub recipe: &'a Arc<Recipe>,
    /// The shipped recipes that fit too. What they keep stays, whichever applies.
    pub relatives: Vec<&'a Arc<Recipe>>,
}

/// What a container runs.
pub(crate) struct Survey<'a> {
    pub trace: &'a Trace,
    pub purposes: Vec<Purpose>,
    image: &'a str,
    recipes: &'a [Arc<Recipe>],
}

impl<'a> Survey<'a> {
    pub fn of(trace: &'a Trace, image: &'a str, recipes: &'a [Arc<Recipe>]) -> Self {
        let mut survey = Self { trace, purposes: trace.calls.iter().map(Purpose::of).collect(), image, recipes };
        for (index, call) in trace.calls.iter().enumerate() {
            if survey.purposes[index] == Purpose::Program && survey.is_aside(index, call) {
                survey.purposes[index] =
                    if call.name().ends_with("sh") { Purpose::Fetch } else { Purpose::Tool { reads: false } };
            }
        }
        survey
    }

    /// Inline Python that only prints, or an installer that is piped into a shell.
    fn is_aside(&self, index: usize, call: &Call) -> bool {
        let fetched =
            index > 0 && self.purposes[index - 1] == Purpose::Fetch && call.follows(&self.trace.calls[index - 1]);
        let prints = |code: &str| {
            let mut matchers = shipped().iter().filter_map(|recipe| recipe.matcher.code.as_ref());
            matchers.any(|matcher| matcher.allows(code) && (call.captured || !matcher.needs.matches(code)))
        };
        let entry = Entry::of(call).filter(|entry| !matches!(entry.program, Program::Script(_)));
        fetched && matches!(call.name(), "sh" | "bash")
            || entry.is_some_and(|entry| self.code(call, &entry).is_some_and(prints))
    }

    fn code<'b>(&self, call: &'b Call, entry: &'b Entry) -> Option<&'b str>
    where
        'a: 'b,
    {
        match &entry.program {
            Program::Code(code) => Some(code.as_str()),
            Program::Input => call.input.as_deref(),
            Program::Script(path) => self.trace.file(call, path),
            Program::Module(_) => None,
        }
        .filter(|code| !code.contains(UNKNOWN))
    }

    fn calls(&self, wanted: Purpose) -> impl DoubleEndedIterator<Item = (usize, &'a Call)> {
        self.trace.calls.iter().enumerate().filter(move |(index, _)| self.purposes[*index] == wanted)
    }

    fn recognise(&self, index: usize, call: &'a Call) -> Option<Trainer<'a>> {
        let entry = Entry::of(call)?;
        let names = match &entry.program {
            Program::Module(name) => vec![name.clone()],
            Program::Script(path) => vec![path.clone(), join(&call.directory, path)],
            Program::Code(_) | Program::Input => Vec::from_iter(self.code(call, &entry).map(code_name)),
        };
        let arguments = call.arguments().skip(entry.first_argument - 1).collect();
        let subject = Subject { names, arguments, image: self.image, code: self.code(call, &entry) };
        let mut fitting = self.recipes.iter().chain(shipped()).filter(|recipe| recipe.fits(&subject));
        let recipe = fitting.next()?;
        let relatives = if recipe.text.is_some() { fitting.collect() } else { Vec::new() };
        Some(Trainer { index, call, entry, recipe, relatives })
    }

    /// In a container that only assists, a program that is no recipe's companion. Daemons and installers are what such
    /// containers are for, but Python, or anything in the trainer's own image, may be another stage of the job.
    pub fn other_work(&self, in_trainers_image: bool) -> Option<&'a Call> {
        let allowed =
            |call| self.recipes.iter().flat_map(|recipe| &recipe.companions).any(|name| name.matches(&title(call)));
        let is_test =
            |index, call| self.recognise(index, call).is_some_and(|found| found.recipe.matcher.code.is_some());
        let mut python =
            self.calls(Purpose::Program).filter(|(_, call)| in_trainers_image || Entry::of(call).is_some());
        python.find(|(index, call)| !allowed(call) && !is_test(*index, call)).map(|(_, call)| call)
    }

    fn no_recipe(&self, index: usize, message: String) -> Stop {
        let (calls, call) = (&self.trace.calls, &self.trace.calls[index]);
        let entry = Entry::of(call);
        let code = entry.as_ref().and_then(|entry| self.code(call, entry));
        let inline = entry.as_ref().is_some_and(|entry| matches!(entry.program, Program::Code(_) | Program::Input));
        let named = || {
            call.words.iter().position(|word| shown(&word.value) == title(call)).map_or(call.words.len(), |at| at + 1)
        };
        let first = entry.as_ref().map_or_else(named, |entry| entry.first_argument);
        let values = |words: &[Field]| words.iter().map(|word| word.value.clone()).collect::<Vec<_>>();
        let others =
            calls.iter().enumerate().filter(|(other, _)| *other != index).map(|(_, other)| values(&other.words));
        let variables =
            self.trace.variable_names().filter_map(|name| Some((name.to_owned(), self.trace.variable(name, index)?)));
        let sighting = Sighting {
            program: code.filter(|_| inline).map_or(title(call), code_name),
            launchable: entry.is_some() && (!inline || code.is_some()),
            image: self.image.to_owned(),
            arguments: values(&call.words[first..]),
            code: code.map(str::to_owned),
            variables: variables.collect(),
            surroundings: others.chain([values(&call.words[..first])]).collect(),
        };
        Stop::unknown(message, if sighting.launchable { WRITE_RECIPE } else { SHOW_PROGRAM }, sighting)
    }

    /// The one trainer. A device test counts as one only where there is no other program.
    pub fn trainer(&self, path: &str) -> Result<Trainer<'a>, Stop> {
        let (mut trainers, mut tests, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
        for (index, call) in self.calls(Purpose::Program) {
            match self.recognise(index, call) {
                Some(test) if test.recipe.matcher.code.is_some() && test.recipe.text.is_none() => tests.push(test),
                Some(trainer) => trainers.push(trainer),
                None => unknown.push((index, call)),
            }
        }
        if trainers.is_empty() {
            if let Some((_, server)) =
                self.calls(Purpose::Server).next_back().filter(|(_, call)| !call.background || unknown.is_empty())
            {
                return Err(Refusal::at(path, format!("`{}` is a server, not a training job", title(server))).into());
            }
            // Whatever its name says, a script that comes last is not there to prepare.
            let is_last = |index: usize| tests.last().is_none_or(|test| test.index < index);
            let lone_setup = self
                .calls(Purpose::Setup)
                .next_back()
                .filter(|(index, call)| is_last(*index) && script_name(call) != "activate");
            if let Some((index, call)) =
                unknown.iter().rfind(|(_, call)| Entry::of(call).is_some()).or(unknown.last()).copied().or(lone_setup)
            {
                return Err(self.no_recipe(index, format!("no recipe knows `{}`", title(call))));
            }
            trainers.extend(tests.pop());
        }
        let (Some(trainer), None) = (trainers.pop(), trainers.last()) else {
            return Err(match trainers.last() {
                Some(other) => Stop::declined(
                    format!("the command has several calls of a trainer, such as `{}`", title(other.call)),
                    "Derive from a manifest that has only the call to be tested.",
                ),
                None => Refusal::at(path, "the command runs no program, only shell tools, so there is nothing to test")
                    .into(),
            });
        };
        if let Some(why) = &trainer.recipe.unavailable {
            let message =
                format!("`{}` has no recipe that applies: {}", title(trainer.call), why.trim().trim_end_matches('.'));
            return Err(self.no_recipe(trainer.index, message));
        }
        let is_companion =
            |call: &Call| trainer.recipe.companions.iter().any(|companion| companion.matches(&title(call)));
        if let Some((_, call)) = unknown.iter().find(|(index, call)| *index < trainer.index && !is_companion(call)) {
            return Err(Stop::declined(
                format!("`{}` runs before {}, and no rule can tell what it does", title(call), trainer.entry.name()),
                format!(
                    "If it is short and writes nothing outside the pod, list it under `companions` in a recipe that `extends: {}`.",
                    trainer.recipe.name
                ),
            ));
        }
        Ok(trainer)
    }
}

/// What a call runs: a module, a script or a program.
pub(crate) fn title(call: &Call) -> String {
    let written = call.words.iter().find(|word| word.basename() == script_name(call)).unwrap_or(&call.words[0]);
    shown(Entry::of(call).map_or(written.value.clone(), |entry| entry.name().to_owned()))
}

/// The name by which a recipe matches a program whose text is inline.
fn code_name(code: &str) -> String {
    format!("inline-{}", &hash(code)[..16])
}
