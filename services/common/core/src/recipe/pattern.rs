//! Regular expressions that are compiled on first use. Compiling every shipped recipe's would slow each start.

use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use serde::Deserialize;

/// The most memory that one compiled pattern may take.
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// A regular expression for a whole value.
pub type Whole = Pattern<true>;
/// A regular expression that may match anywhere.
pub type Search = Pattern<false>;

/// A regular expression in a recipe.
#[derive(Debug, Clone, Deserialize)]
#[serde(transparent)]
pub struct Pattern<const WHOLE: bool> {
    text: String,
    #[serde(skip)]
    compiled: OnceLock<Result<Regex, regex::Error>>,
}

impl<const WHOLE: bool> Pattern<WHOLE> {
    /// The pattern as written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn compile(&self) -> Result<&Regex, &regex::Error> {
        let compile = || {
            let text = if WHOLE { format!("^(?:{})$", self.text) } else { self.text.clone() };
            RegexBuilder::new(&text).size_limit(MAX_COMPILED_BYTES).build()
        };
        self.compiled.get_or_init(compile).as_ref()
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.compile().is_ok_and(|regex| regex.is_match(text))
    }
}
