//! What a sync did.

use console::Style;
use serde::Serialize;

use crate::terminal::Page;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub items: Vec<Item>,
    /// The commit that was pushed, if one was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Item {
    pub action: Action,
    pub kind: Kind,
    /// Its name in the library or, for one that is only there, in the repository.
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Preflight,
    Recipe,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Action {
    Pulled,
    Pushed,
    RemovedHere,
    RemovedThere,
    /// The repository no longer has it, and the library goes on using it.
    Kept,
    Conflict,
    Skipped,
}

impl Kind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Preflight => "preflight",
            Self::Recipe => "recipe",
        }
    }
}

impl Action {
    fn words(self) -> &'static str {
        match self {
            Self::Pulled => "pulled",
            Self::Pushed => "pushed",
            Self::RemovedHere => "removed here",
            Self::RemovedThere => "removed there",
            Self::Kept => "kept here",
            Self::Conflict => "conflict",
            Self::Skipped => "skipped",
        }
    }

    /// Whether it is done once made, whatever becomes of the push.
    pub fn changes_library(self) -> bool {
        matches!(self, Self::Pulled | Self::RemovedHere)
    }
}

impl Report {
    pub fn needs_attention(&self) -> bool {
        self.items.iter().any(|item| matches!(item.action, Action::Conflict | Action::Skipped))
    }

    pub fn commit_message(&self) -> String {
        let verb = |action| match action {
            Action::Pushed => Some("Write"),
            Action::RemovedThere => Some("Remove"),
            Action::Conflict => Some("Keep another version of"),
            _ => None,
        };
        let line = |item: &Item| Some(format!("{} {} {}\n", verb(item.action)?, item.kind.word(), item.name));
        format!("Sync the preflight library\n\n{}", self.items.iter().filter_map(line).take(100).collect::<String>())
    }

    pub fn page(&self) -> Page {
        let mut page = Page::default();
        let row = |item: &Item| [item.action.words(), item.kind.word(), &item.name, &item.detail].map(str::to_owned);
        if self.items.is_empty() {
            page.text(0, &Style::new(), "Nothing has changed on either side.");
        } else {
            page.table(0, ["ACTION", "KIND", "NAME", "DETAIL"], self.items.iter().map(row).collect());
        }
        if let Some(commit) = &self.commit {
            page.gap().field(0, "Commit", commit);
        }
        page
    }
}
