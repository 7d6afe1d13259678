//! Entries and their runs.

use std::collections::BTreeSet;

use futures::future::join_all;
use preflight_proto::v1::{Entry, Level, Outcome, Run, Shape, item::Item};
use preflight_store::{EntryKey, PageRequest, Store, entry};

use crate::fixtures::{enter, named, offer, run, search};

pub async fn only_a_hardware_pass_enters(store: &dyn Store) {
    let mut admitted = run(1, Outcome::Pass);
    admitted.verdict.as_mut().unwrap().set_level(Level::Admitted);
    for run in [run(1, Outcome::Fail), run(1, Outcome::Inconclusive), run(1, Outcome::Unspecified), admitted] {
        assert_eq!(store.record_run(offer("a", "f1"), run).await.unwrap(), None);
    }
    assert!(search(store, "").await.is_empty());

    let pass = run(1, Outcome::Pass);
    enter(store, offer("a", "f1")).await;
    let expected =
        Entry { level: Level::Hardware.into(), create_time: pass.end_time, runs: vec![pass], ..offer("a", "f1") };
    assert_eq!(store.entry(EntryKey::Fingerprint("f1".into())).await.unwrap(), Some(expected));
}

pub async fn a_second_preflight_never_overwrites_a_first(store: &dyn Store) {
    let fingerprints: Vec<_> = (0..6).map(|number| format!("00000000{number}")).collect();
    let names = join_all(fingerprints.iter().map(|fingerprint| enter(store, offer("same", fingerprint)))).await;
    assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), 6);
    for (name, fingerprint) in names.iter().zip(&fingerprints) {
        assert_eq!(entry::fingerprint(&named(store, name).await.unwrap()), fingerprint);
    }
    assert_eq!(enter(store, offer("renamed", &fingerprints[0])).await, names[0]);
}

pub async fn names_are_slugs(store: &dyn Store) {
    assert_eq!(enter(store, offer("../My Job_1/", "f1")).await, "my-job-1");
    assert_eq!(enter(store, offer("…", "f2")).await, "preflight");
    assert!(enter(store, offer(&"x".repeat(500), "f3")).await.len() <= 63);
}

pub async fn runs_are_kept_once_by_time_and_bounded(store: &dyn Store) {
    for (second, outcome) in [(1, Outcome::Pass), (3, Outcome::Fail), (2, Outcome::Pass), (3, Outcome::Pass)] {
        assert_eq!(store.record_run(offer("a", "f1"), run(second, outcome)).await.unwrap().unwrap(), "a");
    }
    let runs = named(store, "a").await.unwrap().runs;
    assert_eq!(runs[..2], [run(3, Outcome::Fail), run(2, Outcome::Pass)]);
    assert_eq!((runs.len(), runs[2].evidence.len()), (3, 0));

    for second in 10..40 {
        store.record_run(offer("a", "f1"), run(second, Outcome::Pass)).await.unwrap();
    }
    let runs = named(store, "a").await.unwrap().runs;
    assert_eq!((runs.len(), runs[0].id.as_str()), (entry::RUNS_KEPT, "39"));
}

pub async fn search_needs_every_word_and_takes_it_as_text(store: &dyn Store) {
    let features = [("model".to_owned(), "Llama3-8B".to_owned())].into();
    enter(store, Entry { features, images: vec!["example.com/maxtext:v1".into()], ..offer("first", "f1") }).await;
    enter(store, offer("second", "f2")).await;

    assert_eq!(search(store, "4x4").await, ["second", "first"]);
    for query in ["LLAMA", "text v6e", "8b", "8b jobset/train", "com/maxtext:v1", "first\0"] {
        assert_eq!(search(store, query).await, ["first"], "{query}");
    }
    for query in ["llama second", "first OR second", "\"first", "%", "f_rst", "fir*", "' OR 1 --", "9b"] {
        assert!(search(store, query).await.is_empty(), "{query}");
    }
}

pub async fn pages_hold_still_while_entries_are_added(store: &dyn Store) {
    for name in ["a", "b", "c", "d"] {
        enter(store, offer(name, name)).await;
    }
    let first = store.entries("train".into(), PageRequest { size: 2, after: None }).await.unwrap();
    enter(store, offer("e", "e")).await;
    let second = store.entries("train".into(), PageRequest { size: 2, after: first.next }).await.unwrap();
    assert_eq!(first.items.iter().chain(&second.items).map(entry::name).collect::<String>(), "dcba");
    assert_eq!((second.next, second.items[0].source_manifest.as_str()), (None, ""));
}

pub async fn a_removed_entry_leaves_no_trace(store: &dyn Store) {
    enter(store, offer("gone", "f1")).await;
    assert!(store.delete_entry("gone".into()).await.unwrap());
    assert!(!store.delete_entry("gone".into()).await.unwrap());
    assert_eq!(store.entry(EntryKey::Fingerprint("f1".into())).await.unwrap(), None);
    assert!(search(store, "gone").await.is_empty() && store.shapes().await.unwrap().is_empty());
    assert_eq!(enter(store, offer("gone", "f2")).await, "gone");
}

