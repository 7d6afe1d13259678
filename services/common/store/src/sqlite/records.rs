//! Derivations, and dropping the earliest.

use jiff::Timestamp;
use preflight_proto::v1::Record;
use rusqlite::{OptionalExtension, Params, params};

use super::{Database, database::blob};
use crate::{
    Page, PageRequest, RecordKey, Result, Revised,
    record::{self, DROPPED_AT_ONCE, Row, Standing},
};

impl Database {
    /// Returns the record that has its id or its request id, if one has.
    pub(super) fn insert_record(&self, row: &Row) -> Result<Option<Revised>> {
        if let Some(rival) = self.whole_records("id = ? OR request_id = ?", params![row.id, row.request_id])?.pop() {
            return Ok(Some(rival));
        }
        let insert = "INSERT INTO derivations VALUES (?, ?, ?, 0, ?, ?, ?, ?, ?) ON CONFLICT (position) DO NOTHING";
        let Row { id, request_id, until, hash, summary, rest, .. } = row;
        let (mut position, standing) = (row.created, row.standing as i64);
        while self.execute(insert, params![position, id, request_id, standing, until, hash, summary, rest])? == 0 {
            let sql = "SELECT max(position) + 1 FROM derivations WHERE position < ? + 1000";
            position = self.connection.prepare_cached(sql)?.query_row([position], |row| row.get(0))?;
        }
        self.settle(row)?;
        Ok(None)
    }

    pub(super) fn insert_repeat(&self, row: &Row) -> Result<bool> {
        Ok(self.has_bulk(row)? && self.insert_record(row)?.is_none())
    }

    pub(super) fn replace_record(&self, row: &Row, revision: i64) -> Result<bool> {
        let sql = "SELECT standing, hash FROM derivations WHERE id = ? AND revision = ?";
        let before = self.connection.prepare_cached(sql)?.query_row(params![row.id, revision], |row| row.try_into());
        let Some((standing, hash)): Option<(i64, Vec<u8>)> = before.optional()? else { return Ok(false) };
        self.execute(
            "UPDATE derivations SET revision = revision + 1, standing = ?, until = ?, hash = ?, summary = ?, whole = ?
             WHERE id = ?",
            params![row.standing as i64, row.until, row.hash, row.summary, row.rest, row.id],
        )?;
        self.release(standing, &hash)?;
        self.settle(row)?;
        Ok(true)
    }

    fn has_bulk(&self, row: &Row) -> Result<bool> {
        Ok(self.connection.prepare_cached("SELECT 1 FROM bulks WHERE hash = ?")?.exists([&row.hash])?)
    }

    /// What follows the writing of a row: its bulk is kept, it is counted, and the earliest make room for it.
    fn settle(&self, row: &Row) -> Result<()> {
        if !self.has_bulk(row)? {
            self.execute("INSERT INTO bulks VALUES (?, ?)", [&row.hash, &row.bulk])?;
        }
        let standing = row.standing as i64;
        let excess = self.count(&counter(standing), 1)? - i64::from(self.retention.derivations);
        let Some(until) = row.drops_until.filter(|_| excess > 0) else { return Ok(()) };

        let sql = "SELECT id, hash FROM derivations WHERE standing = ? AND until <= ? ORDER BY until";
        let mut earliest = self.connection.prepare_cached(sql)?;
        let earliest = earliest.query_map([standing, until], |row| row.try_into())?;
        let earliest = earliest.take(excess.min(DROPPED_AT_ONCE.into()) as usize);
        for (id, hash) in earliest.collect::<rusqlite::Result<Vec<(String, Vec<u8>)>>>()? {
            self.execute("DELETE FROM derivations WHERE id = ?", [&id])?;
            self.execute("DELETE FROM events WHERE derivation_id = ?", [&id])?;
            self.release(standing, &hash)?;
        }
        Ok(())
    }

    /// What follows a row's being replaced or dropped.
    fn release(&self, standing: i64, hash: &[u8]) -> Result<()> {
        self.count(&counter(standing), -1)?;
        let sql = "DELETE FROM bulks WHERE hash = ?1 AND NOT EXISTS (SELECT 1 FROM derivations WHERE hash = ?1)";
        self.execute(sql, [hash]).map(drop)
    }

    pub(super) fn record(&self, key: &RecordKey) -> Result<Option<Revised>> {
        let (condition, key) = match key {
            RecordKey::Id(id) => ("id = ?", id),
            RecordKey::RequestId(id) => ("request_id = ?", id),
        };
        Ok(self.whole_records(condition, [key])?.pop())
    }

    pub(super) fn lapsed_records(&self, by: Timestamp, most: u16) -> Result<Vec<Revised>> {
        let parameters = params![Standing::Running as i64, by.as_microsecond(), most];
        self.whole_records("standing = ? AND until <= ? ORDER BY until LIMIT ?", parameters)
    }

    fn whole_records(&self, condition: &str, parameters: impl Params) -> Result<Vec<Revised>> {
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT revision, whole, bulk FROM derivations CROSS JOIN bulks USING (hash) WHERE {condition}"
        ))?;
        let rows = statement.query_and_then(parameters, |row| {
            Ok(Revised { revision: row.get(0)?, record: record::join(blob(row, 1)?, blob(row, 2)?)? })
        })?;
        rows.collect()
    }

    pub(super) fn records(&self, page: PageRequest) -> Result<Page<Record>> {
        let sql = "SELECT position, summary FROM derivations WHERE position < ? ORDER BY position DESC";
        self.page(sql, [page.after.unwrap_or(i64::MAX)], page.size)
    }
}

fn counter(standing: i64) -> String {
    format!("derivations of standing {standing}")
}
