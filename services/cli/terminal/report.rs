//! A derivation for a person: what was made, and then, last on the screen, the verdict and what to do.

use std::collections::HashMap;

use console::Style;
use preflight_proto::v1::{Blame, Change, Derivation, Finding, Level, Outcome, State, Verdict};

use super::{page::Page, words};

const FINDINGS_SHOWN: usize = 3;
const VALUE_CHARS: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The verdict alone.
    Verdict,
    /// As a command ends. The changes are shown where they are the result, which is a pass short of hardware.
    Outcome,
    /// With nothing left out or shortened.
    Everything,
}

pub fn derivation(derivation: &Derivation, detail: Detail) -> Page {
    let mut page = Page::default();
    let verdict = derivation.verdict.as_ref();
    if detail != Detail::Verdict {
        facts(&mut page, derivation);
        let on_paper =
            verdict.is_some_and(|verdict| verdict.outcome() == Outcome::Pass && verdict.level() < Level::Hardware);
        if let Some(preflight) = derivation.preflight.as_ref().filter(|_| on_paper || detail == Detail::Everything) {
            changes(&mut page, &preflight.changes, detail);
        }
    }
    if !derivation.recipe_skeleton.is_empty() {
        page.heading("A recipe to fill in and pass with --recipe").text(2, &Style::new(), &derivation.recipe_skeleton);
    }
    match verdict {
        Some(verdict) => conclusion(&mut page, derivation, verdict, detail),
        None => {
            let progress = derivation.progress.clone().unwrap_or_default();
            page.heading(&format!("RUNNING: {}", words::of_enum(progress.phase().as_str_name())));
            page.text(2, &Style::new(), &progress.detail);
        }
    }
    page
}

fn facts(page: &mut Page, derivation: &Derivation) {
    page.field(0, "Source", &derivation.source);
    page.field(0, "Shape", &derivation.shape.as_ref().map_or_default(words::shape));
    if let Some(preflight) = &derivation.preflight {
        let stored = if derivation.stored_name.is_empty() { "" } else { ", in the library" };
        page.field(
            0,
            "Preflight",
            &format!("{} ({}{stored})", preflight.name, words::count(preflight.changes.len(), "change")),
        );
    }
    page.field(0, "Derivation", &derivation.id);
    if let Some(usage) = derivation.usage.filter(|usage| usage.slice_runs > 0 || usage.model_calls > 0) {
        let (runs, calls) =
            (words::count(usage.slice_runs, "slice run"), words::count(usage.model_calls, "model call"));
        page.field(0, "Spent", &format!("{runs}, {:.0} chip-seconds, {calls}", usage.chip_seconds));
    }
}

pub(super) fn changes(page: &mut Page, changes: &[Change], detail: Detail) {
    if changes.is_empty() {
        return;
    }
    page.heading("Changes");
    if detail == Detail::Everything {
        for change in changes {
            page.text(2, &Style::new().cyan(), &change.path);
            page.labelled(4, ("- ", &Style::new().red()), &change.from);
            page.labelled(4, ("+ ", &Style::new().green()), &change.to);
            page.text(6, &Style::new().dim(), &change.reason);
        }
        return;
    }
    for group in by_reason(changes) {
        page.text(2, &Style::new(), &group[0].reason);
        group.into_iter().for_each(|change| change_in_brief(page, change));
    }
}

/// In the order in which each reason first comes.
pub fn by_reason(changes: &[Change]) -> Vec<Vec<&Change>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<_>>::new());
    for change in changes {
        let place = *places.entry(&change.reason).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(change);
    }
    groups
}

/// A path less the part that all of a pod's fields share.
pub fn short_path(path: &str) -> &str {
    path.rsplit("template.spec.").next().unwrap_or_default()
}

