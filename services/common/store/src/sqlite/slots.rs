//! Slots. One whose lifetime is over counts as absent, and later writes clear it away.

use jiff::Timestamp;
use rusqlite::params;

use super::Database;
use crate::{Result, Slot, SlotChange, slot_end};

impl Database {
    pub(super) fn slot(&self, key: &str) -> Result<Option<Slot>> {
        Ok(self.slots_between(key.as_bytes(), &[key.as_bytes(), b"\0"].concat(), 1)?.pop())
    }

    pub(super) fn slots(&self, prefix: &str, after: &str, most: u16) -> Result<Vec<Slot>> {
        let from = prefix.to_owned().max(format!("{after}\0"));
        // No text has this byte.
        self.slots_between(from.as_bytes(), &[prefix.as_bytes(), b"\xff"].concat(), most)
    }

    fn slots_between(&self, from: &[u8], before: &[u8], most: u16) -> Result<Vec<Slot>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT key, value, revision FROM slots
             WHERE key >= CAST(? AS TEXT) AND key < CAST(? AS TEXT) AND (until IS NULL OR until > ?) ORDER BY key",
        )?;
        let slots = statement.query_and_then(params![from, before, Timestamp::now().as_microsecond()], |row| {
            Ok(Slot { key: row.get(0)?, value: row.get(1)?, revision: row.get(2)? })
        })?;
        slots.take(most.into()).collect()
    }

    pub(super) fn swap_slot(&self, key: &str, read: i64, change: SlotChange) -> Result<Option<i64>> {
        let now = Timestamp::now();
        let sweep = "DELETE FROM slots WHERE key IN (SELECT key FROM slots WHERE until <= ? LIMIT 16)";
        self.execute(sweep, [now.as_microsecond()])?;
        if self.slot(key)?.map_or(0, |slot| slot.revision) != read {
            return Ok(None);
        }
        let SlotChange::Put { value, lifetime } = change else {
            self.execute("DELETE FROM slots WHERE key = ?", [key])?;
            return Ok(Some(0));
        };
        let (revision, until) = (self.count("revision", 1)?, lifetime.map(|lifetime| slot_end(now, lifetime)));
        self.execute("INSERT OR REPLACE INTO slots VALUES (?, ?, ?, ?)", params![key, revision, until, value])?;
        Ok(Some(revision))
    }
}
