//! The signatures in `signatures/`, compiled on first use.

use std::sync::LazyLock;

use preflight_core::shape::Platform;
use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{Cause, log::Force};

pub(crate) static LOGS: LazyLock<Table<LogRule>> =
    LazyLock::new(|| Table::new(include_str!("../signatures/logs.yaml")));
pub(crate) static NOTICES: LazyLock<Table<NoticeRule>> =
    LazyLock::new(|| Table::new(include_str!("../signatures/notices.yaml")));
pub(crate) static STATUSES: LazyLock<Table<Cause>> =
    LazyLock::new(|| Table::new(include_str!("../signatures/statuses.yaml")));

/// What a log line means.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LogRule {
    /// With none, the line is harmless, whatever later rules say.
    pub cause: Option<Cause>,
    pub force: Option<Force>,
    /// It keeps its force in a line that is marked as a warning or as information.
    #[serde(default)]
    pub any_severity: bool,
    /// It applies only to jobs that asked for this platform.
    pub only: Option<Platform>,
}

/// What an event, a waiting container or a refused request means.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoticeRule {
    /// With none, the notice is harmless, whatever later rules say.
    pub cause: Option<Cause>,
    /// It ends the run once it has held for this many seconds. With none, it only explains a wait.
    pub after: Option<u64>,
    /// The reasons of later events that show it to have passed.
    #[serde(default)]
    pub cleared_by: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry<R> {
    means: R,
    matches: Vec<String>,
}

/// Rules in order of precedence, each with its patterns.
pub(crate) struct Table<R> {
    rules: Vec<R>,
    rule_of_pattern: Vec<usize>,
    patterns: RegexSet,
}

impl<R: DeserializeOwned> Table<R> {
    fn new(yaml: &str) -> Self {
        let entries: Vec<Entry<R>> = serde_saphyr::from_str(yaml).expect("the shipped signatures are well formed");
        let patterns = RegexSetBuilder::new(entries.iter().flat_map(|entry| &entry.matches))
            .unicode(false)
            .dfa_size_limit(16 << 20)
            .build()
            .expect("the shipped patterns compile");
        let rule_of_pattern = entries.iter().enumerate().flat_map(|(i, entry)| vec![i; entry.matches.len()]).collect();
        Self { rules: entries.into_iter().map(|entry| entry.means).collect(), rule_of_pattern, patterns }
    }

    /// The rules that match, in order, each with its rank.
    pub(crate) fn matching(&self, text: &str) -> impl Iterator<Item = (usize, &R)> {
        // Nearly every line matches nothing, and this test allocates nothing.
        let matches = self.patterns.is_match(text.as_bytes()).then(|| self.patterns.matches(text.as_bytes()));
        let ranks = matches.into_iter().flatten().map(|pattern| self.rule_of_pattern[pattern]);
        ranks.map(|rank| (rank, &self.rules[rank]))
    }

    pub(crate) fn first(&self, text: &str) -> Option<&R> {
        self.matching(text).next().map(|(_, rule)| rule)
    }
}

impl Table<LogRule> {
    /// The first rule that matches and applies to the platform.
    pub(crate) fn on(&self, platform: Platform, text: &str) -> Option<&LogRule> {
        self.matching(text).map(|(_, rule)| rule).find(|rule| rule.only.is_none_or(|only| only == platform))
    }
}

/// One of our own patterns. Its classes are ASCII, which keeps matching fast on any input.
pub(crate) fn pattern(text: &str) -> Regex {
    RegexBuilder::new(text).unicode(false).build().expect("the pattern compiles")
}
