//! Derivations, their leases and their retention.

use futures::future::join_all;
use jiff::Timestamp;
use preflight_proto::{
    bulk,
    v1::{Change, Derivation, Event, Preflight, Record, State, Usage, item::Item},
};
use preflight_store::{PageRequest, RecordKey, Revised, Store};
use prost::Message;

use crate::fixtures::{ALL, at, record};

/// Its preflight is named `job`. It was created at `second`, and then ended or saw its lease end.
fn timed(id: &str, job: &str, state: State, second: i64) -> Record {
    let changes = vec![Change { path: job.into(), ..Change::default() }];
    let derivation = Derivation {
        id: id.into(),
        request_id: format!("for-{id}"),
        state: state.into(),
        preflight: Some(Preflight { name: job.into(), manifest: job.repeat(100), changes, ..Preflight::default() }),
        create_time: at(second),
        end_time: at(second).filter(|_| state != State::Running),
        ..Derivation::default()
    };
    Record {
        derivation: Some(derivation),
        lease_end_time: at(second),
        source_manifest: job.into(),
        ..Record::default()
    }
}

fn changed(mut record: Record, change: impl FnOnce(&mut Derivation)) -> Record {
    change(record.derivation.as_mut().unwrap());
    record
}

fn ids(records: impl IntoIterator<Item = Record>) -> String {
    records.into_iter().map(|record| record.derivation.unwrap().id).collect()
}

async fn history(store: &dyn Store) -> String {
    ids(store.records(ALL).await.unwrap().items)
}

async fn whole(store: &dyn Store, id: &str) -> Option<Record> {
    Some(store.record(RecordKey::Id(id.into())).await.unwrap()?.record)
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

pub async fn a_repeat_is_stored_only_with_a_bulk_that_is_there_and_under_new_ids(store: &dyn Store) {
    let bulky = |id, request_id| Record { source_manifest: "the source".into(), ..record(id, request_id) };
    let mut large = Record::default();
    bulk::swap(&mut bulky("", ""), &mut large);
    let key = bulk::key(&large.encode_to_vec());
    let repeat = |(id, request_id)| (record(id, request_id), key.clone());
    assert_eq!(store.insert_repeats(vec![repeat(("early", ""))]).await.unwrap(), [false]);

    store.insert_record(bulky("a", "for-a")).await.unwrap();
    // More than one call of Redis's script takes.
    let repeats = [vec![("a", ""); 70], vec![("b", "for-a"), ("c", "for-c"), ("d", "for-c")]].concat();
    let stored = store.insert_repeats(repeats.into_iter().map(repeat).collect()).await.unwrap();
    assert_eq!(stored, [vec![false; 71], vec![true, false]].concat());
    assert_eq!(history(store).await, "ca");
    assert_eq!(whole(store, "c").await, Some(bulky("c", "for-c")));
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

pub async fn lapsed_leases_are_found_until_they_are_renewed_or_end(store: &dyn Store) {
    for (id, state, second) in [("a", State::Running, 30), ("b", State::Running, 10), ("c", State::Succeeded, 5)] {
        store.insert_record(timed(id, "x", state, second)).await.unwrap();
    }
    let lapsed =
        async |second, most| store.lapsed_records(Timestamp::from_second(second).unwrap(), most).await.unwrap();
    assert_eq!(lapsed(9, 9).await, []);
    assert_eq!(lapsed(30, 1).await, [Revised { record: timed("b", "x", State::Running, 10), revision: 0 }]);
    assert_eq!(ids(lapsed(30, 9).await.into_iter().map(|found| found.record)), "ba");

    for record in [timed("b", "y", State::Running, 40), timed("a", "x", State::Failed, 30)] {
        assert!(store.replace_record(Revised { record, revision: 0 }).await.unwrap());
    }
    assert_eq!(lapsed(39, 9).await, []);
    assert_eq!(lapsed(40, 9).await, [Revised { record: timed("b", "y", State::Running, 40), revision: 1 }]);
}

pub async fn the_earliest_ended_go_with_their_events_and_nothing_else_does(store: &dyn Store) {
    let paid = changed(timed("p", "x", State::Succeeded, 2), |it| {
        it.usage = Some(Usage { slice_runs: 1, ..Usage::default() });
    });
    for record in [timed("r", "x", State::Running, 1), paid.clone(), timed("a", "x", State::Failed, 3)] {
        let derivation_id = store.insert_record(record).await.map(|stored| ids([stored.record])).unwrap();
        store.append_event(Event { id: "1".into(), derivation_id, ..Event::default() }).await.unwrap();
    }
    for (id, second) in ["b", "c", "d", "e", "f"].into_iter().zip(4..) {
        store.insert_record(timed(id, id, State::Succeeded, second)).await.unwrap();
    }
    assert_eq!(history(store).await, "fedcpr");
    assert_eq!(store.record(RecordKey::RequestId("for-a".into())).await.unwrap(), None);
    for (id, events) in [("a", 0), ("p", 1), ("r", 1)] {
        assert_eq!(store.events(id.into(), ALL).await.unwrap().items.len(), events, "{id}");
    }
    assert_eq!(whole(store, "p").await, Some(paid), "it shared its preflight with one that went");

    // The first to start is the last to end, so it stays.
    assert!(
        store.replace_record(Revised { record: timed("r", "x", State::Succeeded, 20), revision: 0 }).await.unwrap()
    );
    assert_eq!(history(store).await, "fedpr");
}

pub async fn none_goes_before_its_caller_could_fetch_it(store: &dyn Store) {
    let now = store.now().await.unwrap().as_second();
    for id in ["a", "b", "c", "d", "e", "f"] {
        store.insert_record(timed(id, "x", State::Succeeded, now - 1)).await.unwrap();
    }
    assert_eq!(history(store).await, "fedcba");
}

pub async fn imported_history_takes_its_place_in_time_and_answers_no_request(store: &dyn Store) {
    store.insert_record(timed("z", "x", State::Succeeded, 50)).await.unwrap();
    let imported = |id| Item::Record(changed(timed(id, "x", State::Succeeded, 10), |it| it.imported = true));
    let added = store.add_items(["a", "b", "c", "d", "e", "z"].map(imported).into()).await.unwrap();
    assert_eq!(
        (added.into_iter().flatten().collect::<String>(), history(store).await),
        ("abcde".into(), "zedcba".into())
    );

    assert_eq!(store.record(RecordKey::RequestId("for-a".into())).await.unwrap(), None);
    assert_eq!(store.insert_record(record("new", "for-a")).await.unwrap().record, record("new", "for-a"));
    assert_eq!(whole(store, "z").await, Some(timed("z", "x", State::Succeeded, 50)));
}
