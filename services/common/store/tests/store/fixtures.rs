use std::ops::Range;

use preflight_proto::v1::{
    Derivation, Entry, Event, Host, Level, Outcome, Preflight, Record, Run, Shape, State, Verdict,
};
use preflight_store::{EntryKey, PageRequest, Store, entry};

pub const ALL: PageRequest = PageRequest { size: u16::MAX, after: None };

pub fn at(second: i64) -> Option<pbjson_types::Timestamp> {
    Some(pbjson_types::Timestamp { seconds: second, nanos: 0 })
}

pub fn offer(name: &str, fingerprint: &str) -> Entry {
    Entry {
        preflight: Some(Preflight {
            name: name.into(),
            fingerprint: fingerprint.into(),
            manifest: format!("kind: Job # {fingerprint}\n"),
            changes: Vec::new(),
        }),
        shape: Some(Shape { accelerator: "tpu-v6e-slice".into(), topology: "4x4".into(), ..Default::default() }),
        source: "JobSet/train".into(),
        source_manifest: "kind: JobSet\n".into(),
        ..Default::default()
    }
}

/// A hardware run that ended at a given second, which is also its id.
pub fn run(second: i64, outcome: Outcome) -> Run {
    Run {
        id: second.to_string(),
        verdict: Some(Verdict {
            outcome: outcome.into(),
            level: Level::Hardware.into(),
            hosts: vec![Host::default()],
            ..Default::default()
        }),
        evidence: vec!["{}".into()],
        end_time: at(second),
        ..Default::default()
    }
}

pub fn record(id: &str, request_id: &str) -> Record {
    let derivation =
        Derivation { id: id.into(), request_id: request_id.into(), create_time: at(1), ..Default::default() };
    Record { derivation: Some(derivation), ..Default::default() }
}

pub async fn enter(store: &dyn Store, entry: Entry) -> String {
    store.record_run(entry, run(1, Outcome::Pass)).await.unwrap().unwrap()
}

pub async fn named(store: &dyn Store, name: &str) -> Option<Entry> {
    store.entry(EntryKey::Name(name.into())).await.unwrap()
}

pub async fn search(store: &dyn Store, query: &str) -> Vec<String> {
    let page = store.entries(query.into(), ALL).await.unwrap();
    page.items.iter().map(|found| entry::name(found).to_owned()).collect()
}

/// Takes derivations from start to end, long ago. Each has an event, and a source of its own that changes midway.
pub async fn churn(store: &dyn Store, numbers: Range<i64>) {
    for number in numbers {
        let id = number.to_string();
        let mut record = Record { source_manifest: id.clone(), ..record(&id, &id) };
        record.derivation.as_mut().unwrap().set_state(State::Running);
        let mut stored = store.insert_record(record).await.unwrap();
        store.append_event(Event { id: "1".into(), derivation_id: id, ..Event::default() }).await.unwrap();
        stored.record.source_manifest.push('!');
        let derivation = stored.record.derivation.as_mut().unwrap();
        (derivation.state, derivation.end_time) = (State::Succeeded.into(), at(number));
        assert!(store.replace_record(stored).await.unwrap());
    }
}
