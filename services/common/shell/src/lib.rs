//! Works out what a container runs, and edits it in place.
//!
//! [`Trace::of`] follows a [`Process`] through Kubernetes' `$(VAR)` expansion, shells within shells, variables and
//! scripts that it can see, without running anything. Every word that it reports remembers where it was written, so
//! an [`Editor`] can change that word alone, quoted rightly for each layer around it. What cannot be known is marked
//! [`UNKNOWN`], and what cannot be edited is an [`Error`].

mod call;
mod editor;
mod expand;
mod kubernetes;
mod limits;
mod lineage;
mod syntax;
mod text;
mod tracer;
mod wrappers;

pub use call::{Assignment, Call, Field, Loop, Output, Trace, join};
pub use editor::Editor;
pub use kubernetes::{EnvValue, Process};
pub use text::quote;

/// Stands, within a value, for text that is known only at run time.
pub const UNKNOWN: char = '\u{E000}';
/// Stands for unknown text that could be anything, even several options. A lone [`UNKNOWN`] is a number or a name.
pub const ANYTHING: &str = "\u{E001}\u{E000}";

/// A value as a person should see it.
pub fn shown(value: &str) -> String {
    value.replace(ANYTHING, "…").replace(UNKNOWN, "…")
}

/// Why a command cannot be followed or edited.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The script is past a limit of size or nesting.
    #[error("the script {0}")]
    Limit(String),
    /// The script is not bash that the parser understands.
    #[error("the script cannot be parsed: {0}")]
    Syntax(String),
    /// The text to change is put together at run time.
    #[error("`{0}` is put together at run time, so it cannot be edited")]
    NotEditable(String),
}
