//! Entries, and keeping their files in step.
//!
//! The database is the truth. A change notes its entry in `unmirrored` within the same transaction, and the note is
//! removed only once the files are right, so whoever comes next finishes the work of a process that was killed.

use preflight_proto::v1::{Entry, Shape};
use prost::Message;
use rusqlite::params;

use super::Database;
use crate::{Amended, EntryKey, EntryRule, Page, PageRequest, Result, entry};

const LIST: &str = "SELECT position, summary FROM entries WHERE position < ? ORDER BY position DESC";
/// Hops from each shape to the next in the index, where DISTINCT would read every entry.
const SHAPES: &str = "
    WITH RECURSIVE hop (shape) AS (
        SELECT min(shape) FROM entries
        UNION ALL
        SELECT (SELECT min(shape) FROM entries WHERE shape > hop.shape) FROM hop WHERE shape IS NOT NULL
    )
    SELECT 0, shape FROM hop WHERE shape IS NOT NULL";

impl Database {
    pub(super) fn amend_entry(&self, fingerprint: String, rule: &EntryRule) -> Result<Option<Amended>> {
        let stored = self.entry(&EntryKey::Fingerprint(fingerprint))?;
        let before = stored.as_ref().map(|stored| (entry::name(stored).to_owned(), entry::searchable(stored)));
        let Some(entry) = rule(stored) else { return Ok(before.map(|(name, _)| Amended { name, changed: false })) };
        let Some((name, text)) = before else {
            return Ok(Some(Amended { name: self.insert_entry(entry)?, changed: true }));
        };
        self.execute(
            "UPDATE entries SET shape = ?, summary = ?, whole = ? WHERE name = ?",
            params![entry::slice(&entry), entry::summary(&entry).encode_to_vec(), entry.encode_to_vec(), name],
        )?;
        if entry::searchable(&entry) != text {
            let sql = "SELECT position FROM entries WHERE name = ?";
            self.index(self.connection.query_row(sql, [&name], |row| row.get(0))?, &entry::searchable(&entry))?;
        }
        self.note_unmirrored(&name)?;
        Ok(Some(Amended { name, changed: true }))
    }

    pub(super) fn insert_entry(&self, entry: Entry) -> Result<String> {
        let name = self.free_name(&entry)?;
        let entry = entry::named(name.clone(), entry);
        let (summary, whole) = (entry::summary(&entry).encode_to_vec(), entry.encode_to_vec());
        self.execute(
            "INSERT INTO entries (name, fingerprint, shape, summary, whole) VALUES (?, ?, ?, ?, ?)",
            params![name, entry::fingerprint(&entry), entry::slice(&entry), summary, whole],
        )?;
        self.index(self.connection.last_insert_rowid(), &entry::searchable(&entry))?;
        self.note_unmirrored(&name)?;
        Ok(name)
    }

    /// A file that the database does not know, such as a user's own, also keeps its name.
    fn free_name(&self, entry: &Entry) -> Result<String> {
        let mut taken = self.connection.prepare_cached("SELECT 1 FROM entries WHERE name = ?")?;
        let mut names = entry::names(entry);
        loop {
            let name = names.next().unwrap_or_default();
            if !taken.exists([&name])? && !self.mirror.has_either(&name) {
                return Ok(name);
            }
        }
    }

    pub(super) fn delete_entry(&self, name: &str) -> Result<bool> {
        self.execute("DELETE FROM search WHERE position = (SELECT position FROM entries WHERE name = ?)", [name])?;
        let found = self.execute("DELETE FROM entries WHERE name = ?", [name])? == 1;
        if found {
            self.note_unmirrored(name)?;
        }
        Ok(found)
    }

    pub(super) fn entry(&self, key: &EntryKey) -> Result<Option<Entry>> {
        let (sql, key) = match key {
            EntryKey::Name(name) => ("SELECT position, whole FROM entries WHERE name = ?", name),
            EntryKey::Fingerprint(hash) => ("SELECT position, whole FROM entries WHERE fingerprint = ?", hash),
        };
        Ok(self.rows(sql, [key], 1)?.pop().map(|(_, entry)| entry))
    }

    /// An entry, and its name if its files have gone.
    pub(super) fn entry_and_missing_files(&self, key: &EntryKey) -> Result<(Option<Entry>, Option<String>)> {
        let entry = self.entry(key)?;
        let name = entry.as_ref().map(entry::name).filter(|name| !self.mirror.has_both(name)).map(str::to_owned);
        Ok((entry, name))
    }

    pub(super) fn entries(&self, query: &str, page: PageRequest) -> Result<Page<Entry>> {
        match &entry::words(query).collect::<Vec<_>>()[..] {
            [] => self.page(LIST, [page.after.unwrap_or(i64::MAX)], page.size),
            words => self.search(words, page),
        }
    }

