//! Reading and adding things of any kind, for a move between libraries.

use jiff::Timestamp;
use preflight_proto::v1::item::Item;

use super::{Database, database::blob};
use crate::{
    EntryKey, Kind, Result, entry,
    item::{self, BATCH, BATCH_BYTES},
    record::Row,
};

impl Database {
    pub(super) fn oldest(&self, kind: Kind, after: i64) -> Result<Vec<(i64, Item)>> {
        let source = match kind {
            Kind::Entry => "NULL FROM entries",
            Kind::Recipe => "NULL FROM recipes",
            Kind::Note => "NULL FROM notes",
            Kind::Record => "bulk FROM derivations CROSS JOIN bulks USING (hash)",
            Kind::Event => "NULL FROM events",
        };
        let sql = format!("SELECT position, whole, {source} WHERE position > ? ORDER BY position LIMIT {BATCH}");
        let mut statement = self.connection.prepare_cached(&sql)?;
        let (mut rows, mut items, mut bytes) = (statement.query([after])?, Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(row) = rows.next()?
        {
            let (whole, bulk) = (blob(row, 1)?, blob(row, 2)?);
            bytes += whole.len() + bulk.len();
            items.push((row.get(0)?, kind.decode(whole, bulk)?));
        }
        Ok(items)
    }

    pub(super) fn add_item(&self, item: Item) -> Result<Option<String>> {
        let name = item::name(&item).to_owned();
        let added = match item {
            Item::Entry(entry) => {
                let known = self.entry(&EntryKey::Fingerprint(entry::fingerprint(&entry).to_owned()))?;
                return known.is_none().then(|| self.insert_entry(entry)).transpose();
            }
            Item::Recipe(recipe) => self.swap_recipe(None, &recipe)?,
            Item::Note(note) => self.add_note(&note)?,
            Item::Record(mut record) => {
                self.insert_record(&Row::new(&mut record, self.retention, Timestamp::now()))?.is_none()
            }
            Item::Event(event) => self.append_event(&event)?,
        };
        Ok(added.then_some(name))
    }
}
