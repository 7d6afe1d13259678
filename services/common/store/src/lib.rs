//! Storage for the library.
//!
//! [`Store`] holds only what must be atomic or indexed. The rules of entries are in [`entry`], and those of leases in
//! the library service, so that every store shares them.

pub mod entry;
pub mod item;
mod marks;
mod mirror;
pub mod note;
pub mod provenance;
pub mod record;
pub mod redis;
pub mod sqlite;

use std::{io, path::PathBuf, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
pub use preflight_proto::v1::Slot;
use preflight_proto::v1::{
    Entry, Event, LearnedRecipe, Note, Record, Run, Shape, get_entry_request, get_recipe_request, item::Item,
    load_derivation_request,
};

pub use crate::{item::Kind, record::Retention, redis::Redis, sqlite::Sqlite};

/// An entry's name or fingerprint.
pub type EntryKey = get_entry_request::Key;
/// A learned recipe's name or subject.
pub type RecipeKey = get_recipe_request::Key;
/// A derivation's id or request id.
pub type RecordKey = load_derivation_request::Key;
/// From the stored entry, if any, to the one to write, if any. It may be applied more than once.
pub type EntryRule = Box<dyn Fn(Option<Entry>) -> Option<Entry> + Send + Sync>;

/// Where the library keeps its state. Each call is atomic, also among several processes.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// The store's own clock, on which all who share the store agree. Leases are timed by it.
    async fn now(&self) -> Result<Timestamp>;

    /// Applies a rule to the entry with a fingerprint, and gives a new entry the first free one of [`entry::names`].
    /// Returns nothing if the entry is not in the library.
    async fn amend_entry(&self, fingerprint: String, rule: EntryRule) -> Result<Option<Amended>>;
    /// Applies [`entry::with_run`]. Returns the entry's name, if it is in the library.
    async fn record_run(&self, offered: Entry, run: Run) -> Result<Option<String>> {
        let fingerprint = entry::fingerprint(&offered).to_owned();
        let rule = Box::new(move |stored| entry::with_run(stored, &offered, &run));
        Ok(self.amend_entry(fingerprint, rule).await?.map(|amended| amended.name))
    }
    /// One entry, whole.
    async fn entry(&self, key: EntryKey) -> Result<Option<Entry>>;
    /// Summaries of the entries whose [`entry::searchable`] text holds every word of the query, newest first.
    async fn entries(&self, query: String, page: PageRequest) -> Result<Page<Entry>>;
    /// Removes an entry, and says whether there was one.
    async fn delete_entry(&self, name: String) -> Result<bool>;
    /// The distinct shapes of one slice.
    async fn shapes(&self) -> Result<Vec<Shape>>;

    /// Stores a record, unless one has its id or its request id. Returns the one that is stored.
    async fn insert_record(&self, record: Record) -> Result<Revised>;
    /// Stores each record, which lacks its [bulk](preflight_proto::bulk), if that is stored under the key beside it and no
    /// record has its id or its request id. Says of each whether it did.
    async fn insert_repeats(&self, repeats: Vec<(Record, Vec<u8>)>) -> Result<Vec<bool>>;
    /// One record, whole.
    async fn record(&self, key: RecordKey) -> Result<Option<Revised>>;
    /// Replaces a record, if it is still at the revision that was read, and says whether it was.
    async fn replace_record(&self, replacement: Revised) -> Result<bool>;
    /// Summaries of the records, newest first.
    async fn records(&self, page: PageRequest) -> Result<Page<Record>>;
    /// The running records whose leases end by a time, whole, earliest first.
    async fn lapsed_records(&self, by: Timestamp, most: u16) -> Result<Vec<Revised>>;

    /// One learned recipe.
    async fn recipe(&self, key: RecipeKey) -> Result<Option<LearnedRecipe>>;
    /// The learned recipes, newest first.
    async fn recipes(&self, page: PageRequest) -> Result<Page<LearnedRecipe>>;
    /// Writes a recipe if its subject's is still the one that was read, and no other has its name. Says whether it did.
    async fn swap_recipe(&self, read: Option<LearnedRecipe>, new: LearnedRecipe) -> Result<bool>;
    /// Removes a learned recipe, and says whether there was one.
    async fn delete_recipe(&self, name: String) -> Result<bool>;
    /// Stores a note, unless one has its id.
    async fn add_note(&self, note: Note) -> Result<()>;
    /// The notes whose [`note::searchable`] text holds any of the query's [`note::words`], by rank: more and rarer words
    /// come first. A blank query gives the newest.
    async fn notes(&self, query: String, most: u16) -> Result<Vec<Note>>;
    /// Removes a note, and says whether there was one.
    async fn delete_note(&self, id: String) -> Result<bool>;
    /// Stores an event, unless one of its derivation has its id.
    async fn append_event(&self, event: Event) -> Result<()>;
    /// A derivation's events, in the order in which they were appended.
    async fn events(&self, derivation_id: String, page: PageRequest) -> Result<Page<Event>>;

    /// One slot, unless its lifetime is over.
    async fn slot(&self, key: String) -> Result<Option<Slot>>;
    /// The slots whose keys start with `prefix` and come after `after`, in byte order. Fewer than `most` are the last.
    async fn slots(&self, prefix: String, after: String, most: u16) -> Result<Vec<Slot>>;
    /// Changes a slot if it is still at the revision that was read, and returns its new one. An absent slot's is zero.
    async fn swap_slot(&self, key: String, read: i64, change: SlotChange) -> Result<Option<i64>>;

    /// A batch of whole items with their positions, oldest first, from after a position. An empty batch is the last.
    async fn oldest(&self, kind: Kind, after: i64) -> Result<Vec<(i64, Item)>>;
    /// Stores, in order and as they are, the items that it lacks. Returns the name or id of each that it stored.
    async fn add_items(&self, items: Vec<Item>) -> Result<Vec<Option<String>>>;
}

