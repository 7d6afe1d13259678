//! The commands around the trainer: uploads and idling go, its output is let through, and whatever needs production's
//! storage before it can start is declined.

use preflight_shell::{Call, Loop, UNKNOWN, join};

use super::{
    purpose::{Purpose, script_name},
    rewrite::Rewrite,
    survey::{Survey, Trainer, title},
};
use crate::{
    expectation::Removal,
    mask::{REDACTED, names_credential},
    stop::Stop,
    storage::{BUCKET, within},
};

/// The longest wait before the trainer that is taken to be for its peers.
const MAX_SLEEP_SECONDS: f64 = 300.0;
const NOTHING_LEAVES: &str = "nothing is uploaded, reported or signed in to";
const HIDES_OUTPUT: &str = "the output must reach the container's log, where it is judged";

/// The directories of a container that are empty in the preflight, and were not in production.
#[derive(Debug, Clone, Default)]
pub(crate) struct Emptied(pub Vec<String>);

impl Emptied {
    /// Whether a word names something in a bucket or in one of these directories.
    pub fn holds(&self, call: &Call, word: &str) -> bool {
        let named = |path: &str| {
            !path.is_empty() && self.0.iter().any(|directory| within(directory, &join(&call.directory, path)))
        };
        BUCKET.is_match(word) || named(word.split_once('=').map_or(word, |(_, value)| value))
    }
}

/// The decline for something that cannot run without production's storage.
pub(crate) fn needs_storage(what: &str) -> Stop {
    Stop::declined(
        format!("{what} production storage, which a preflight does not have"),
        "Put what it needs in the image, or mount it from a volume that the cluster policy allows read-only.",
    )
}

/// The commands before the trainer, or all those of a container that only prepares.
pub(crate) fn prepare(
    survey: &Survey<'_>,
    until: usize,
    emptied: &mut Emptied,
    rewrite: &mut Rewrite<'_>,
) -> Result<(), Stop> {
    let calls = &survey.trace.calls;
    for (call, purpose) in calls.iter().zip(&survey.purposes).take(until) {
        let reads =
            matches!(purpose, Purpose::Tool { reads: true } | Purpose::Fetch | Purpose::Setup | Purpose::Program)
                || matches!(call.name(), "[" | "test");
        // Of a copy, the last operand is only written.
        let inputs = call.words.len() - usize::from(matches!(call.name(), "cp" | "mv" | "rsync"));
        let mut operands =
            call.words[..inputs].iter().map(|word| word.value.as_str()).filter(|word| word.contains(['/', '.']));
        match purpose {
            Purpose::Upload => remove(survey, call, NOTHING_LEAVES, rewrite)?,
            Purpose::Download if call.deferred => remove(survey, call, NOTHING_LEAVES, rewrite)?,
            Purpose::Download => return Err(needs_storage(&format!("before training, `{}` reads", title(call)))),
            Purpose::Mount => {
                let mut values = call.arguments().map(|word| word.split_once('=').map_or(word, |(_, value)| value));
                let directory = values.by_ref().filter(|word| word.starts_with('/')).last();
                rewrite.notes.removals.extend(directory.map(|directory| Removal::Directory(directory.to_owned())));
                emptied.0.extend(directory.map(str::to_owned));
                remove(survey, call, "production storage is not mounted", rewrite)?;
            }
            Purpose::Server => remove(survey, call, "nothing is served", rewrite)?,
            Purpose::Sleep if call.deferred => wake(call, false, rewrite)?,
            Purpose::Sleep if until < calls.len() && !call.background && is_long(call) => {
                let message = format!("the command idles for more than {MAX_SLEEP_SECONDS} s before it trains");
                return Err(Stop::declined(message, "Shorten the wait, or wait for what it stands for."));
            }
            _ if call.name() == "ls" && !call.captured && operands.clone().any(|word| emptied.holds(call, word)) => {
                remove(survey, call, "production storage is not mounted", rewrite)?;
            }
            _ if reads && !call.deferred && operands.any(|word| emptied.holds(call, word)) => {
                return Err(needs_storage(&format!("before training, `{}` reads", title(call))));
            }
            _ => {}
        }
        let installs = ["setup", "install"].iter().any(|word| script_name(call).contains(word));
        if *purpose == Purpose::Fetch || *purpose == Purpose::Setup && installs {
            // One that fails unseen would leave the trainer to pass on the image's own packages.
            if call.arguments().any(|word| matches!(word, "install" | "clone" | "sync" | "pull" | "fetch")) {
                let_through(call, rewrite)?;
            }
            rewrite.notes.removals.push(Removal::Egress);
            rewrite.notes.may_vary(format!("`{}` runs at each start, and may fetch something new", title(call)));
        }
    }
    for assignment in &survey.trace.assignments {
        if assignment.value == REDACTED && names_credential(&assignment.name) {
            let (from, to) = (format!("{}={REDACTED}", assignment.name), format!("{}=", assignment.name));
            rewrite.notes.removals.push(Removal::Credential(assignment.name.clone()));
            rewrite.edit((&from, &to, "no credential goes into a preflight"), |editor| {
                editor.assign(assignment, Some(""))
            })?;
        }
    }
    Ok(())
}

