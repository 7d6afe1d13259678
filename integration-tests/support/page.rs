//! The code blocks of the manual.

use std::fs;

use super::repository;

/// The text of a file in the repository, such as `docs/cli.md`.
pub fn read(page: &str) -> String {
    fs::read_to_string(repository(page)).unwrap_or_else(|error| panic!("{page}: {error}"))
}

/// Each block's language and text.
pub fn blocks(markdown: &str) -> impl Iterator<Item = (&str, &str)> {
    markdown.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

/// The text of each shell block.
pub fn commands(markdown: &str) -> impl Iterator<Item = &str> {
    blocks(markdown).filter(|(language, _)| *language == "sh").map(|(_, text)| text)
}
