//! The store on one machine: a SQLite database, and a mirror of its entries as files.

mod agents;
mod database;
mod entries;
mod items;
mod records;
mod schema;
mod search;
mod slots;
mod turns;

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use preflight_proto::v1::{Entry, Event, LearnedRecipe, Note, Record, Shape, item::Item};

use self::{
    database::Database,
    turns::{
        Turns,
        Writing::{History, Knowledge},
    },
};
use crate::{
    Amended, EntryKey, EntryRule, Kind, Page, PageRequest, RecipeKey, RecordKey, Result, Retention, Revised, Slot,
    SlotChange, Store, mirror::create_private_folder, record::Row,
};

/// How a state folder is used.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// How much history is kept.
    pub retention: Retention,
    /// Others rely on its answers, so history too reaches the disk itself before a write returns. Otherwise it
    /// survives the end of the process, but a power cut may take the last of it.
    pub serving: bool,
}

/// A state folder, which any number of processes may share.
#[derive(Clone)]
pub struct Sqlite(Arc<Turns>);

impl Sqlite {
    /// [`Self::open_with`] the default options.
    pub fn open(folder: &Path) -> Result<Self> {
        Self::open_with(folder, Options::default())
    }

    /// Opens or creates the store in a folder, and finishes any writing of files that a killed process left undone.
    pub fn open_with(folder: &Path, options: Options) -> Result<Self> {
        create_private_folder(folder)?;
        Turns::open(folder, options).map(Self)
    }

    fn row(&self, record: &mut Record) -> Row {
        Row::new(record, self.0.options.retention, Timestamp::now())
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn now(&self) -> Result<Timestamp> {
        Ok(Timestamp::now())
    }

    async fn amend_entry(&self, fingerprint: String, rule: EntryRule) -> Result<Option<Amended>> {
        self.0.write(Knowledge, move |database| database.amend_entry(fingerprint, &rule)).await
    }

    async fn entry(&self, key: EntryKey) -> Result<Option<Entry>> {
        let (entry, unmirrored) = self.0.read(move |database| database.entry_and_missing_files(&key)).await?;
        if let Some(name) = unmirrored {
            self.0.write(Knowledge, move |database| database.note_unmirrored(&name)).await?;
        }
        Ok(entry)
    }

    async fn entries(&self, query: String, page: PageRequest) -> Result<Page<Entry>> {
        self.0.read(move |database| database.entries(&query, page)).await
    }

    async fn delete_entry(&self, name: String) -> Result<bool> {
        self.0.write(Knowledge, move |database| database.delete_entry(&name)).await
    }

    async fn shapes(&self) -> Result<Vec<Shape>> {
        self.0.read(Database::shapes).await
    }

    async fn insert_record(&self, mut record: Record) -> Result<Revised> {
        let row = self.row(&mut record);
        let rival = self.0.write(History, move |database| database.insert_record(&row)).await?;
        Ok(rival.unwrap_or(Revised { record, revision: 0 }))
    }

    async fn insert_repeats(&self, repeats: Vec<(Record, Vec<u8>)>) -> Result<Vec<bool>> {
        let rows = Row::of_repeats(repeats, self.0.options.retention, Timestamp::now());
        self.0.write(History, move |database| rows.iter().map(|row| database.insert_repeat(row)).collect()).await
    }

    async fn record(&self, key: RecordKey) -> Result<Option<Revised>> {
        self.0.read(move |database| database.record(&key)).await
    }

    async fn replace_record(&self, Revised { mut record, revision }: Revised) -> Result<bool> {
        let row = self.row(&mut record);
        self.0.write(History, move |database| database.replace_record(&row, revision)).await
    }

    async fn records(&self, page: PageRequest) -> Result<Page<Record>> {
        self.0.read(move |database| database.records(page)).await
    }

    async fn lapsed_records(&self, by: Timestamp, most: u16) -> Result<Vec<Revised>> {
        self.0.read(move |database| database.lapsed_records(by, most)).await
    }

    async fn recipe(&self, key: RecipeKey) -> Result<Option<LearnedRecipe>> {
        self.0.read(move |database| database.recipe(&key)).await
    }

    async fn recipes(&self, page: PageRequest) -> Result<Page<LearnedRecipe>> {
        self.0.read(move |database| database.recipes(page)).await
    }

    async fn swap_recipe(&self, read: Option<LearnedRecipe>, new: LearnedRecipe) -> Result<bool> {
        self.0.write(Knowledge, move |database| database.swap_recipe(read.as_ref(), &new)).await
    }

    async fn delete_recipe(&self, name: String) -> Result<bool> {
        self.0.write(Knowledge, move |database| database.delete_recipe(&name)).await
    }

    async fn add_note(&self, note: Note) -> Result<()> {
        self.0.write(Knowledge, move |database| database.add_note(&note).map(drop)).await
    }

    async fn notes(&self, query: String, most: u16) -> Result<Vec<Note>> {
        self.0.read(move |database| database.notes(&query, most)).await
    }

    async fn delete_note(&self, id: String) -> Result<bool> {
        self.0.write(Knowledge, move |database| database.delete_note(&id)).await
    }

    async fn append_event(&self, event: Event) -> Result<()> {
        self.0.write(History, move |database| database.append_event(&event).map(drop)).await
    }

    async fn events(&self, derivation_id: String, page: PageRequest) -> Result<Page<Event>> {
        self.0.read(move |database| database.events(&derivation_id, page)).await
    }

    async fn slot(&self, key: String) -> Result<Option<Slot>> {
        self.0.read(move |database| database.slot(&key)).await
    }

    async fn slots(&self, prefix: String, after: String, most: u16) -> Result<Vec<Slot>> {
        self.0.read(move |database| database.slots(&prefix, &after, most)).await
    }

    async fn swap_slot(&self, key: String, read: i64, change: SlotChange) -> Result<Option<i64>> {
        self.0.write(History, move |database| database.swap_slot(&key, read, change)).await
    }

    async fn oldest(&self, kind: Kind, after: i64) -> Result<Vec<(i64, Item)>> {
        self.0.read(move |database| database.oldest(kind, after)).await
    }

    async fn add_items(&self, items: Vec<Item>) -> Result<Vec<Option<String>>> {
        self.0.write(Knowledge, |database| items.into_iter().map(|item| database.add_item(item)).collect()).await
    }
}
