//! How every store reads notes and queries.

use preflight_proto::v1::Note;

/// The runs of letters and digits, in lower case. So `--max_steps` is found by `steps`, and no query has syntax.
pub fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// The text that a search looks in.
pub fn searchable(note: &Note) -> String {
    words(&note.topic).chain(words(&note.text)).collect::<Vec<_>>().join(" ")
}
