//! The store that replicas share: one Redis primary. Each call is one run of a Lua script, and so is atomic.

mod address;
mod link;
mod writes;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use preflight_proto::v1::{Entry, Event, LearnedRecipe, Note, Record, Shape, item::Item};
use prost::Message;
use redis::{Cmd, ToRedisArgs};

pub use self::address::Address;
use self::{
    link::{Link, call},
    writes::Answer,
};
use crate::{
    Amended, EntryKey, EntryRule, Kind, Page, PageRequest, RecipeKey, RecordKey, Result, Retention, Revised, Slot,
    SlotChange, Store, entry,
    item::{self, BATCH, BATCH_BYTES},
    note,
    record::{self, Row, Standing},
    slot_end,
};

/// Lua passes a function only a few thousand arguments.
const RECORDS_A_CALL: usize = 64;

/// A revision or a position, a thing's bytes, and its bulk.
type Whole = (i64, Vec<u8>, Vec<u8>);
/// Positions, and bytes.
type Rows = Vec<(i64, Vec<u8>)>;

/// How Redis is used.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// How much history is kept.
    pub retention: Retention,
    /// How long a call waits, connecting included, before it gives [`crate::Error::Busy`].
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { retention: Retention::default(), timeout: Duration::from_secs(5) }
    }
}

/// A Redis database, of which the library uses the keys that start with `preflight:`.
#[derive(Clone)]
pub struct Redis {
    link: Arc<Link>,
    retention: Retention,
}

impl Redis {
    /// Checks the address. The first call connects, and so does the first after a connection has failed.
    pub fn open(address: &Address, Options { retention, timeout }: Options) -> Result<Self> {
        Ok(Self { link: Arc::new(Link::new(address.client()?, timeout)), retention })
    }

    async fn get<T: Message + Default>(&self, by: impl ToRedisArgs) -> Result<Option<(i64, T)>> {
        let found: Option<Whole> = self.link.send(call("get", by)).await?;
        found.map(|(revision, bytes, _)| Ok((revision, T::decode(bytes.as_slice())?))).transpose()
    }

    async fn page<T: Message + Default>(&self, rows: Cmd, size: u16) -> Result<Page<T>> {
        Ok(Page::of(decode(self.link.send(rows).await?)?, size))
    }

    async fn newest<T: Message + Default>(&self, kind: Kind, field: &str, page: PageRequest) -> Result<Page<T>> {
        let before = page.after.unwrap_or(i64::MAX);
        self.page(call("newest", (name(kind), field, before, u32::from(page.size) + 1)), page.size).await
    }

    async fn written(&self, write: Cmd) -> Result<bool> {
        Ok(self.link.send::<Answer>(write).await? == Answer::Written)
    }

    /// Returns the name that it took, or nothing if one has its fingerprint.
    async fn insert_entry(&self, mut entry: Entry) -> Result<Option<String>> {
        for name in entry::names(&entry) {
            entry = entry::named(name.clone(), entry);
            match self.link.send(writes::entry(0, &entry)).await? {
                Answer::Taken => {}
                answer => return Ok((answer == Answer::Written).then_some(name)),
            }
        }
        Ok(None)
    }

    async fn put_record(&self, read: Option<i64>, record: &mut Record) -> Result<bool> {
        let row = Row::new(record, self.retention, self.now().await?);
        let put = |with_bulk| self.link.send_abreast(writes::record(read, &row, with_bulk, self.retention));
        let answer = match put(false).await? {
            Answer::Incomplete => put(true).await?,
            answer => answer,
        };
        Ok(answer == Answer::Written)
    }
}

#[async_trait]
impl Store for Redis {
    async fn now(&self) -> Result<Timestamp> {
        self.link.now().await
    }

    async fn amend_entry(&self, fingerprint: String, rule: EntryRule) -> Result<Option<Amended>> {
        loop {
            let stored = self.get::<Entry>(("entry", "fingerprint", &fingerprint)).await?;
            let read = stored.as_ref().map(|(revision, entry)| (*revision, entry::name(entry).to_owned()));
            let written = match (rule(stored.map(|(_, entry)| entry)), read) {
                (None, read) => return Ok(read.map(|(_, name)| Amended { name, changed: false })),
                (Some(new), None) => self.insert_entry(new).await?,
                (Some(new), Some((read, name))) => self.written(writes::entry(read, &new)).await?.then_some(name),
            };
            if let Some(name) = written {
                return Ok(Some(Amended { name, changed: true }));
            }
        }
    }

