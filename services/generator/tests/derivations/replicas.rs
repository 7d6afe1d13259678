//! What one generator does for another, and what it refuses.

use std::time::Duration;

use preflight_generator::{Generator, Successors};
use preflight_proto::v1::{load_derivation_request::Key, *};
use preflight_rpc::{GeneratorClient, status};
use tonic::Code;

use crate::{
    PASSED,
    rig::{JOB, Rig, derive, ended, request, result, start},
};

/// Its lease never lapses by itself.
fn replica(rig: &Rig) -> (Generator, GeneratorClient) {
    rig.configured(|config| (config.successors, config.lease) = (Successors::Replicas, Duration::from_mins(10)))
}

async fn record(rig: &Rig, id: &str) -> Record {
    let request = LoadDerivationRequest { key: Some(Key::Id(id.into())) };
    rig.library().load_derivation(request).await.unwrap().into_inner().record.unwrap()
}

#[tokio::test]
async fn a_replica_that_stops_hands_over_the_same_check_and_is_shut_out() {
    let mut rig = Rig::new();
    let (first, client) = replica(&rig);
    let options = Some(Options { steps: 3, ..Default::default() });
    let source_manifest = format!("# hf_{}\n{JOB}", "a1".repeat(12));
    let id = start(&client, DeriveRequest { source_manifest, options, ..request("") }).await.unwrap().id;
    let before = rig.call().await.request;
    first.shut_down().await;
    assert_eq!(start(&client, request("")).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!((rig.cancelled().len(), record(&rig, &id).await.work), (0, None));
    while rig.calls.try_recv().is_ok() {}

    let (second, client) = replica(&rig);
    second.start_taking_over();
    let call = rig.call().await;
    let after = call.request.clone();
    assert!(before.source_manifest.contains("hf_") && !after.source_manifest.contains("hf_"));
    let CheckRequest { source_manifest, derivation_holder, .. } = before.clone();
    assert_eq!(CheckRequest { source_manifest, derivation_holder, ..after }, before);

    let lease = Some(Lease { holder: "a checker".into(), duration: Some(Default::default()) });
    let (derivation_id, derivation_holder) = (id.clone(), before.derivation_holder);
    let offer = Some(Flight { name: "run".into(), derivation_id: id.clone(), ..Default::default() });
    let board = BoardFlightRequest { offer, key: "key".into(), lease: lease.clone(), derivation_holder };
    assert_eq!(rig.library().board_flight(board.clone()).await.unwrap_err().code(), Code::Aborted);
    let leave = LeaveFlightsRequest { derivation_id, lease, derivation_holder: board.derivation_holder };
    assert_eq!(rig.library().leave_flights(leave).await.unwrap_err().code(), Code::Aborted);

    call.pass(Level::Hardware);
    assert_eq!(result(&ended(&client, &id).await), PASSED);
}

#[tokio::test]
async fn a_full_generator_refuses_new_runs_with_a_hint_and_still_answers_what_it_knows() {
    let mut rig = Rig::new();
    let (_, generator) = rig.configured(|config| config.max_derivations = 1);
    let id = start(&generator, request("first")).await.unwrap().id;
    let call = rig.call().await;

    let refusal = start(&generator, request("second")).await.unwrap_err();
    assert_eq!((refusal.code(), status::retry_hint(&refusal)), (Code::ResourceExhausted, Some(Duration::from_secs(5))));
    assert_eq!(start(&generator, request("first")).await.unwrap().id, id);
    let known = derive(&generator, DeriveRequest { level: Level::Static.into(), ..request("third") }).await.unwrap();
    let stored = record(&rig, &known.id).await;
    assert_eq!((result(&known), stored.derivation.as_ref(), &*stored.holder), (PASSED, Some(&known), ""));

    call.pass(Level::Hardware);
    ended(&generator, &id).await;
    assert!(rig.calls.is_empty());
}