    pub(super) fn shapes(&self) -> Result<Vec<Shape>> {
        Ok(self.rows(SHAPES, [], usize::MAX)?.into_iter().map(|(_, shape)| shape).collect())
    }

    /// Finishes the mirror's pending work. If its whole folder has gone, that is every entry.
    pub(super) fn heal(&self) -> Result<()> {
        if !self.mirror.0.exists() && self.connection.prepare("SELECT 1 FROM entries")?.exists([])? {
            self.execute("INSERT OR IGNORE INTO unmirrored SELECT name FROM entries", [])?;
        }
        self.mirror_changes();
        Ok(())
    }

    pub(super) fn note_unmirrored(&self, name: &str) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO unmirrored VALUES (?)", [name]).map(drop)
    }

    /// The change is already committed, so a file that cannot be written is left for next time.
    pub(super) fn mirror_changes(&self) {
        if let Err(error) = self.try_mirror_changes() {
            tracing::warn!("the library's files are behind its database: {error}");
        }
    }

    fn try_mirror_changes(&self) -> Result<()> {
        let mut pending = self.connection.prepare_cached("SELECT name FROM unmirrored LIMIT 64")?;
        // In batches, because the write lock, by which writers of files take turns, also holds up other processes.
        while pending.exists([])? {
            self.exclusively(false, || {
                for name in pending.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<Vec<String>>>()? {
                    match self.entry(&EntryKey::Name(name.clone()))? {
                        Some(entry) => self.mirror.write(&entry)?,
                        None => self.mirror.remove(&name)?,
                    }
                    self.execute("DELETE FROM unmirrored WHERE name = ?", [name])?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use preflight_proto::v1::Preflight;

    use super::*;
    use crate::Sqlite;

    const PAGE: PageRequest = PageRequest { size: 20, after: None };
    const NEVER_MEET: &str = "words that never meet";

    /// Fills a library, and returns how many pages of the file each kind of lookup reads from a cold start.
    fn pages_read(entries: u32) -> Vec<(&'static str, u64)> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("library")).unwrap();
        let store = Sqlite::open(folder.path()).unwrap();
        let database = store.0.main.lock().unwrap();
        let fill = || {
            (0..entries).try_for_each(|number| {
                let (name, fingerprint) = (format!("job-{number}-x"), format!("{number:064x}"));
                let entry = Entry {
                    preflight: Some(Preflight { name, fingerprint, ..Default::default() }),
                    shape: Some(Shape { topology: format!("{}x16", number % 8), ..Default::default() }),
                    source: if number == 7 { "JobSet/rare" } else { "JobSet/maxtext" }.repeat(2),
                    source_manifest: "#".repeat(2000),
                    ..Default::default()
                };
                database.insert_entry(entry).map(drop)
            })
        };
        database.exclusively(false, fill).unwrap();

        let by_fingerprint = EntryKey::Fingerprint(format!("{:064x}", 7));
        let lookups: [(&str, &dyn Fn() -> usize, usize); 6] = [
            ("fingerprint", &|| database.entry(&by_fingerprint).unwrap().iter().len(), 1),
            ("rare word", &|| database.entries("rare", PAGE).unwrap().items.len(), 1),
            ("common words", &|| database.entries("maxtext 3x16", PAGE).unwrap().items.len(), 20),
            (NEVER_MEET, &|| database.entries("maxtext 3x16 5x16", PAGE).unwrap().items.len(), 0),
            ("list", &|| database.entries("", PAGE).unwrap().items.len(), 20),
            ("shapes", &|| database.shapes().unwrap().len(), 8),
        ];
        let measure = |(name, lookup, expected): (&'static str, &dyn Fn() -> usize, usize)| {
            database.connection.execute_batch("PRAGMA shrink_memory").unwrap();
            let before = reads();
            assert_eq!(lookup(), expected, "{name}");
            let pages = reads() - before;
            println!("{entries} entries, {name}: {pages} pages");
            (name, pages)
        };
        lookups.map(measure).to_vec()
    }

    /// SQLite reads a page with one system call, and Linux counts those for each thread.
    fn reads() -> u64 {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("syscr: ")).unwrap().parse().unwrap()
    }

    fn assert_lookups_scale(small: u32, large: u32) {
        for ((name, few), (_, many)) in pages_read(small).into_iter().zip(pages_read(large)) {
            // A search that finds nothing must ask every segment's bitmaps, and read each entry whose marks collide.
            let sweep = if name == NEVER_MEET { u64::from(large) / 400 } else { 0 };
            assert!(many <= 3 * few + sweep, "{name}: {few} pages, then {many}");
        }
    }

    #[test]
    fn lookups_do_not_read_the_whole_library() {
        assert_lookups_scale(1_000, 10_000);
    }

    #[test]
    #[ignore = "slow"]
    fn lookups_stay_small_at_a_hundred_thousand_entries() {
        assert_lookups_scale(1_000, 100_000);
    }
}
