//! Opens the database, and brings its schema up to date.

use std::{fs::File, io::ErrorKind, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

use rusqlite::{Connection, TransactionBehavior, config::DbConfig};

use crate::{Error, Result};

const FILE: &str = "preflight.db";
const LOG: &str = "preflight.db-wal";
/// A longer write-ahead log is emptied by whoever opens the database next.
const LONG_LOG_BYTES: u64 = 1 << 20;
const LOCK_WAIT: Duration = Duration::from_secs(30);

/// Each step takes the schema from the version that is its index to the next. Add steps; never edit one.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE entries (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        fingerprint TEXT NOT NULL UNIQUE,
        shape BLOB NOT NULL,
        summary BLOB NOT NULL,
        whole BLOB NOT NULL
    ) STRICT;
    CREATE INDEX entries_by_shape ON entries (shape);
    CREATE TABLE search (position INTEGER PRIMARY KEY, text TEXT NOT NULL) STRICT;
    CREATE TABLE marks (id INTEGER PRIMARY KEY, bitmap BLOB NOT NULL) STRICT;
    CREATE TABLE unmirrored (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
    CREATE TABLE derivations (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        request_id TEXT UNIQUE,
        revision INTEGER NOT NULL,
        standing INTEGER NOT NULL,
        until INTEGER NOT NULL,
        hash BLOB NOT NULL,
        summary BLOB NOT NULL,
        whole BLOB NOT NULL
    ) STRICT;
    CREATE INDEX derivations_by_standing ON derivations (standing, until);
    CREATE INDEX derivations_by_hash ON derivations (hash);
    CREATE TABLE bulks (hash BLOB PRIMARY KEY, bulk BLOB NOT NULL) STRICT;
    CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE slots (key TEXT PRIMARY KEY, revision INTEGER NOT NULL, until INTEGER, value BLOB NOT NULL) STRICT;
    CREATE INDEX slots_by_end ON slots (until) WHERE until IS NOT NULL;
    CREATE TABLE recipes (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        subject BLOB NOT NULL UNIQUE,
        whole BLOB NOT NULL
    ) STRICT;
    CREATE TABLE notes (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        words TEXT NOT NULL,
        whole BLOB NOT NULL
    ) STRICT;
    CREATE VIRTUAL TABLE note_search USING fts5 (words, content = notes, content_rowid = position);
    CREATE TRIGGER note_added AFTER INSERT ON notes BEGIN
        INSERT INTO note_search (rowid, words) VALUES (new.position, new.words);
    END;
    CREATE TRIGGER note_deleted AFTER DELETE ON notes BEGIN
        INSERT INTO note_search (note_search, rowid, words) VALUES ('delete', old.position, old.words);
    END;
    CREATE TABLE events (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL,
        derivation_id TEXT NOT NULL,
        whole BLOB NOT NULL,
        UNIQUE (derivation_id, id)
    ) STRICT;
    CREATE INDEX events_by_derivation ON events (derivation_id, position);
"];

pub(super) fn open(folder: &Path) -> Result<Connection> {
    // Processes take turns, because SQLite does not wait for a rival that is switching a new file to WAL.
    let turn = File::open(folder).map_err(Error::at(folder))?;
    turn.lock().map_err(Error::at(folder))?;

    // SQLite gives its side files the mode of this one.
    let path = folder.join(FILE);
    match File::options().write(true).create_new(true).mode(0o600).open(&path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(Error::at(path)(error)),
        _ => {}
    }
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(LOCK_WAIT)?;
    // A command lives for milliseconds. A checkpoint as it ends would cost more than its work, and the next
    // command has to read whatever log is left, so the log is kept short instead.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.pragma_update(None, "wal_autocheckpoint", 4096)?;
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY")?;
    connection.set_prepared_statement_cache_capacity(64);
    migrate(&mut connection, MIGRATIONS)?;
    Ok(connection)
}

pub(super) fn has_long_log(folder: &Path) -> bool {
    folder.join(LOG).metadata().is_ok_and(|log| log.len() > LONG_LOG_BYTES)
}

/// SQLite starts its log afresh only at a write that follows a checkpoint, and forgets the checkpoint when the last
/// process leaves. Commands that each write once would therefore lengthen it for ever.
pub(super) fn empty_log(connection: &Connection) -> Result<()> {
    // A rival or a full disk must not hold up this command, and the next one tries again.
    connection.busy_timeout(Duration::ZERO)?;
    connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())).ok();
    Ok(connection.busy_timeout(LOCK_WAIT)?)
}

fn migrate(connection: &mut Connection, migrations: &[&str]) -> Result<()> {
    let found: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let known = migrations.len() as i64;
    let due = usize::try_from(found).ok().and_then(|found| migrations.get(found..));
    let due = due.ok_or(Error::Newer { found, known })?;
    if due.is_empty() {
        return Ok(());
    }
    connection.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    due.iter().try_for_each(|step| transaction.execute_batch(step))?;
    transaction.pragma_update(None, "user_version", known)?;
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_database_gets_the_steps_it_lacks_or_none_of_them() {
        let steps = ["CREATE TABLE t (a); INSERT INTO t VALUES (7)", "ALTER TABLE t ADD b DEFAULT 1", "NOT SQL"];
        let mut connection = Connection::open_in_memory().unwrap();
        migrate(&mut connection, &steps[..1]).unwrap();

        migrate(&mut connection, &steps).unwrap_err();
        assert!(connection.prepare("SELECT b FROM t").is_err());

        migrate(&mut connection, &steps[..2]).unwrap();
        assert_eq!(connection.query_row("SELECT a + b FROM t", [], |row| row.get(0)), Ok(8));
    }
}
