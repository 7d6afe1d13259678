//! Derivations.

use preflight_proto::v1::Record;
use prost::Message;
use rusqlite::params;

use super::Database;
use crate::{Page, PageRequest, RecordKey, Result, Revised, entry::record_summary};

fn keys(record: &Record) -> (&str, Option<&str>) {
    record.derivation.as_ref().map_or(("", None), |derivation| {
        (&derivation.id, Some(derivation.request_id.as_str()).filter(|request_id| !request_id.is_empty()))
    })
}

impl Database {
    pub(super) fn insert_record(&self, record: Record) -> Result<Revised> {
        let (id, request_id) = keys(&record);
        let mut insert = self.connection.prepare_cached(
            "INSERT INTO derivations (id, request_id, revision, summary, whole) VALUES (?, ?, 0, ?, ?)
             ON CONFLICT DO NOTHING",
        )?;
        let (summary, whole) = (record_summary(&record).encode_to_vec(), record.encode_to_vec());
        while insert.execute(params![id, request_id, summary, whole])? == 0 {
            let sql = "SELECT revision, whole FROM derivations WHERE id = ? OR request_id = ?";
            if let Some((revision, record)) = self.rows(sql, params![id, request_id], 1)?.pop() {
                return Ok(Revised { record, revision });
            }
        }
        Ok(Revised { record, revision: 0 })
    }

    pub(super) fn record(&self, key: &RecordKey) -> Result<Option<Revised>> {
        let (sql, key) = match key {
            RecordKey::Id(id) => ("SELECT revision, whole FROM derivations WHERE id = ?", id),
            RecordKey::RequestId(id) => ("SELECT revision, whole FROM derivations WHERE request_id = ?", id),
        };
        Ok(self.rows(sql, [key], 1)?.pop().map(|(revision, record)| Revised { record, revision }))
    }

    pub(super) fn replace_record(&self, Revised { record, revision }: &Revised) -> Result<bool> {
        let mut update = self.connection.prepare_cached(
            "UPDATE derivations SET revision = revision + 1, summary = ?, whole = ? WHERE id = ? AND revision = ?",
        )?;
        let (summary, whole) = (record_summary(record).encode_to_vec(), record.encode_to_vec());
        Ok(update.execute(params![summary, whole, keys(record).0, revision])? == 1)
    }

    pub(super) fn records(&self, page: PageRequest) -> Result<Page<Record>> {
        let sql = "SELECT position, summary FROM derivations WHERE position < ? ORDER BY position DESC";
        self.page(sql, [page.after.unwrap_or(i64::MAX)], page.size)
    }
}
