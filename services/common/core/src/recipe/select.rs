//! Finds the recipe for a program.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::de::DeserializeOwned;

use super::{CodeMatcher, Recipe, plain_key};
use crate::command::settings::Settings;

/// The files of `recipes/`, as JSON, which is much quicker to read at each start.
pub(super) const TEXTS: &[&str] = include!(concat!(env!("OUT_DIR"), "/recipes.rs"));

/// The recipes that ship, in the order in which they are tried.
pub(crate) fn shipped() -> &'static [Arc<Recipe>] {
    static SHIPPED: LazyLock<Vec<Arc<Recipe>>> =
        LazyLock::new(|| TEXTS.iter().map(|text| Arc::new(read_shipped(text))).collect());
    &SHIPPED
}

pub(super) fn read_shipped<T: DeserializeOwned>(json: &str) -> T {
    serde_json::from_str(json).expect("shipped recipes are tested")
}

/// A Python program, as a recipe sees it.
pub(crate) struct Subject<'a> {
    /// Its module or script as written, and its script as seen from the working directory.
    pub names: Vec<String>,
    pub arguments: Vec<&'a str>,
    pub image: &'a str,
    /// Its text, if the manifest has it.
    pub code: Option<&'a str>,
}

impl Recipe {
    pub(crate) fn fits(&self, subject: &Subject<'_>) -> bool {
        let matcher = &self.matcher;
        let named = || matcher.programs.iter().any(|program| subject.names.iter().any(|name| program.matches(name)));
        let argued = || {
            let settings = Settings::read(self.style, &subject.arguments);
            matcher.arguments.iter().all(|key| settings.last(&plain_key(key)).is_some())
        };
        let written =
            |wanted: &CodeMatcher| subject.code.is_some_and(|code| wanted.allows(code) && wanted.needs.matches(code));
        (matcher.images.is_empty() || matcher.images.iter().any(|image| image == repository(subject.image)))
            && (matcher.arguments.is_empty() || argued())
            && (matcher.programs.is_empty() || named())
            && matcher.code.as_ref().is_none_or(written)
    }
}

impl CodeMatcher {
    /// Whether the code does nothing that is ruled out.
    pub(crate) fn allows(&self, code: &str) -> bool {
        static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)(?:^|[;:])[ \t]*(?:from +([A-Za-z0-9_.]+) +import|import +([^;#\n]+))")
                .expect("the pattern is valid")
        });
        let allowed =
            |module: &str| self.imports.iter().any(|root| module.trim().split(['.', ' ']).next() == Some(root));
        let mut imports = IMPORT.captures_iter(code).filter_map(|found| found.get(1).or(found.get(2)));
        code.lines().count() <= self.max_lines
            && imports.all(|modules| modules.as_str().split(',').all(allowed))
            && !self.forbids.iter().any(|forbidden| forbidden.matches(code))
    }
}

/// An image's name without its tag or digest. A colon before the last slash is a registry's port.
pub fn repository(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(repository, _)| repository)
}
