//! The kinds of thing that move between libraries.

use preflight_proto::v1::item::Item;
use prost::Message;

use crate::{Result, record};

/// A batch of [`crate::Store::oldest`] ends with this many items, or with the one that takes it past that many bytes.
pub(crate) const BATCH: u16 = 500;
pub(crate) const BATCH_BYTES: usize = 1 << 20;

/// The kind of an item.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Preflights, with their runs.
    Entry,
    /// Learned recipes.
    Recipe,
    /// Agents' notes.
    Note,
    /// Derivations.
    Record,
    /// What agents did in a derivation.
    Event,
}

impl Kind {
    /// In the order in which they can be imported.
    pub const ALL: [Self; 5] = [Self::Entry, Self::Recipe, Self::Note, Self::Record, Self::Event];

    /// Only a record has its bulk stored apart.
    pub(crate) fn decode(self, whole: &[u8], bulk: &[u8]) -> Result<Item> {
        Ok(match self {
            Self::Entry => Item::Entry(Message::decode(whole)?),
            Self::Recipe => Item::Recipe(Message::decode(whole)?),
            Self::Note => Item::Note(Message::decode(whole)?),
            Self::Record => Item::Record(record::history(record::join(whole, bulk)?)),
            Self::Event => Item::Event(Message::decode(whole)?),
        })
    }
}

/// An item's name or id.
pub fn name(item: &Item) -> &str {
    match item {
        Item::Entry(entry) => crate::entry::name(entry),
        Item::Recipe(recipe) => &recipe.name,
        Item::Note(note) => &note.id,
        Item::Record(record) => record.derivation.as_ref().map_or("", |derivation| &derivation.id),
        Item::Event(event) => &event.id,
    }
}