/// An entry after a rule was applied to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Amended {
    /// Its name.
    pub name: String,
    /// The rule changed it.
    pub changed: bool,
}

/// What to do to a slot.
#[derive(Debug, Clone)]
pub enum SlotChange {
    /// Write it.
    Put {
        /// Its new value.
        value: Vec<u8>,
        /// After this long it is gone.
        lifetime: Option<Duration>,
    },
    /// Remove it.
    Delete,
}

/// When a slot that is written now ends, in microseconds.
fn slot_end(now: Timestamp, lifetime: Duration) -> i64 {
    now.saturating_add(lifetime).unwrap_or(Timestamp::MAX).as_microsecond()
}

/// A record, and the revision at which it was read.
#[derive(Debug, Clone, PartialEq)]
pub struct Revised {
    /// The record.
    pub record: Record,
    /// Grows with each replacement.
    pub revision: i64,
}

/// Asks for one page.
#[derive(Debug, Clone, Copy)]
pub struct PageRequest {
    /// The most items to return.
    pub size: u16,
    /// The previous page's [`Page::next`].
    pub after: Option<i64>,
}

/// One page of a list. Items added meanwhile do not shift later pages.
#[derive(Debug, Clone)]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// Where the next page starts, if there is one.
    pub next: Option<i64>,
}

impl<T> Page<T> {
    /// From rows with their positions, of which one more than `size` was asked for.
    fn of(mut rows: Vec<(i64, T)>, size: u16) -> Self {
        let more = rows.len() > size.into();
        rows.truncate(size.into());
        let next = rows.last().map(|(position, _)| *position).filter(|_| more);
        Self { items: rows.into_iter().map(|(_, item)| item).collect(), next }
    }
}

/// The result of a store's call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a store could not do its work.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The data is from a later version, and has not been changed.
    #[error(
        "the library has format {found}, and this version of Preflight reads up to format {known}; \
         upgrade Preflight, or use another --state-dir or --redis-url"
    )]
    Newer {
        /// The data's version.
        found: i64,
        /// The newest that this program reads.
        known: i64,
    },
    /// Trying again later may work. A write may or may not have been made.
    #[error("the library is busy: {0}")]
    Busy(String),
    /// Redis is not set up as the library needs it, or is named wrongly.
    #[error("cannot use Redis: {0}")]
    Unfit(String),
    /// A file or folder cannot be used.
    #[error("cannot use {}: {source}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// The system's answer.
        source: io::Error,
    },
    /// What is stored cannot be decoded.
    #[error("the library holds a damaged record: {0}")]
    Damaged(#[from] prost::DecodeError),
    /// The database failed.
    #[error("the library's database failed: {0}")]
    Database(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::File { path: path.into(), source }
    }
}
