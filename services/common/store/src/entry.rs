//! The rules of entries that every store follows.

use std::cmp::Reverse;

use preflight_proto::v1::{Entry, Level, Outcome, Record, Run};

/// How many runs an entry remembers.
pub const RUNS_KEPT: usize = 20;
/// Leaves room for a suffix within the 63 bytes of a DNS label.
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
pub fn with_run(stored: Option<Entry>, offered: Entry, run: Run) -> Option<Entry> {
    let mut entry = match stored {
        Some(stored) if stored.runs.iter().any(|known| known.id == run.id) => return None,
        Some(stored) => stored,
        None if passed(&run) => {
            Entry { level: Level::Hardware.into(), create_time: run.end_time, runs: Vec::new(), ..offered }
        }
        None => return None,
    };
    // By time and not by arrival, so that a pass that is recorded late cannot hide a later failure.
    entry.runs.insert(0, run);
    entry.runs.sort_by_key(|run| Reverse(run.end_time.map(|time| (time.seconds, time.nanos))));
    entry.runs.truncate(RUNS_KEPT);

    // Hosts and evidence grow with the slice, so only the latest run and the latest pass keep them.
    let latest_pass = entry.runs.iter().position(passed);
    for (_, run) in entry.runs.iter_mut().enumerate().skip(1).filter(|(index, _)| Some(*index) != latest_pass) {
        drop_hosts(run);
    }
    Some(entry)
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
    let stem = Some(slug(name(entry), STEM_BYTES)).filter(|stem| !stem.is_empty()).unwrap_or("preflight".to_owned());
    let hash = fingerprint(entry).rsplit(':').next().unwrap_or_default();
    let marked = slug(&format!("{stem}-{}", slug(hash, 8)), usize::MAX);
    [stem, marked.clone()].into_iter().chain((2..).map(move |number| format!("{marked}-{number}")))
}

/// Lower-case letters and digits, with one dash for each run of anything else.
pub fn slug(text: &str, max_bytes: usize) -> String {
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut slug = words.join("-").to_ascii_lowercase();
    slug.truncate(max_bytes);
    slug.trim_end_matches('-').to_owned()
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

/// A record as lists show it: without manifests, changes and hosts.
pub fn record_summary(record: &Record) -> Record {
    let mut record = record.clone();
    if let Some(derivation) = &mut record.derivation {
        derivation.recipe_skeleton.clear();
        if let Some(preflight) = &mut derivation.preflight {
            preflight.manifest.clear();
            preflight.changes.clear();
        }
        if let Some(verdict) = &mut derivation.verdict {
            verdict.hosts.clear();
            verdict.not_covered.clear();
            verdict.findings.truncate(1);
        }
        if let Some(progress) = &mut derivation.progress {
            progress.hosts.clear();
        }
    }
    record
}
