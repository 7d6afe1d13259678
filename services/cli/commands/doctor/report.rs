//! What the doctor found.

use std::fmt::Display;

use console::Style;
use preflight_core::mask::mask;
use serde::Serialize;

use crate::terminal::Page;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Some work will fail, or soon will.
    Warning,
    Problem,
    Skipped,
}

#[derive(Debug, Serialize)]
pub struct Check {
    name: String,
    status: Status,
    detail: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    remedy: String,
}

impl Check {
    fn new(name: &str, status: Status, detail: impl Display, remedy: impl Display) -> Self {
        let detail = mask(&detail.to_string()).into_owned();
        Self { name: name.to_owned(), status, detail, remedy: remedy.to_string() }
    }

    pub fn ok(name: &str, detail: impl Display) -> Self {
        Self::new(name, Status::Ok, detail, "")
    }

    pub fn skipped(name: &str, detail: impl Display) -> Self {
        Self::new(name, Status::Skipped, detail, "")
    }

    pub fn warning(name: &str, detail: impl Display, remedy: impl Display) -> Self {
        Self::new(name, Status::Warning, detail, remedy)
    }

    pub fn problem(name: &str, detail: impl Display, remedy: impl Display) -> Self {
        Self::new(name, Status::Problem, detail, remedy)
    }
}

#[derive(Serialize)]
pub struct Report {
    pub healthy: bool,
    checks: Vec<Check>,
}

impl Report {
    pub fn new(checks: Vec<Check>) -> Self {
        Self { healthy: checks.iter().all(|check| check.status != Status::Problem), checks }
    }

    pub fn page(&self) -> Page {
        let mut page = Page::default();
        let width = self.checks.iter().map(|check| check.name.len()).max().unwrap_or_default();
        for Check { name, status, detail, remedy } in &self.checks {
            let (mark, style) = match status {
                Status::Ok => ('✓', Style::new().green()),
                Status::Warning => ('!', Style::new().yellow()),
                Status::Problem => ('✗', Style::new().red().bold()),
                Status::Skipped => ('-', Style::new().dim()),
            };
            page.labelled(0, (&format!("{mark} {name:<width$}  "), &style), detail);
            page.labelled(width + 4, ("Next: ", &Style::new().bold()), remedy);
        }
        let summary = match self.checks.iter().filter(|check| check.status == Status::Problem).count() {
            0 => "No problem was found.".to_owned(),
            1 => "1 problem was found.".to_owned(),
            count => format!("{count} problems were found."),
        };
        page.heading(&summary);
        page
    }
}
