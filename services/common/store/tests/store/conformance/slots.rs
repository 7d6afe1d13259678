//! Slots.

use std::time::Duration;

use futures::future::join_all;
use preflight_store::{Slot, SlotChange, Store};

async fn put(store: &dyn Store, key: &str, read: i64, lifetime: Option<Duration>) -> Option<i64> {
    store
        .swap_slot(key.into(), read, SlotChange::Put { value: [b"\0\xff", key.as_bytes()].concat(), lifetime })
        .await
        .unwrap()
}

async fn keys(store: &dyn Store, prefix: &str, after: &str, most: u16) -> Vec<String> {
    store.slots(prefix.into(), after.into(), most).await.unwrap().into_iter().map(|slot| slot.key).collect()
}

pub async fn a_slot_changes_only_from_the_revision_that_was_read(store: &dyn Store) {
    let won: Vec<_> = join_all([0; 5].map(|read| put(store, "k", read, None))).await.into_iter().flatten().collect();
    let [first] = won[..] else { panic!("{won:?}") };
    let expected = Slot { key: "k".into(), value: b"\0\xffk".into(), revision: first };
    assert_eq!(store.slot("k".into()).await.unwrap(), Some(expected));

    assert_eq!(store.swap_slot("k".into(), first + 1, SlotChange::Delete).await.unwrap(), None);
    assert_eq!(store.swap_slot("k".into(), first, SlotChange::Delete).await.unwrap(), Some(0));
    assert_eq!((store.slot("k".into()).await.unwrap(), put(store, "k", first, None).await), (None, None));

    let empty = SlotChange::Put { value: Vec::new(), lifetime: None };
    assert!(store.swap_slot("k".into(), 0, empty).await.unwrap().unwrap() > first);
    assert!(store.slot("k".into()).await.unwrap().unwrap().value.is_empty());
}

pub async fn slots_are_listed_by_a_prefix_that_is_only_text(store: &dyn Store) {
    for key in ["a/é", "a/", "b", "a/1", "a", "a%", "a/10", "a0"] {
        put(store, key, 0, None).await.unwrap();
    }
    assert_eq!(keys(store, "a/", "", 9).await, ["a/", "a/1", "a/10", "a/é"]);
    assert_eq!(keys(store, "a/", "a/", 2).await, ["a/1", "a/10"]);
    assert_eq!(keys(store, "a%", "", 9).await, ["a%"]);
    assert_eq!(keys(store, "", "a/é", 9).await, ["a0", "b"]);
    assert!(keys(store, "*", "", 9).await.is_empty() && keys(store, "a", "z", 9).await.is_empty());
}

pub async fn a_slot_ends_with_its_lifetime(store: &dyn Store) {
    let renewed = put(store, "b", 0, Some(Duration::from_hours(1))).await.unwrap();
    put(store, "b", renewed, Some(Duration::MAX)).await.unwrap();
    let brief = put(store, "a", 0, Some(Duration::from_millis(20))).await.unwrap();
    while store.slot("a".into()).await.unwrap().is_some() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(keys(store, "", "", 1).await, ["b"]);
    assert_eq!(put(store, "a", brief, None).await, None);
    assert!(put(store, "a", 0, None).await.unwrap() > brief);
}