    async fn entry(&self, key: EntryKey) -> Result<Option<Entry>> {
        let by = match key {
            EntryKey::Name(name) => ("entry", "name", name),
            EntryKey::Fingerprint(fingerprint) => ("entry", "fingerprint", fingerprint),
        };
        Ok(self.get(by).await?.map(|(_, entry)| entry))
    }

    async fn entries(&self, query: String, page: PageRequest) -> Result<Page<Entry>> {
        let words = entry::words(&query).collect::<Vec<_>>().join(" ");
        if words.is_empty() {
            return self.newest(Kind::Entry, "summary", page).await;
        }
        let (marks, wanted) = (writes::marks_of(&words), usize::from(page.size) + 1);
        let (mut rows, mut before) = (Rows::new(), page.after.unwrap_or(i64::MAX));
        while rows.len() < wanted && before > 0 {
            let (more, next): (Rows, i64) =
                self.link.send(call("search", (&words, &marks, before, wanted - rows.len()))).await?;
            rows.extend(more);
            before = next;
        }
        Ok(Page::of(decode(rows)?, page.size))
    }

    async fn delete_entry(&self, name: String) -> Result<bool> {
        self.link.send(call("delete_entry", name)).await
    }

    async fn shapes(&self) -> Result<Vec<Shape>> {
        let mut shapes: Vec<Vec<u8>> = self.link.send(call("shapes", None::<i64>)).await?;
        shapes.sort();
        shapes.iter().map(|shape| Ok(Shape::decode(shape.as_slice())?)).collect()
    }

    async fn insert_record(&self, mut record: Record) -> Result<Revised> {
        while !self.put_record(None, &mut record).await? {
            let keys = record.derivation.as_ref().map(|it| (it.id.clone(), it.request_id.clone()));
            let (id, request_id) = keys.unwrap_or_default();
            for key in [RecordKey::Id(id), RecordKey::RequestId(request_id)] {
                if let Some(rival) = self.record(key).await? {
                    return Ok(rival);
                }
            }
        }
        Ok(Revised { record, revision: 0 })
    }

    async fn insert_repeats(&self, repeats: Vec<(Record, Vec<u8>)>) -> Result<Vec<bool>> {
        let mut answers = Vec::new();
        for rows in Row::of_repeats(repeats, self.retention, self.now().await?).chunks(RECORDS_A_CALL) {
            answers.extend(self.link.send_abreast::<Vec<Answer>>(writes::repeats(rows, self.retention)).await?);
        }
        Ok(answers.into_iter().map(|answer| answer == Answer::Written).collect())
    }

    async fn record(&self, key: RecordKey) -> Result<Option<Revised>> {
        let by = match key {
            RecordKey::Id(id) => ("record", "id", id),
            RecordKey::RequestId(id) => ("record", "request", id),
        };
        self.link.send::<Option<Whole>>(call("get", by)).await?.map(revised).transpose()
    }

    async fn replace_record(&self, Revised { mut record, revision }: Revised) -> Result<bool> {
        self.put_record(Some(revision), &mut record).await
    }

    async fn records(&self, page: PageRequest) -> Result<Page<Record>> {
        self.newest(Kind::Record, "summary", page).await
    }

    async fn lapsed_records(&self, by: Timestamp, most: u16) -> Result<Vec<Revised>> {
        let lapsed = call("lapsed", (Standing::Running as i64, by.as_microsecond(), most));
        self.link.send::<Vec<Whole>>(lapsed).await?.into_iter().map(revised).collect()
    }

    async fn recipe(&self, key: RecipeKey) -> Result<Option<LearnedRecipe>> {
        let by = match key {
            RecipeKey::Name(name) => ("recipe", "name", name.into_bytes()),
            RecipeKey::Subject(subject) => ("recipe", "subject", subject.encode_to_vec()),
        };
        Ok(self.get(by).await?.map(|(_, recipe)| recipe))
    }

    async fn recipes(&self, page: PageRequest) -> Result<Page<LearnedRecipe>> {
        self.newest(Kind::Recipe, "whole", page).await
    }

    async fn swap_recipe(&self, read: Option<LearnedRecipe>, new: LearnedRecipe) -> Result<bool> {
        self.written(writes::recipe(read.as_ref(), &new)).await
    }

