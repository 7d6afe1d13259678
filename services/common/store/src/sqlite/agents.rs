//! What the agents leave behind: learned recipes, notes and events.

use preflight_proto::v1::{Event, LearnedRecipe, Note};
use prost::Message;
use rusqlite::params;

use super::Database;
use crate::{Page, PageRequest, RecipeKey, Result, note};

impl Database {
    pub(super) fn recipe(&self, key: &RecipeKey) -> Result<Option<LearnedRecipe>> {
        let mut rows = match key {
            RecipeKey::Name(name) => self.rows("SELECT position, whole FROM recipes WHERE name = ?", [name], 1),
            RecipeKey::Subject(subject) => {
                self.rows("SELECT position, whole FROM recipes WHERE subject = ?", [subject.encode_to_vec()], 1)
            }
        }?;
        Ok(rows.pop().map(|(_, recipe)| recipe))
    }

    pub(super) fn recipes(&self, page: PageRequest) -> Result<Page<LearnedRecipe>> {
        let sql = "SELECT position, whole FROM recipes WHERE position < ? ORDER BY position DESC";
        self.page(sql, [page.after.unwrap_or(i64::MAX)], page.size)
    }

    pub(super) fn swap_recipe(&self, read: Option<&LearnedRecipe>, new: &LearnedRecipe) -> Result<bool> {
        let (subject, whole) = (new.subject.clone().unwrap_or_default().encode_to_vec(), new.encode_to_vec());
        let changed = match read {
            Some(read) => self.execute(
                "UPDATE OR IGNORE recipes SET name = ?, whole = ? WHERE subject = ? AND whole = ?",
                params![new.name, whole, subject, read.encode_to_vec()],
            ),
            None => self.execute(
                "INSERT OR IGNORE INTO recipes (name, whole, subject) VALUES (?, ?, ?)",
                params![new.name, whole, subject],
            ),
        };
        Ok(changed? == 1)
    }

    pub(super) fn delete_recipe(&self, name: &str) -> Result<bool> {
        Ok(self.execute("DELETE FROM recipes WHERE name = ?", [name])? == 1)
    }

    pub(super) fn add_note(&self, note: &Note) -> Result<bool> {
        let sql = "INSERT INTO notes (id, words, whole) VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
        Ok(self.execute(sql, params![note.id, note::searchable(note), note.encode_to_vec()])? == 1)
    }

    pub(super) fn notes(&self, query: &str, most: u16) -> Result<Vec<Note>> {
        let words: Vec<_> = note::words(query).map(|word| format!("\"{word}\"")).collect();
        let rows = if query.trim().is_empty() {
            self.rows("SELECT position, whole FROM notes ORDER BY position DESC", [], most.into())?
        } else if words.is_empty() {
            Vec::new()
        } else {
            let sql = "SELECT position, whole FROM note_search CROSS JOIN notes ON position = note_search.rowid
                       WHERE note_search MATCH ? ORDER BY rank, position DESC LIMIT ?";
            self.rows(sql, params![words.join(" OR "), most], most.into())?
        };
        Ok(rows.into_iter().map(|(_, note)| note).collect())
    }

    pub(super) fn delete_note(&self, id: &str) -> Result<bool> {
        Ok(self.execute("DELETE FROM notes WHERE id = ?", [id])? == 1)
    }

    pub(super) fn append_event(&self, event: &Event) -> Result<bool> {
        let sql = "INSERT INTO events (id, derivation_id, whole) VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
        Ok(self.execute(sql, params![event.id, event.derivation_id, event.encode_to_vec()])? == 1)
    }

    pub(super) fn events(&self, derivation_id: &str, page: PageRequest) -> Result<Page<Event>> {
        let sql = "SELECT position, whole FROM events WHERE derivation_id = ? AND position > ? ORDER BY position";
        self.page(sql, params![derivation_id, page.after.unwrap_or(0)], page.size)
    }
}
