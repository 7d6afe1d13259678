//! Gaps and regressions, for a person.

use console::Style;
use preflight_controller::{
    gaps::{Attempt, Gap},
    monitor::{Change, Regression},
};
use preflight_rpc::convert;

use super::{page::Page, words};

pub fn gaps(gaps: &[Gap], unlisted: usize) -> Page {
    let (mut page, plain) = (Page::default(), Style::new());
    if gaps.is_empty() {
        page.text(0, &plain, "There is no gap: every pool, recent job and stored preflight has a fresh pass.");
        return page;
    }
    let row = |gap: &Gap| {
        let (chips, jobs) = (gap.chips_at_risk.to_string(), gap.jobs.len().to_string());
        [chips, gap.subject.clone(), words::hardware(&gap.shape), jobs, gap.reason.clone()]
    };
    page.table(0, ["CHIPS AT RISK", "WHAT", "HARDWARE", "JOBS", "GAP"], gaps.iter().map(row).collect());
    if unlisted > 0 {
        page.text(0, &plain, &format!("and {unlisted} more; see --limit"));
    }

    let run = |gap: &Gap| {
        let [result, derivation, detail] = match gap.run.as_ref()? {
            Attempt::Skipped(why) => ["not run".to_owned(), "-".to_owned(), why.clone()],
            Attempt::Ended { derivation_id, verdict } => {
                [words::outcome(verdict), derivation_id.clone(), verdict.summary.clone()]
            }
        };
        Some([gap.subject.clone(), result, derivation, detail])
    };
    let runs: Vec<_> = gaps.iter().filter_map(run).collect();
    if !runs.is_empty() {
        page.heading("Runs").table(2, ["WHAT", "RESULT", "DERIVATION", "DETAIL"], runs);
    }
    page
}

pub fn regressions(regressions: &[Regression]) -> Page {
    let mut page = Page::default();
    if regressions.is_empty() {
        page.text(0, &Style::new(), "No stored preflight has got worse on this cluster.");
    }
    for regression in regressions {
        let (change, style) = match regression.change {
            Change::Fails => ("fails   ", Style::new().red()),
            Change::Slowed => ("slowed  ", Style::new().yellow()),
        };
        let ended = words::ago(Some(convert::timestamp(regression.end_time)));
        page.gap().parts([(change, &style), (regression.preflight.as_str(), &Style::new().bold())]);
        page.text(8, &Style::new(), &regression.summary)
            .field(8, "Nodes", &regression.some_nodes())
            .field(8, "Version", &regression.versions())
            .field(8, "Derivation", &format!("{}, {ended}", regression.derivation_id));
    }
    page
}
