//! The library and the history, for a person.

use console::Style;
use preflight_proto::v1::{Derivation, Entry, LookupResponse, Run, State};
use preflight_store::entry::{fingerprint, name};

use super::{
    page::Page,
    report::{self, Detail},
    words,
};

fn last_run(entry: &Entry) -> String {
    entry.runs.first().map_or_default(|run| format!("{}, {}", outcome(run), words::ago(run.end_time)))
}

fn outcome(run: &Run) -> String {
    with_origin(run.verdict.as_ref().map_or_default(words::outcome), run.imported)
}

fn with_origin(result: String, imported: bool) -> String {
    if imported { result + " (imported)" } else { result }
}

pub fn entries(entries: &[Entry]) -> Page {
    let row = |entry: &Entry| {
        let shape = entry.shape.clone().unwrap_or_default();
        let hosts = shape.hosts_per_slice.to_string();
        [name(entry).to_owned(), entry.source.clone(), words::hardware(&shape), hosts, last_run(entry)]
    };
    let mut page = Page::default();
    page.table(0, ["NAME", "SOURCE", "HARDWARE", "HOSTS", "LAST RUN"], entries.iter().map(row).collect());
    page
}

pub fn entry(entry: &Entry) -> Page {
    let mut page = Page::default();
    let features: Vec<_> = entry.features.iter().map(|(key, value)| format!("{key}={value}")).collect();
    page.field(0, "Name", name(entry))
        .field(0, "Source", &entry.source)
        .field(0, "Shape", &entry.shape.as_ref().map_or_default(words::shape))
        .field(0, "Images", &entry.images.join("\n"))
        .field(0, "Features", &features.join("\n"))
        .field(0, "Steps", &entry.steps.to_string())
        .field(0, "Fingerprint", fingerprint(entry))
        .field(0, "Verified", if entry.unverified { "no: it was imported, and has not passed here" } else { "yes" })
        .field(0, "Stored", &words::ago(entry.create_time));
    report::changes(
        &mut page,
        entry.preflight.as_ref().map_or(&[], |preflight| &preflight.changes),
        Detail::Everything,
    );
    let row = |run: &Run| {
        let step = run.step_seconds.map_or("-".to_owned(), |seconds| format!("{seconds:.2}s"));
        [words::ago(run.end_time), outcome(run), step, run.node_versions.join(","), run.derivation_id.clone()]
    };
    page.heading("Runs").table(
        2,
        ["ENDED", "OUTCOME", "STEP", "NODES", "DERIVATION"],
        entry.runs.iter().map(row).collect(),
    );
    page
}

pub fn derivations(derivations: &[Derivation]) -> Page {
    let row = |derivation: &Derivation| {
        let result = match &derivation.verdict {
            Some(_) if derivation.reused => "pass (reused)".to_owned(),
            Some(verdict) if derivation.state() != State::Cancelled => words::outcome(verdict),
            _ => words::of_enum(derivation.state().as_str_name()),
        };
        let result = with_origin(result, derivation.imported);
        let level = words::of_enum(derivation.level().as_str_name());
        [derivation.id.clone(), derivation.source.clone(), level, result, words::ago(derivation.create_time)]
    };
    let mut page = Page::default();
    page.table(0, ["ID", "SOURCE", "LEVEL", "RESULT", "STARTED"], derivations.iter().map(row).collect());
    page
}

pub fn lookup(found: &LookupResponse) -> Page {
    let (mut page, plain) = (Page::default(), Style::new());
    page.field(0, "Shape", &found.shape.as_ref().map_or_default(words::shape));
    page.field(0, "Fingerprint", &found.fingerprint);
    if !found.matches.iter().any(|found| found.exact) {
        page.gap().text(0, &plain, "No stored preflight is this job's own. `preflight derive` makes it.");
    }
    for found in &found.matches {
        let Some(entry) = &found.entry else { continue };
        let (fit, style) =
            if found.exact { ("exact  ", Style::new().green()) } else { ("near   ", Style::new().yellow()) };
        let last_run = format!("  (last run: {})", last_run(entry));
        page.gap().parts([(fit, &style), (name(entry), &Style::new().bold()), (last_run.as_str(), &plain)]);
        found.differences.iter().fold(&mut page, |page, difference| page.labelled(7, ("- ", &plain), difference));
    }
    page
}