pub async fn shapes_are_listed_once(store: &dyn Store) {
    let shape = |topology: &str, slices| Shape { topology: topology.into(), slices, ..Default::default() };
    for (name, shape) in [("a", shape("4x4", 1)), ("b", shape("4x4", 3)), ("c", shape("8x8", 2))] {
        enter(store, Entry { shape: Some(shape), ..offer(name, name) }).await;
    }
    let mut shapes = store.shapes().await.unwrap();
    shapes.sort_by_key(|shape| shape.topology.clone());
    assert_eq!(shapes, [shape("4x4", 1), shape("8x8", 1)]);
}

pub async fn rival_runs_are_all_kept(store: &dyn Store) {
    for name in join_all((1..=8).map(|second| store.record_run(offer("a", "f1"), run(second, Outcome::Pass)))).await {
        assert_eq!(name.unwrap().unwrap(), "a");
    }
    assert_eq!(named(store, "a").await.unwrap().runs.len(), 8);
}

pub async fn a_search_reaches_past_any_number_of_near_misses(store: &dyn Store) {
    let item = |number| {
        // The near misses have every three letters of the word.
        let source = if number % 1100 == 0 { "abcde" } else { "abcd bcde" }.to_owned();
        Item::Entry(entry::unverified(Entry { source, ..offer(&format!("n{number}"), &format!("f{number}")) }))
    };
    for hundred in 0..23 {
        store.add_items((hundred * 100..hundred * 100 + 100).map(item).collect()).await.unwrap();
    }
    assert_eq!(search(store, "abcde").await, ["n2200", "n1100", "n0"]);
    assert_eq!(search(store, "n0").await, ["n0"]);
    let after = store.entries("abcde".into(), PageRequest { size: 2, after: None }).await.unwrap().next;
    let rest = store.entries("abcde".into(), PageRequest { size: 2, after }).await.unwrap();
    assert_eq!((rest.items.iter().map(entry::name).collect::<Vec<_>>(), rest.next), (vec!["n0"], None));

    // Long after they were indexed, one goes and another changes.
    store.delete_entry("n1100".into()).await.unwrap();
    enter(store, offer("n0", "f0")).await;
    assert_eq!([search(store, "abcde").await, search(store, "train").await], [["n2200"], ["n0"]]);
}

pub async fn the_first_pass_replaces_what_a_file_claimed(store: &dyn Store) {
    let mut forged = Entry { source: "Job/forged".into(), runs: vec![run(1, Outcome::Pass)], ..offer("a", "f1") };
    forged.preflight.as_mut().unwrap().manifest = "kind: Forged".into();
    forged.shape = Some(Shape { topology: "9x9".into(), ..Shape::default() });
    store.add_items(vec![Item::Entry(entry::unverified(forged))]).await.unwrap();
    store.record_run(offer("b", "f1"), run(0, Outcome::Fail)).await.unwrap();
    let stored = named(store, "a").await.unwrap();
    assert_eq!((stored.unverified, stored.level(), stored.runs[0].imported), (true, Level::Unspecified, true));

    // With the id of the imported run, which must not stand in for it.
    assert_eq!(enter(store, offer("b", "f1")).await, "a");
    let stored = named(store, "a").await.unwrap();
    assert_eq!((stored.unverified, stored.level(), &stored.runs[0]), (false, Level::Hardware, &run(1, Outcome::Pass)));
    assert_eq!((stored.preflight, stored.runs.len()), (offer("a", "f1").preflight, 2));
    assert_eq!((search(store, "forged").await.len(), search(store, "train").await.len()), (0, 1));
    assert_eq!(store.shapes().await.unwrap().iter().map(|shape| &shape.topology).collect::<Vec<_>>(), ["4x4"]);
}

pub async fn imported_runs_never_push_out_own_ones(store: &dyn Store) {
    enter(store, offer("a", "f1")).await;
    let runs = (10..40).map(|second| run(second, Outcome::Pass)).collect();
    for changed in [true, false] {
        let imported = entry::unverified(Entry { runs: Vec::clone(&runs), ..offer("other", "f1") });
        let rule = Box::new(move |stored: Option<Entry>| entry::with_imported_runs(&stored?, &imported));
        assert_eq!(store.amend_entry("f1".into(), rule).await.unwrap().unwrap().changed, changed);
    }
    let stored = named(store, "a").await.unwrap();
    let (imported, own): (Vec<Run>, _) = stored.runs.into_iter().partition(|run| run.imported);
    assert_eq!((stored.unverified, imported.len(), own), (false, entry::RUNS_KEPT, vec![run(1, Outcome::Pass)]));
}
