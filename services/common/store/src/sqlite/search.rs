//! Finding entries by parts of words, through [`marks`].
//!
//! Marking one entry would rewrite hundreds of pages. So entries are marked a batch at a time, and a search simply
//! reads the newest, whose batch is not yet full.

use std::{collections::BTreeMap, ops::Range};

use preflight_proto::v1::Entry;
use rusqlite::{OptionalExtension, params};

use super::{Database, database::blob};
use crate::{Page, PageRequest, Result, marks};

/// Both are part of the format. A row of `marks` holds one mark's bits for one segment of positions.
const BATCH: i64 = 1024;
const SEGMENT: i64 = 8 * BATCH;

fn row_id(position: i64, mark: u32) -> i64 {
    (position / SEGMENT) << marks::BITS | i64::from(mark)
}

/// The byte and the bit of a position in its segment's bitmap.
fn place(position: i64) -> (usize, u8) {
    ((position % SEGMENT / 8) as usize, 1 << (position % 8))
}

impl Database {
    /// Makes an entry's text, new or changed, the one that it is found by.
    pub(super) fn index(&self, position: i64, text: &str) -> Result<()> {
        self.execute("REPLACE INTO search VALUES (?, ?)", params![position, text])?;
        if (position + 1) % BATCH == 0 {
            self.mark(position + 1 - BATCH..position + 1)
        } else if position < self.marked_below()? {
            self.mark(position..position + 1)
        } else {
            Ok(())
        }
    }

    /// Positions are given out one by one and never twice, so the last one says which batches are full.
    fn marked_below(&self) -> Result<i64> {
        let mut last = self.connection.prepare_cached("SELECT seq FROM sqlite_sequence WHERE name = 'entries'")?;
        let last: i64 = last.query_row([], |row| row.get(0)).optional()?.unwrap_or_default();
        Ok((last + 1) / BATCH * BATCH)
    }

    /// The positions are in one segment. Marks that an entry no longer has may stay, since its text decides.
    fn mark(&self, positions: Range<i64>) -> Result<()> {
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        self.read_texts(positions, |position, text| {
            marks::of(text)
                .into_iter()
                .for_each(|mark| holders.entry(row_id(position, mark)).or_default().push(position));
            true
        })?;
        for (id, positions) in holders {
            let mut bitmap = self.bitmap(id)?;
            for (byte, bit) in positions.into_iter().map(place) {
                bitmap.resize(bitmap.len().max(byte + 1), 0);
                bitmap[byte] |= bit;
            }
            self.execute("REPLACE INTO marks VALUES (?, ?)", params![id, bitmap])?;
        }
        Ok(())
    }

    pub(super) fn search(&self, words: &[String], page: PageRequest) -> Result<Page<Entry>> {
        let _snapshot = self.connection.unchecked_transaction()?;
        let (marks, before) = (marks::of(&words.join(" ")), page.after.unwrap_or(i64::MAX));
        let marked_below = if marks.is_empty() { 0 } else { self.marked_below()?.min(before) };
        let mut found = Vec::new();
        let mut wants_more = |position, text: &str| {
            found.extend(words.iter().all(|word| text.contains(word)).then_some(position));
            found.len() <= page.size.into()
        };

        let (mut going, mut order) = (self.read_texts(marked_below..before, &mut wants_more)?, Vec::from_iter(marks));
        let mut end = marked_below;
        while going && end > 0 {
            let start = (end - 1) / SEGMENT * SEGMENT;
            let bitmap = self.intersect(start, &mut order)?;
            let bytes = (start..).step_by(8).zip(bitmap).filter(|(_, byte)| *byte != 0);
            let candidates =
                bytes.flat_map(|(first, byte)| (first..first + 8).filter(move |it| byte & place(*it).1 != 0));
            for position in Vec::from_iter(candidates.filter(|position| *position < end)).into_iter().rev() {
                going = going && self.read_texts(position..position + 1, &mut wants_more)?;
            }
            end = start;
        }

        let summary = |position| self.rows("SELECT position, summary FROM entries WHERE position = ?", [position], 1);
        Ok(Page::of(found.into_iter().map(summary).collect::<Result<Vec<_>>>()?.concat(), page.size))
    }

    /// The bitmap of a segment's entries that have every mark. The mark that rules out the last is tried first next time.
    fn intersect(&self, start: i64, marks: &mut [u32]) -> Result<Vec<u8>> {
        let mut left = vec![u8::MAX; (SEGMENT / 8) as usize];
        for index in 0..marks.len() {
            let bitmap = self.bitmap(row_id(start, marks[index]))?;
            left.truncate(bitmap.len());
            left.iter_mut().zip(bitmap).for_each(|(left, byte)| *left &= byte);
            if left.iter().all(|byte| *byte == 0) {
                marks[..=index].rotate_right(1);
                break;
            }
        }
        Ok(left)
    }

    fn bitmap(&self, id: i64) -> Result<Vec<u8>> {
        let mut statement = self.connection.prepare_cached("SELECT bitmap FROM marks WHERE id = ?")?;
        Ok(statement.query_row([id], |row| row.get(0)).optional()?.unwrap_or_default())
    }

    /// Hands over texts, newest first, for as long as more are wanted, and says whether they still are.
    fn read_texts(&self, positions: Range<i64>, mut wants_more: impl FnMut(i64, &str) -> bool) -> Result<bool> {
        let sql = "SELECT position, text FROM search WHERE position >= ? AND position < ? ORDER BY position DESC";
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query([positions.start, positions.end])?;
        while let Some(row) = rows.next()? {
            if !wants_more(row.get(0)?, str::from_utf8(blob(row, 1)?).unwrap_or_default()) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
