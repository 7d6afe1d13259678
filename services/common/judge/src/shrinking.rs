//! Whether something that shrinking took away accounts for a failure.

use std::sync::LazyLock;

use preflight_core::{
    expectation::Removal,
    verdict::{Blame, Outcome},
};
use regex::bytes::Regex;

use crate::{Cause, fault::Fault, signatures::pattern};

/// A kernel's scratch memory, whose use does not grow with the state that a chip holds.
static SCRATCH: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(?:space|scoped|Exceeded) (?:[vs]mem|sflag)\b"));
/// Words for something that is not there. Hugging Face takes a path that it cannot find for a bad repository name.
static ABSENCE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)\b(?:no|not|cannot|\w+n't|unable|missing|empty|found 0|incorrect path|repo id)\b|not_?found",
        r"|\bfailed to (?:open|read|load|find|restore)",
    ))
});
/// The services that know a job by its service account.
static CLOUD: LazyLock<Regex> = LazyLock::new(|| pattern(r"google|amazonaws|pkg\.dev"));

/// What the preflight lacks that would account for this failure of the workload, in words.
pub(crate) fn explains(fault: &Fault, removals: &[Removal]) -> Option<String> {
    let (cause, detail) = (fault.cause, fault.detail.as_str());
    if cause.outcome() != Outcome::Fail(Blame::Workload) {
        return None;
    }
    let says = |words: &Regex| words.is_match(detail.as_bytes());
    // Many lines quote a path in passing: a refused setting, or a shell's report of the command that crashed.
    let lacks_a_file = match cause {
        Cause::FileMissing | Cause::StorageFull | Cause::ImportFailed | Cause::CommandFailed => true,
        Cause::SetupFailed | Cause::TrainingStopped | Cause::Crash | Cause::NonZeroExit => says(&ABSENCE),
        _ => false,
    };
    removals.iter().find_map(|removal| match removal {
        Removal::MemoryShare(share @ 2..) if cause == Cause::DeviceOutOfMemory && !says(&SCRATCH) => {
            Some(format!("on one slice each chip holds up to {share} times the state that it does in production"))
        }
        Removal::Slices(slices @ 2..) if cause == Cause::SliceCountMismatch => {
            Some(format!("the preflight has one slice of the job's {slices}"))
        }
        Removal::Directory(path) if lacks_a_file && mentions(detail, path.trim_end_matches('/')) => {
            Some(format!("{path} is empty in the preflight"))
        }
        Removal::Credential(name) if cause == Cause::CredentialRefused || mentions(detail, name) => {
            Some(format!("the preflight has no {name}"))
        }
        Removal::Identity if cause == Cause::CredentialRefused && says(&CLOUD) => {
            Some("the preflight does not have the job's service account".to_owned())
        }
        _ => None,
    })
}

/// Whether the text holds the name or path by itself, and not as part of a longer one or as a URL's host.
fn mentions(text: &str, name: &str) -> bool {
    let in_name = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    !name.is_empty()
        && text.match_indices(name).any(|(at, _)| {
            let (before, after) = (&text[..at], &text[at + name.len()..]);
            let begun = before.ends_with(|c| in_name(c) || c == '.' || c == '~') || before.ends_with(":/");
            !begun && !after.trim_prefix('.').starts_with(in_name)
        })
}
