//! What the model is told at the start, and what it can look up.

use std::fmt::Write;

use preflight_agent::show::{self, UNASKED_BYTES};
use preflight_proto::v1::{Entry, Level, ListEntriesRequest, Note, SearchNotesRequest};
use preflight_store::entry;
use tonic::Status;

use super::Work;

const MATCHES: i32 = 5;
const MAX_QUERY_BYTES: usize = 500;

impl Work<'_> {
    pub(super) fn objective(&self) -> String {
        let how_far = match self.unknown.request.level() {
            Level::Hardware => "A candidate is verified by running one slice.",
            _ => {
                "Nothing may run this time, so inspect_image is not available, and a candidate is only checked and reviewed."
            }
        };
        format!("Make a preflight of this job that runs {} training step(s). {how_far}", self.steps)
    }

    pub(super) async fn task(&self) -> String {
        let (brief, left) = (&self.unknown.brief, self.budget.remaining());
        let mut task = format!(
            "{} You and the reviewer have {} model calls and {} slice runs.\n",
            self.objective(),
            left.model_calls,
            left.slice_runs
        );
        let mut section = |title: &str, body: String| write!(task, "\n# {title}\n{body}\n").unwrap_or_default();
        let call = format!("image: {}\nprogram: {}\narguments: {:?}", brief.image, brief.program, brief.arguments);
        section("The program", show::data("source", &call, UNASKED_BYTES));
        if let Some(code) = &brief.code {
            section(
                "Its text, which is in the manifest and not in the image",
                show::data("source", code, UNASKED_BYTES),
            );
        }
        section(
            "The manifest as code has reshaped it, not yet shrunk",
            show::data("draft", &brief.draft, UNASKED_BYTES),
        );
        if let Some(learned) = &self.unknown.learned {
            section("The recipe learned earlier for this program", show::data("library", &learned.text, UNASKED_BYTES));
        }
        if let Some(verdict) = self.ledger().last.as_ref().and_then(|last| last.verdict.as_ref()) {
            section("What came of that recipe on this job", show::verdict(verdict));
        }
        let keys = brief.arguments.iter().filter(|word| word.starts_with('-') || word.contains('='));
        let keys: Vec<_> = keys.filter_map(|word| word.split('=').next()).collect();
        let about = format!("{} {} {}", brief.program, brief.repository, keys.join(" "));
        section("The library and the notes", self.search(&brief.program, &about).await.unwrap_or_else(unreachable));
        task
    }

    /// Stored preflights that hold every word of one query, and the notes that best match another.
    pub(super) async fn search(&self, entries: &str, notes: &str) -> Result<String, Status> {
        let short = |query: &str| query[..query.floor_char_boundary(MAX_QUERY_BYTES)].to_owned();
        let mut library = self.generator.library.clone();
        let request = ListEntriesRequest { query: short(entries), page_size: MATCHES, page_token: String::new() };
        let entries = library.list_entries(request).await?.into_inner().entries;
        let request = SearchNotesRequest { query: short(notes), limit: MATCHES };
        let notes = library.search_notes(request).await?.into_inner().notes;
        let lines: String = entries.iter().map(entry_line).chain(notes.iter().map(note_line)).collect();
        Ok(if lines.is_empty() { "Nothing matches.".to_owned() } else { show::data("library", &lines, UNASKED_BYTES) })
    }
}

pub(super) fn unreachable(status: Status) -> String {
    format!("The library answered: {}", status.message())
}

fn entry_line(stored: &Entry) -> String {
    let shape = stored.shape.clone().unwrap_or_default();
    let (name, images, features) = (entry::name(stored), stored.images.join(" "), &stored.features);
    format!("preflight {name}: {} {}, {images}, {features:?}\n", shape.accelerator, shape.topology)
}

fn note_line(note: &Note) -> String {
    format!("note on {}: {}\n", note.topic, note.text)
}
