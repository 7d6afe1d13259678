//! The calls that write, and what they answer.

use preflight_proto::v1::{Entry, Event, LearnedRecipe, Note};
use prost::Message;
use redis::{Cmd, FromRedisValue, ParsingError, ToRedisArgs, Value};

use super::link::call;
use crate::{
    Retention, entry, marks, note,
    record::{DROPPED_AT_ONCE, Row},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    Written,
    /// What is stored is not what was read.
    Stale,
    /// Another has its name.
    Taken,
    /// A record's bulk is not there, and was not sent.
    Incomplete,
}

impl FromRedisValue for Answer {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        match String::from_redis_value(value)?.as_str() {
            "written" => Ok(Self::Written),
            "stale" => Ok(Self::Stale),
            "taken" => Ok(Self::Taken),
            "incomplete" => Ok(Self::Incomplete),
            _ => Err("not an answer to a write".into()),
        }
    }
}

/// As one argument.
pub(super) fn marks_of(text: &str) -> String {
    marks::of(text).iter().map(u32::to_string).collect::<Vec<_>>().join(" ")
}

/// `read` is the revision that it replaces, or zero.
pub(super) fn entry(read: i64, entry: &Entry) -> Cmd {
    let (name, fingerprint, text) = (entry::name(entry), entry::fingerprint(entry), entry::searchable(entry));
    let (summary, whole) = (entry::summary(entry).encode_to_vec(), entry.encode_to_vec());
    call("put_entry", (read, name, fingerprint, &text, marks_of(&text), entry::slice(entry), summary, whole))
}

/// `read` is the revision that it replaces, if any.
pub(super) fn record(read: Option<i64>, row: &Row, with_bulk: bool, retention: Retention) -> Cmd {
    call("put_record", record_arguments(read, row, with_bulk, retention))
}

/// New records with no bulk, in one run of the script and so with one wait for the disk.
pub(super) fn repeats(rows: &[Row], retention: Retention) -> Cmd {
    let records = Vec::from_iter(rows.iter().map(|row| record_arguments(None, row, false, retention)));
    call("put_records", (rows.len(), records))
}

fn record_arguments(read: Option<i64>, row: &Row, with_bulk: bool, retention: Retention) -> impl ToRedisArgs {
    let or_empty = |number: Option<i64>| number.map_or_default(|number| number.to_string());
    let identity = (or_empty(read), &row.id, row.request_id.as_deref().unwrap_or_default(), row.created);
    let bulk: &[u8] = if with_bulk { &row.bulk } else { &[] };
    let content = (row.standing as i64, row.until, &row.summary, &row.rest, &row.hash, bulk);
    (identity, content, retention.derivations, or_empty(row.drops_until), DROPPED_AT_ONCE)
}

pub(super) fn recipe(read: Option<&LearnedRecipe>, new: &LearnedRecipe) -> Cmd {
    let subject = new.subject.clone().unwrap_or_default().encode_to_vec();
    call("put_recipe", (read.map_or_default(Message::encode_to_vec), &new.name, subject, new.encode_to_vec()))
}

pub(super) fn note(note: &Note) -> Cmd {
    call("add_note", (&note.id, note::searchable(note), note.encode_to_vec()))
}

pub(super) fn event(event: &Event) -> Cmd {
    call("append_event", (&event.derivation_id, &event.id, event.encode_to_vec()))
}
