//! Moving things of every kind.

use preflight_proto::v1::{Entry, Event, LearnedRecipe, Note, RecipeSubject, item::Item};
use preflight_store::{Kind, Store, entry, item};

use crate::fixtures::{enter, offer, record};

async fn batches(store: &dyn Store, kind: Kind) -> Vec<Vec<Item>> {
    let (mut batches, mut after) = (Vec::new(), 0);
    loop {
        let rows = store.oldest(kind, after).await.unwrap();
        let Some((last, _)) = rows.last() else { return batches };
        after = *last;
        batches.push(rows.into_iter().map(|(_, item)| item).collect());
    }
}

pub async fn items_come_back_whole_and_in_order_and_are_added_once(store: &dyn Store) {
    let kinds: [fn(&str) -> Item; 5] = [
        |name| Item::Entry(entry::unverified(offer(&name.repeat(57), name))),
        |name| {
            let subject = Some(RecipeSubject { program: name.into(), ..RecipeSubject::default() });
            Item::Recipe(LearnedRecipe { name: name.into(), subject, ..LearnedRecipe::default() })
        },
        |id| Item::Note(Note { id: id.into(), ..Note::default() }),
        |id| Item::Record(record(id, "")),
        |id| Item::Event(Event { id: id.into(), derivation_id: "z".into(), ..Event::default() }),
    ];
    let items: Vec<_> = kinds.into_iter().flat_map(|make| ["z", "a", "m"].map(make)).collect();
    let names: Vec<_> = items.iter().map(|item| Some(item::name(item).to_owned())).collect();
    assert_eq!(store.add_items(items.clone()).await.unwrap(), names);
    assert_eq!(store.add_items(items.clone()).await.unwrap(), vec![None; 15]);
    for (kind, expected) in Kind::ALL.into_iter().zip(items.chunks(3)) {
        assert_eq!(batches(store, kind).await, [expected]);
    }
}

pub async fn an_added_entry_yields_a_taken_name_and_large_ones_come_few_at_a_time(store: &dyn Store) {
    enter(store, offer("a", "f0")).await;
    let large = |fingerprint| Item::Entry(Entry { source_manifest: "#".repeat(600_000), ..offer("a", fingerprint) });
    let added = store.add_items(["f1", "f2", "f3"].map(large).into()).await.unwrap();
    assert_eq!(added.into_iter().flatten().collect::<Vec<_>>(), ["a-f1", "a-f2", "a-f3"]);
    assert_eq!(batches(store, Kind::Entry).await.iter().map(Vec::len).collect::<Vec<_>>(), [3, 1]);
}
