//! The rules of entries that every store follows.

use std::cmp::Reverse;

use preflight_core::slug;
use preflight_proto::v1::{Entry, Level, Outcome, Run, Shape};
use prost::Message;

/// How many of its own runs an entry remembers, and how many imported ones.
pub const RUNS_KEPT: usize = 20;
/// The length of a DNS label.
const NAME_BYTES: usize = 63;
/// Leaves room for a suffix.
const STEM_BYTES: usize = 48;

/// An entry's name.
pub fn name(entry: &Entry) -> &str {
    entry.preflight.as_ref().map_or("", |preflight| &preflight.name)
}

/// An entry's fingerprint.
pub fn fingerprint(entry: &Entry) -> &str {
    entry.preflight.as_ref().map_or("", |preflight| &preflight.fingerprint)
}

/// The entry to write after a run, or `None` if nothing changes. Only a hardware pass makes a new entry.
pub fn with_run(stored: Option<Entry>, offered: &Entry, run: &Run) -> Option<Entry> {
    let verified = || Entry { level: Level::Hardware.into(), create_time: run.end_time, ..offered.clone() };
    let mut entry = match stored {
        Some(stored) if stored.runs.iter().any(|known| known.id == run.id && !known.imported) => return None,
        // A file may give any manifest any fingerprint, so the pass speaks only for what ran.
        Some(stored) if stored.unverified && passed(run) => {
            named(name(&stored).to_owned(), Entry { runs: stored.runs, ..verified() })
        }
        Some(stored) => stored,
        None if passed(run) => Entry { runs: Vec::new(), ..verified() },
        None => return None,
    };
    entry.runs.retain(|known| known.id != run.id);
    entry.runs.insert(0, run.clone());
    trim(&mut entry.runs);
    Some(entry)
}

/// Another library's entry, as it enters this one.
pub fn unverified(offered: Entry) -> Entry {
    let mut entry = Entry { level: Level::Unspecified.into(), unverified: true, ..offered };
    entry.runs.iter_mut().for_each(|run| run.imported = true);
    trim(&mut entry.runs);
    entry
}

/// The entry with those runs of an [`unverified`] one that it lacks, or `None` if nothing changes.
pub fn with_imported_runs(stored: &Entry, imported: &Entry) -> Option<Entry> {
    let new = imported.runs.iter().filter(|run| stored.runs.iter().all(|known| known.id != run.id));
    let mut runs: Vec<_> = stored.runs.iter().chain(new).cloned().collect();
    trim(&mut runs);
    (runs != stored.runs).then(|| Entry { runs, ..stored.clone() })
}

/// Imported runs are counted apart, so that they never push out this library's own.
fn trim(runs: &mut Vec<Run>) {
    // By time and not by arrival, so that a pass that is recorded late cannot hide a later failure.
    runs.sort_by_key(|run| Reverse(run.end_time.map(|time| (time.seconds, time.nanos))));
    let mut seen = [(0, false); 2];
    runs.retain_mut(|run| {
        let (later, later_pass) = &mut seen[usize::from(run.imported)];
        // Hosts and evidence grow with the slice, so only the latest run and the latest pass keep them.
        if *later > 0 && (*later_pass || !passed(run)) {
            drop_hosts(run);
        }
        *later += 1;
        *later_pass |= passed(run);
        *later <= RUNS_KEPT
    });
}

pub(crate) fn named(name: String, mut entry: Entry) -> Entry {
    entry.preflight.get_or_insert_default().name = name;
    entry
}

/// The encoded shape of one slice, by which a store counts shapes.
pub(crate) fn slice(entry: &Entry) -> Vec<u8> {
    Shape { slices: 1, ..entry.shape.clone().unwrap_or_default() }.encode_to_vec()
}

/// Whether a run passed on hardware.
pub fn passed(run: &Run) -> bool {
    run.verdict.as_ref().is_some_and(|verdict| (verdict.outcome(), verdict.level()) == (Outcome::Pass, Level::Hardware))
}

fn drop_hosts(run: &mut Run) {
    run.evidence.clear();
    if let Some(verdict) = &mut run.verdict {
        verdict.hosts.clear();
    }
}

/// The names that a new entry may take, best first. Each is a slug, and so is safe as a file's name.
pub fn names(entry: &Entry) -> impl Iterator<Item = String> + use<> {
    // An imported name may already end in a suffix.
    let most = if entry.unverified { NAME_BYTES } else { STEM_BYTES };
    let first = Some(slug(name(entry), most)).filter(|first| !first.is_empty()).unwrap_or("preflight".to_owned());
    let stem = slug(&first, STEM_BYTES);
    let hash = fingerprint(entry).rsplit(':').next().unwrap_or_default();
    let marked = slug(&format!("{stem}-{}", slug(hash, 8)), usize::MAX);
    [first, marked.clone()].into_iter().chain((2..).map(move |number| format!("{marked}-{number}")))
}

/// The text that a search looks in, in lower case.
pub fn searchable(entry: &Entry) -> String {
    let shape = entry.shape.iter().flat_map(|shape| [&shape.accelerator, &shape.topology]);
    let parts = [&entry.source]
        .into_iter()
        .chain(shape)
        .chain(&entry.images)
        .chain(entry.features.values())
        .chain(entry.labels.values());
    parts.fold(name(entry).to_owned(), |text, part| text + " " + part).to_lowercase()
}

/// The words of a query, in lower case.
pub fn words(query: &str) -> impl Iterator<Item = String> {
    query.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// An entry as lists show it: with its latest run only, and without manifests, changes, hosts and evidence.
pub fn summary(entry: &Entry) -> Entry {
    let mut entry = Entry { source_manifest: String::new(), recipe: String::new(), ..entry.clone() };
    if let Some(preflight) = &mut entry.preflight {
        preflight.manifest.clear();
        preflight.changes.clear();
    }
    entry.runs.truncate(1);
    entry.runs.iter_mut().for_each(drop_hosts);
    entry
}
