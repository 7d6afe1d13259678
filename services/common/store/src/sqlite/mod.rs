//! The store on one machine: a SQLite database, and a mirror of its entries as files.

mod agents;
mod entries;
mod records;
mod schema;

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use async_trait::async_trait;
use preflight_proto::v1::{Entry, Event, LearnedRecipe, Note, Record, Run, Shape};
use prost::Message;
use rusqlite::{Connection, ErrorCode, Params};

use crate::{
    EntryKey, Error, Page, PageRequest, RecipeKey, RecordKey, Result, Revised, Store,
    mirror::{Mirror, create_private_folder},
};

/// A state folder, which any number of processes may share.
#[derive(Clone)]
pub struct Sqlite(Arc<Mutex<Database>>);

struct Database {
    connection: Connection,
    mirror: Mirror,
}

impl Sqlite {
    /// Opens or creates the store in a folder, and finishes any writing of files that a killed process left undone.
    pub fn open(folder: &Path) -> Result<Self> {
        create_private_folder(folder)?;
        let database = Database { connection: schema::open(folder)?, mirror: Mirror(folder.join("library")) };
        database.heal()?;
        Ok(Self(Arc::new(Mutex::new(database))))
    }

    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&Database) -> Result<T> + Send + 'static) -> Result<T> {
        let database = Arc::clone(&self.0);
        // A panic rolls its transaction back, so the connection is still sound.
        let task = tokio::task::spawn_blocking(move || work(&database.lock().unwrap_or_else(PoisonError::into_inner)));
        task.await.map_err(|error| Error::Database(error.into()))?
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn record_run(&self, offered: Entry, run: Run) -> Result<Option<String>> {
        self.with(|database| database.record_run(offered, run)).await
    }

    async fn entry(&self, key: EntryKey) -> Result<Option<Entry>> {
        self.with(move |database| database.mirrored_entry(&key)).await
    }

    async fn entries(&self, query: String, page: PageRequest) -> Result<Page<Entry>> {
        self.with(move |database| database.entries(&query, page)).await
    }

    async fn delete_entry(&self, name: String) -> Result<bool> {
        self.with(move |database| database.delete_entry(&name)).await
    }

    async fn shapes(&self) -> Result<Vec<Shape>> {
        self.with(Database::shapes).await
    }

    async fn insert_record(&self, record: Record) -> Result<Revised> {
        self.with(|database| database.insert_record(record)).await
    }

    async fn record(&self, key: RecordKey) -> Result<Option<Revised>> {
        self.with(move |database| database.record(&key)).await
    }

    async fn replace_record(&self, replacement: Revised) -> Result<bool> {
        self.with(move |database| database.replace_record(&replacement)).await
    }

    async fn records(&self, page: PageRequest) -> Result<Page<Record>> {
        self.with(move |database| database.records(page)).await
    }

    async fn recipe(&self, key: RecipeKey) -> Result<Option<LearnedRecipe>> {
        self.with(move |database| database.recipe(&key)).await
    }

    async fn recipes(&self, page: PageRequest) -> Result<Page<LearnedRecipe>> {
        self.with(move |database| database.recipes(page)).await
    }

    async fn swap_recipe(&self, read: Option<LearnedRecipe>, new: LearnedRecipe) -> Result<bool> {
        self.with(move |database| database.swap_recipe(read.as_ref(), &new)).await
    }

    async fn delete_recipe(&self, name: String) -> Result<bool> {
        self.with(move |database| database.delete_recipe(&name)).await
    }

    async fn add_note(&self, note: Note) -> Result<()> {
        self.with(move |database| database.add_note(&note)).await
    }

    async fn notes(&self, query: String, most: u16) -> Result<Vec<Note>> {
        self.with(move |database| database.notes(&query, most)).await
    }

    async fn delete_note(&self, id: String) -> Result<bool> {
        self.with(move |database| database.delete_note(&id)).await
    }

    async fn append_event(&self, event: Event) -> Result<()> {
        self.with(move |database| database.append_event(&event)).await
    }

    async fn events(&self, derivation_id: String, page: PageRequest) -> Result<Page<Event>> {
        self.with(move |database| database.events(&derivation_id, page)).await
    }
}

impl Database {
    /// Reads rows of a number and an encoded message.
    fn rows<T: Message + Default>(&self, sql: &str, parameters: impl Params, most: usize) -> Result<Vec<(i64, T)>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let rows = statement
            .query_and_then(parameters, |row| Ok((row.get(0)?, T::decode(row.get::<_, Vec<u8>>(1)?.as_slice())?)))?;
        rows.take(most).collect()
    }

    /// The query must take its order from an index, so that it stops where the page does.
    fn page<T: Message + Default>(&self, sql: &str, parameters: impl Params, size: u16) -> Result<Page<T>> {
        let size = usize::from(size);
        let mut rows = self.rows(sql, parameters, size + 1)?;
        let more = rows.len() > size;
        rows.truncate(size);
        let next = rows.last().map(|(position, _)| *position).filter(|_| more);
        Ok(Page { items: rows.into_iter().map(|(_, item)| item).collect(), next })
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Busy(error.to_string()),
            _ => Self::Database(error.into()),
        }
    }
}
