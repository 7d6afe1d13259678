//! A program that no recipe knows, as its manifest shows it.

use std::collections::BTreeMap;

/// All that a recipe for the program can be written from.
#[derive(Debug, Clone, Default)]
pub(crate) struct Sighting {
    /// The name by which a recipe would match it.
    pub program: String,
    /// It is a Python program that is called in plain sight, so that a recipe could apply.
    pub launchable: bool,
    pub image: String,
    pub arguments: Vec<String>,
    /// Its text, if the manifest has it.
    pub code: Option<String>,
    /// The variables that it starts with.
    pub variables: BTreeMap<String, String>,
    /// Every other command of its container, and the words of its own before the program.
    pub surroundings: Vec<Vec<String>>,
}
