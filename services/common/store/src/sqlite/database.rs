//! One connection, and what all its queries share.

use std::{cell::Cell, path::Path};

use prost::Message;
use rusqlite::{Connection, ErrorCode, Params, Transaction, TransactionBehavior, params};

use super::schema;
use crate::{Error, Page, Result, Retention, mirror::Mirror};

pub(super) struct Database {
    pub connection: Connection,
    pub mirror: Mirror,
    pub retention: Retention,
    /// Whether commits now wait for the disk.
    syncing: Cell<bool>,
}

impl Database {
    pub(super) fn open(folder: &Path, retention: Retention) -> Result<Self> {
        let (connection, mirror) = (schema::open(folder)?, Mirror(folder.join("library")));
        Ok(Self { connection, mirror, retention, syncing: false.into() })
    }

    /// One transaction. With `sync`, it has reached the disk itself when this returns.
    pub(super) fn exclusively<T>(&self, sync: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.syncing.get() != sync {
            self.connection.pragma_update(None, "synchronous", if sync { "FULL" } else { "NORMAL" })?;
            self.syncing.set(sync);
        }
        let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let result = work()?;
        transaction.commit()?;
        Ok(result)
    }

    /// A part of a transaction, which is undone if it fails.
    pub(super) fn atomically<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.execute("SAVEPOINT part", [])?;
        let result = work(self);
        if result.is_err() {
            self.execute("ROLLBACK TO part", [])?;
        }
        self.execute("RELEASE part", [])?;
        result
    }

    /// Returns how many rows changed.
    pub(super) fn execute(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(parameters)?)
    }

    /// Adds to a counter, and returns its new value.
    pub(super) fn count(&self, name: &str, amount: i64) -> Result<i64> {
        let sql = "INSERT INTO counters VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = value + ?2 RETURNING value";
        Ok(self.connection.prepare_cached(sql)?.query_row(params![name, amount], |row| row.get(0))?)
    }

    /// Reads rows of a number and an encoded message.
    pub(super) fn rows<T: Message + Default>(
        &self,
        sql: &str,
        parameters: impl Params,
        most: usize,
    ) -> Result<Vec<(i64, T)>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let rows = statement.query_and_then(parameters, |row| Ok((row.get(0)?, T::decode(blob(row, 1)?)?)))?;
        rows.take(most).collect()
    }

    /// The query must take its order from an index, so that it stops where the page does.
    pub(super) fn page<T: Message + Default>(&self, sql: &str, parameters: impl Params, size: u16) -> Result<Page<T>> {
        Ok(Page::of(self.rows(sql, parameters, usize::from(size) + 1)?, size))
    }
}

/// A column's bytes; none if it is null.
pub(super) fn blob<'a>(row: &'a rusqlite::Row, column: usize) -> Result<&'a [u8]> {
    let bytes = row.get_ref(column)?.as_bytes_or_null().map_err(|error| Error::Database(error.into()))?;
    Ok(bytes.unwrap_or_default())
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Busy(error.to_string()),
            _ => Self::Database(error.into()),
        }
    }
}