    async fn delete_recipe(&self, name: String) -> Result<bool> {
        self.link.send(call("delete_recipe", name)).await
    }

    async fn add_note(&self, note: Note) -> Result<()> {
        self.written(writes::note(&note)).await.map(drop)
    }

    async fn notes(&self, query: String, most: u16) -> Result<Vec<Note>> {
        let page = if query.trim().is_empty() {
            self.newest(Kind::Note, "whole", PageRequest { size: most, after: None }).await?
        } else {
            self.page(call("search_notes", (note::words(&query).collect::<Vec<_>>().join(" "), most)), most).await?
        };
        Ok(page.items)
    }

    async fn delete_note(&self, id: String) -> Result<bool> {
        self.link.send(call("delete_note", id)).await
    }

    async fn append_event(&self, event: Event) -> Result<()> {
        self.written(writes::event(&event)).await.map(drop)
    }

    async fn events(&self, derivation_id: String, page: PageRequest) -> Result<Page<Event>> {
        self.page(call("events", (derivation_id, page.after.unwrap_or(0), u32::from(page.size) + 1)), page.size).await
    }

    async fn slot(&self, key: String) -> Result<Option<Slot>> {
        Ok(self.link.send::<Option<_>>(call("slot", key)).await?.map(slot))
    }

    async fn slots(&self, prefix: String, after: String, most: u16) -> Result<Vec<Slot>> {
        let from = if after < prefix { format!("[{prefix}") } else { format!("({after}") };
        Ok(self.link.send::<Vec<_>>(call("slots", (prefix, from, most))).await?.into_iter().map(slot).collect())
    }

    async fn swap_slot(&self, key: String, read: i64, change: SlotChange) -> Result<Option<i64>> {
        let mut swap = call("swap_slot", (key, read));
        match change {
            SlotChange::Put { value, lifetime: Some(it) } => swap.arg(value).arg(slot_end(self.now().await?, it)),
            SlotChange::Put { value, lifetime: None } => swap.arg(value).arg(""),
            SlotChange::Delete => &mut swap,
        };
        self.link.send(swap).await
    }

    async fn oldest(&self, kind: Kind, after: i64) -> Result<Vec<(i64, Item)>> {
        let rows: Vec<Whole> = self.link.send(call("oldest", (name(kind), after, BATCH, BATCH_BYTES))).await?;
        rows.into_iter().map(|(position, bytes, bulk)| Ok((position, kind.decode(&bytes, &bulk)?))).collect()
    }

    async fn add_items(&self, mut items: Vec<Item>) -> Result<Vec<Option<String>>> {
        let now = self.now().await?;
        let first_name = |entry: &Entry| entry::names(entry).next().unwrap_or_default();
        let writes = items.iter_mut().map(|item| match item {
            Item::Entry(entry) => writes::entry(0, &entry::named(first_name(entry), entry.clone())),
            Item::Recipe(recipe) => writes::recipe(None, recipe),
            Item::Note(note) => writes::note(note),
            Item::Record(record) => writes::record(None, &Row::new(record, self.retention, now), true, self.retention),
            Item::Event(event) => writes::event(event),
        });
        let mut names = Vec::new();
        for (answer, item) in self.link.send_all(writes.collect()).await?.into_iter().zip(&items) {
            names.push(match (answer, item) {
                (Answer::Written, Item::Entry(entry)) => Some(first_name(entry)),
                (Answer::Written, item) => Some(item::name(item).to_owned()),
                (Answer::Taken, Item::Entry(entry)) => self.insert_entry(entry.clone()).await?,
                _ => None,
            });
        }
        Ok(names)
    }
}

/// As the script knows it.
fn name(kind: Kind) -> &'static str {
    match kind {
        Kind::Entry => "entry",
        Kind::Recipe => "recipe",
        Kind::Note => "note",
        Kind::Record => "record",
        Kind::Event => "event",
    }
}

fn decode<T: Message + Default>(rows: Rows) -> Result<Vec<(i64, T)>> {
    rows.into_iter().map(|(position, bytes)| Ok((position, T::decode(bytes.as_slice())?))).collect()
}

fn revised((revision, rest, bulk): Whole) -> Result<Revised> {
    Ok(Revised { record: record::join(&rest, &bulk)?, revision })
}

fn slot((key, value, revision): (String, Vec<u8>, i64)) -> Slot {
    Slot { key, value, revision }
}
