//! Regular expressions that are compiled on first use. Compiling every shipped recipe's would slow each start.

use std::{fmt, sync::OnceLock};

use serde::Deserialize;

/// The most memory that one compiled pattern may take.
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// A regular expression for a whole value. Values are short, so it has the engine that is quick to compile.
pub type Whole = Pattern<regex_lite::Regex>;
/// A regular expression that may match anywhere.
pub type Search = Pattern<regex::Regex>;

/// What a [`Pattern`] compiles to.
pub trait Engine: Sized {
    /// The expression, or why it is invalid.
    fn compile(text: &str) -> Result<Self, String>;
    /// Whether it matches.
    fn matches(&self, text: &str) -> bool;
}

impl Engine for regex_lite::Regex {
    fn compile(text: &str) -> Result<Self, String> {
        let built = regex_lite::RegexBuilder::new(&format!("^(?:{text})$")).size_limit(MAX_COMPILED_BYTES).build();
        built.map_err(|error| format!("regex parse error in `{text}`: {error}"))
    }

    fn matches(&self, text: &str) -> bool {
        self.is_match(text)
    }
}

impl Engine for regex::Regex {
    fn compile(text: &str) -> Result<Self, String> {
        regex::RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| error.to_string())
    }

    fn matches(&self, text: &str) -> bool {
        self.is_match(text)
    }
}

/// A regular expression in a recipe.
#[derive(Clone, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Pattern<E> {
    text: String,
    #[serde(skip)]
    compiled: OnceLock<Result<E, String>>,
}

impl<E> fmt::Debug for Pattern<E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl<E: Engine> Pattern<E> {
    /// The pattern as written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    fn compiled(&self) -> &Result<E, String> {
        self.compiled.get_or_init(|| E::compile(&self.text))
    }

    /// Why it is invalid, if it is.
    pub(crate) fn fault(&self) -> Option<&String> {
        self.compiled().as_ref().err()
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.compiled().as_ref().is_ok_and(|engine| engine.matches(text))
    }
}
