//! How every store reads notes and queries.

use preflight_proto::v1::Note;
use rust_stemmers::{Algorithm, Stemmer};

/// The stems of the runs of letters and digits. So `--max_steps` is found by `Step`, and no query has syntax.
pub fn words(text: &str) -> impl Iterator<Item = String> {
    let stemmer = Stemmer::create(Algorithm::English);
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(move |word| stemmer.stem(&word.to_lowercase()).into_owned())
}

/// The text that a search looks in.
pub fn searchable(note: &Note) -> String {
    words(&note.topic).chain(words(&note.text)).collect::<Vec<_>>().join(" ")
}