fn change_in_brief(page: &mut Page, change: &Change) {
    let brief = |value: &str| {
        console::truncate_str(&value.split_whitespace().collect::<Vec<_>>().join(" "), VALUE_CHARS, "…").into_owned()
    };
    let path = short_path(&change.path);
    let (from, to) = (brief(&change.from), brief(&change.to));
    let (before, between) = match (from.is_empty(), to.is_empty()) {
        (true, _) => (": + ", ""),
        (false, true) => (": - ", ""),
        (false, false) => (": ", " → "),
    };
    let (plain, dim, red, green) = (Style::new(), Style::new().dim(), Style::new().red(), Style::new().green());
    page.parts([("    ", &plain), (path, &dim), (before, &dim), (&from, &red), (between, &dim), (&to, &green)]);
}

fn conclusion(page: &mut Page, derivation: &Derivation, verdict: &Verdict, detail: Detail) {
    let (word, style) = match verdict.outcome() {
        _ if derivation.state() == State::Cancelled => ("CANCELLED", Style::new().yellow()),
        Outcome::Pass => ("PASS", Style::new().green()),
        Outcome::Fail => ("FAIL", Style::new().red()),
        Outcome::Inconclusive | Outcome::Unspecified => ("INCONCLUSIVE", Style::new().yellow()),
    };
    let plain = Style::new();
    let level = format!(" at the {} level", words::of_enum(verdict.level().as_str_name()));
    page.gap().parts([(word, &style.bold()), (level.as_str(), &plain), (blame(derivation, verdict), &plain)]);
    if verdict.findings.first().is_none_or(|first| first.message != verdict.summary) {
        page.text(2, &plain, &verdict.summary);
    }
    if derivation.reused {
        page.text(2, &plain, "An earlier pass was reused, and nothing ran now. --no-reuse runs it again.");
    }

    let most = if detail == Detail::Everything { usize::MAX } else { FINDINGS_SHOWN };
    verdict.findings.iter().take(most).for_each(|found| finding(page, found));
    if verdict.findings.len() > most {
        let more = words::count(verdict.findings.len() - most, "more finding");
        page.gap().text(2, &plain, &format!("{more}: preflight derivations show {}", derivation.id));
    }
    if verdict.outcome() != Outcome::Pass {
        return;
    }
    if !verdict.not_covered.is_empty() {
        page.heading("Not covered");
        verdict.not_covered.iter().fold(&mut *page, |page, gap| page.labelled(2, ("- ", &plain), gap));
    }
    if verdict.level() < Level::Hardware {
        let [warning, next] = short_of_hardware(verdict.level());
        page.gap().parts([(warning, &Style::new().yellow().bold()), (" ", &plain), (next, &plain)]);
    }
}

/// The warning and the next step for a pass at a lower level.
pub fn short_of_hardware(level: Level) -> [&'static str; 2] {
    let next = match level {
        Level::Admitted => "--level hardware runs one slice.",
        _ => "To run one slice, leave --level unset, with a cluster (--context NAME) or a --server.",
    };
    ["Nothing has run on hardware.", next]
}

pub fn blame(derivation: &Derivation, verdict: &Verdict) -> &'static str {
    match verdict.blame() {
        Blame::Unspecified => "",
        Blame::Workload => ": the workload is at fault",
        Blame::Cluster => ": the cluster is at fault",
        Blame::Capacity => ": capacity was short",
        Blame::Derivation if derivation.preflight.is_none() && verdict.outcome() == Outcome::Inconclusive => {
            ": no preflight was made, and the job may be fine"
        }
        Blame::Derivation => ": the preflight is at fault, and the job may be fine",
    }
}

fn finding(page: &mut Page, finding: &Finding) {
    page.gap().text(2, &Style::new().bold(), &finding.code);
    page.field(2, "Cause", &finding.message).field(2, "Pod", &finding.pod).field(2, "Node", &finding.node);
    page.field(2, "Log", &finding.log_excerpt).field(2, "Next step", &finding.remedy);
}
