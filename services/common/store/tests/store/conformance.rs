//! What every store must do. `conformance!(open)` makes the tests, given a function that returns an empty store and
//! whatever keeps it alive.

use std::collections::BTreeSet;

use futures::future::join_all;
use preflight_proto::v1::{Entry, Event, LearnedRecipe, Level, Note, Outcome, RecipeSubject, Shape};
use preflight_store::{EntryKey, PageRequest, RecipeKey, RecordKey, Revised, Store, entry};

use crate::fixtures::{enter, named, offer, record, run, search};

macro_rules! conformance {
    ($open:path) => {
        conformance!($open:
            only_a_hardware_pass_enters,
            a_second_preflight_never_overwrites_a_first,
            names_are_slugs,
            runs_are_kept_once_by_time_and_bounded,
            search_needs_every_word_and_takes_it_as_text,
            pages_hold_still_while_entries_are_added,
            a_removed_entry_leaves_no_trace,
            shapes_are_listed_once,
            a_request_id_has_one_record,
            one_of_rival_replacements_wins,
            a_subject_has_one_recipe_which_changes_only_from_what_was_read,
            notes_are_ranked_and_a_query_is_only_words,
            events_keep_their_order_and_their_derivation,
        );
    };
    ($open:path: $($case:ident,)*) => {$(
        #[tokio::test]
        async fn $case() {
            let (store, _alive) = $open();
            crate::conformance::$case(&store).await;
        }
    )*};
}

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

pub async fn a_request_id_has_one_record(store: &dyn Store) {
    let stored = join_all(["a", "b", "c"].map(|id| store.insert_record(record(id, "key")))).await;
    let winner = store.record(RecordKey::RequestId("key".into())).await.unwrap().unwrap();
    assert!(stored.into_iter().all(|stored| stored.unwrap() == winner));

    for id in ["x", "y", "y"] {
        assert_eq!(store.insert_record(record(id, "")).await.unwrap().record, record(id, ""));
    }
    assert_eq!(store.record(RecordKey::RequestId(String::new())).await.unwrap(), None);
    let page = store.records(PageRequest { size: 9, after: None }).await.unwrap();
    assert_eq!(page.items, [record("y", ""), record("x", ""), winner.record]);
}

pub async fn one_of_rival_replacements_wins(store: &dyn Store) {
    let read = store.insert_record(record("a", "")).await.unwrap();
    let holders = ["p", "q", "r"];
    let won = join_all(holders.map(|holder| {
        let mut record = read.record.clone();
        record.holder = holder.into();
        store.replace_record(Revised { record, revision: read.revision })
    }))
    .await;
    let winners: Vec<_> =
        holders.into_iter().zip(won).filter_map(|(holder, won)| won.unwrap().then_some(holder)).collect();
    let stored = store.record(RecordKey::Id("a".into())).await.unwrap().unwrap();
    assert_eq!(winners, [stored.record.holder]);
}

pub async fn a_subject_has_one_recipe_which_changes_only_from_what_was_read(store: &dyn Store) {
    let subject = |program: &str| RecipeSubject { image: "lab/train".into(), program: program.into() };
    let recipe = |name: &str, program, text: &str| LearnedRecipe {
        name: name.into(),
        subject: Some(subject(program)),
        text: text.into(),
        ..Default::default()
    };
    let (first, second, other) = (recipe("a", "a.py", "1"), recipe("renamed", "a.py", "2"), recipe("b", "b.py", "1"));
    for (read, new, written) in [
        (None, &first, true),
        (None, &second, false),
        (None, &recipe("a", "b.py", "1"), false),
        (None, &other, true),
        (Some(&first), &recipe("b", "a.py", "2"), false),
        (Some(&first), &second, true),
        (Some(&first), &recipe("a", "a.py", "3"), false),
    ] {
        assert_eq!(store.swap_recipe(read.cloned(), new.clone()).await.unwrap(), written, "{new:?}");
    }
    assert_eq!(store.recipe(RecipeKey::Subject(subject("a.py"))).await.unwrap().as_ref(), Some(&second));
    assert_eq!(store.recipe(RecipeKey::Name("a".into())).await.unwrap(), None);
    assert_eq!(store.recipes(PageRequest { size: 9, after: None }).await.unwrap().items, [other, second]);

    assert!(store.delete_recipe("b".into()).await.unwrap() && !store.delete_recipe("b".into()).await.unwrap());
    assert_eq!(store.recipe(RecipeKey::Subject(subject("b.py"))).await.unwrap(), None);
}

pub async fn notes_are_ranked_and_a_query_is_only_words(store: &dyn Store) {
    let texts = ["Stub the tokenizer; --max_steps counts", "Stub the logger", "Use bf16", "Mind JAX", "Pin it"];
    for (id, text) in ["a", "b", "c", "d", "e", "a"].into_iter().zip(texts.into_iter().cycle()) {
        store.add_note(Note { id: id.into(), text: text.into(), ..Note::default() }).await.unwrap();
    }
    let found = async |query: &str, most| {
        store.notes(query.into(), most).await.unwrap().into_iter().map(|note| note.id).collect::<String>()
    };
    assert_eq!(found("STUB tokenizer", 9).await, "ab");
    assert_eq!(found("logger stub", 1).await, "b");
    assert_eq!(found("\"steps* NOT (", 9).await, "a");
    assert_eq!(found("*", 9).await, "");
    assert_eq!(found("", 9).await, "edcba");

    assert!(store.delete_note("a".into()).await.unwrap() && !store.delete_note("a".into()).await.unwrap());
    assert_eq!(found("stub tokenizer", 9).await, "b");
}

pub async fn events_keep_their_order_and_their_derivation(store: &dyn Store) {
    let event = |id: &str, of: &str| Event { id: id.into(), derivation_id: of.into(), ..Event::default() };
    for (id, of) in [("z", "one"), ("y", "two"), ("z", "one"), ("x", "one"), ("w", "one")] {
        store.append_event(event(id, of)).await.unwrap();
    }
    let first = store.events("one".into(), PageRequest { size: 2, after: None }).await.unwrap();
    let rest = store.events("one".into(), PageRequest { size: 2, after: first.next }).await.unwrap();
    assert_eq!([first.items, rest.items].concat(), ["z", "x", "w"].map(|id| event(id, "one")));
    assert_eq!(rest.next, None);
}