/// The trainer's output, and the commands after it. Those have none of its results to work on, so only the shell's own stay.
pub(crate) fn conclude(
    survey: &Survey<'_>,
    trainer: &Trainer<'_>,
    emptied: &Emptied,
    rewrite: &mut Rewrite<'_>,
) -> Result<(), Stop> {
    let_through(trainer.call, rewrite)?;
    for (call, purpose) in survey.trace.calls.iter().zip(&survey.purposes).skip(trainer.index + 1) {
        let lost = |path: &str| emptied.holds(call, path);
        match purpose {
            _ if call.follows(trainer.call) => {
                let_through(call, rewrite)?;
                if !(call.name() == "tee" && !call.arguments().any(lost)
                    || call.name() == "cat" && call.words.len() == 1)
                {
                    rewrite.replace_call(call, &["cat"], HIDES_OUTPUT)?;
                }
            }
            Purpose::Sleep => wake(call, trainer.call.background, rewrite)?,
            Purpose::Upload | Purpose::Download | Purpose::Mount => remove(survey, call, NOTHING_LEAVES, rewrite)?,
            Purpose::Program | Purpose::Server => {
                rewrite.notes.does_not_cover(format!("`{}`, which runs after training", title(call)));
                remove(survey, call, "it runs after training, on results that a preflight does not make", rewrite)?;
            }
            _ if call.outputs.iter().any(|output| lost(&output.path)) => remove(survey, call, NOTHING_LEAVES, rewrite)?,
            Purpose::Control => {}
            // A loop's test, or a value, that the shell's own commands depend on.
            Purpose::Tool { .. }
                if call.captured || call.repeats.is_some() || call.name() == "touch" && !call.arguments().any(lost) => {
            }
            _ => remove(survey, call, "it runs after training, on results that a preflight does not make", rewrite)?,
        }
    }
    Ok(())
}

fn is_long(sleep: &Call) -> bool {
    let seconds = |word: &str| match word.strip_suffix('m') {
        Some(minutes) => minutes.parse().map(|minutes: f64| minutes * 60.0),
        None => word.trim_end_matches('s').parse(),
    };
    !sleep
        .arguments()
        .all(|word| word.contains(UNKNOWN) || seconds(word).is_ok_and(|seconds| seconds <= MAX_SLEEP_SECONDS))
}

fn let_through(call: &Call, rewrite: &mut Rewrite<'_>) -> Result<(), Stop> {
    call.outputs.iter().try_for_each(|output| {
        rewrite.edit((&format!("> {}", output.path), "", HIDES_OUTPUT), |editor| editor.remove_output(output))
    })
}

/// Takes a command out. What is piped into it must go too, or it would die of a closed pipe.
fn remove(survey: &Survey<'_>, call: &Call, reason: &str, rewrite: &mut Rewrite<'_>) -> Result<(), Stop> {
    let_through(call, rewrite)?;
    let feeders =
        survey.trace.calls.iter().filter(|other| call.follows(other) && other.pipes.len() == call.pipes.len());
    feeders
        .take(if call.pipes.is_empty() { 0 } else { usize::MAX })
        .chain([call])
        .try_for_each(|call| rewrite.replace_call(call, &["true"], reason))
}

fn wake(sleep: &Call, trainer_in_background: bool, rewrite: &mut Rewrite<'_>) -> Result<(), Stop> {
    let (words, reason): (&[&str], _) = match sleep.repeats {
        Some(Loop::Conditional) => (&["sleep", "0.2"], "the chips are released as soon as the trainer ends"),
        Some(Loop::Endless) if trainer_in_background => (&["eval", "wait; break"], "the chips are not held idle"),
        Some(Loop::Endless) => (&["break"], "the chips are not held idle"),
        None if trainer_in_background && !sleep.background && !sleep.deferred => {
            (&["wait"], "the chips are not held idle")
        }
        None => (&["true"], "the chips are not held idle"),
    };
    rewrite.replace_call(sleep, words, reason)
}
