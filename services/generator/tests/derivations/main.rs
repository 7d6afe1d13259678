//! The life of a derivation, with links that break and processes that die.

mod replicas;
mod rig;

use futures::future::try_join_all;
use preflight_proto::v1::*;
use tonic::{Code, Status};

use crate::rig::{JOB, LONG_LEASE, Rig, cancel, derive, ended, request, result, start};

const PASSED: (State, Outcome, &str) = (State::Succeeded, Outcome::Pass, "");

#[tokio::test]
async fn one_request_id_makes_one_check_across_generators_and_restarts() {
    let mut rig = Rig::new();
    let generators = [rig.generator(LONG_LEASE), rig.generator(LONG_LEASE)];
    let started = try_join_all((0..20).map(|turn| start(&generators[turn % 2], request("key")))).await.unwrap();
    assert!(started.iter().all(|derivation| derivation.id == started[0].id));

    rig.call().await.pass(Level::Hardware);
    let first = derive(&generators[0], request("key")).await.unwrap();
    assert_eq!(result(&first), PASSED);
    let spelled_out = DeriveRequest { level: Level::Hardware.into(), ..request("key") };
    for generator in [&generators[1], &rig.generator(LONG_LEASE)] {
        assert_eq!(derive(generator, spelled_out.clone()).await.unwrap(), first);
    }
    assert!(rig.calls.is_empty());

    let another = DeriveRequest { source_manifest: JOB.replace("900", "901"), ..request("key") };
    assert_eq!(derive(&generators[0], another).await.unwrap_err().code(), Code::AlreadyExists);
}

#[tokio::test]
async fn identical_requests_at_once_are_each_recorded_whole_and_share_their_calls() {
    let rig = Rig::new();
    let generator = rig.generator(LONG_LEASE);
    let ask = |number: usize| {
        derive(&generator, DeriveRequest { level: Level::Static.into(), ..request(&number.to_string()) })
    };
    let first = ask(0).await.unwrap();
    *rig.library_calls.lock().unwrap() = 0;
    let answers = try_join_all((1..=20).map(ask)).await.unwrap();
    std::assert_matches!(*rig.library_calls.lock().unwrap(), 1..=10);
    assert_eq!(try_join_all((1..=20).map(ask)).await.unwrap(), answers);

    let load = async |id: &str| {
        let key = Some(load_derivation_request::Key::Id(id.to_owned()));
        rig.library().load_derivation(LoadDerivationRequest { key }).await.unwrap().into_inner().record.unwrap()
    };
    let original = load(&first.id).await;
    for answer in answers {
        assert_eq!(answer.preflight, first.preflight);
        assert_eq!(load(&answer.id).await, Record { derivation: Some(answer), ..original.clone() });
    }
}

#[tokio::test]
async fn a_broken_stream_joins_the_same_run() {
    let mut rig = Rig::new();
    let generator = rig.generator(LONG_LEASE);
    let id = start(&generator, request("")).await.unwrap().id;
    let first = rig.call().await;
    let asked = first.request.clone();
    first.run();
    first.fail(Status::unavailable("reset"));
    drop(rig.call().await);
    let third = rig.call().await;
    assert_eq!((&third.request, &asked.derivation_id), (&asked, &id));
    third.pass(Level::Hardware);
    assert_eq!(result(&ended(&generator, &id).await), PASSED);
}

#[tokio::test]
async fn a_checker_that_stays_away_says_nothing_about_the_job() {
    let mut rig = Rig::new();
    rig.calls.close();
    let derivation = derive(&rig.generator(LONG_LEASE), request("")).await.unwrap();
    assert_eq!(result(&derivation), (State::Failed, Outcome::Inconclusive, "SERVICE_FAILED"));
    assert_eq!(derivation.verdict.unwrap().blame(), Blame::Unspecified);
}

#[tokio::test]
async fn a_pass_below_the_level_asked_is_no_pass() {
    let mut rig = Rig::new();
    let generator = rig.generator(LONG_LEASE);
    let id = start(&generator, request("")).await.unwrap().id;
    rig.call().await.pass(Level::Admitted);
    assert_eq!(result(&ended(&generator, &id).await).1, Outcome::Inconclusive);
}

#[tokio::test]
async fn the_checkers_refusal_is_invalid_argument_every_time() {
    let mut rig = Rig::new();
    let generator = rig.generator(LONG_LEASE);
    start(&generator, request("key")).await.unwrap();
    rig.call().await.fail(Status::invalid_argument("host access is not granted"));
    for _ in 0..2 {
        let status = derive(&generator, request("key")).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (Code::InvalidArgument, "host access is not granted"));
    }
}

#[tokio::test]
async fn any_generator_can_cancel_and_waits_for_the_release() {
    let mut rig = Rig::new();
    let holder = rig.generator(LONG_LEASE);
    for canceller in [holder.clone(), rig.generator(LONG_LEASE)] {
        let id = start(&holder, request("")).await.unwrap().id;
        let _running = rig.call().await;
        let cancelled = cancel(&canceller, &id).await;
        assert_eq!(result(&cancelled), (State::Cancelled, Outcome::Inconclusive, "CANCELLED"));
        assert_eq!((rig.cancelled().last(), cancelled.usage.unwrap().chip_seconds), (Some(&id), 7.0));
        assert_eq!(cancel(&canceller, &id).await, cancelled);
    }
    assert_eq!(rig.cancelled().len(), 2);
}

#[tokio::test]
async fn a_cancel_fails_until_the_release_is_confirmed() {
    let mut rig = Rig::new();
    let generator = rig.generator(LONG_LEASE);
    let id = start(&generator, request("")).await.unwrap().id;
    let _running = rig.call().await;
    *rig.checker.cannot_cancel.lock().unwrap() = true;
    let asked = preflight_proto::v1::CancelDerivationRequest { id: id.clone() };
    generator.clone().cancel_derivation(asked).await.unwrap_err();
    *rig.checker.cannot_cancel.lock().unwrap() = false;
    cancel(&generator, &id).await;
    assert_eq!(rig.cancelled(), [id]);
}

#[tokio::test]
async fn a_derivation_whose_process_died_ends_and_its_run_can_be_cancelled() {
    let mut rig = Rig::new();
    let generator = rig.generator(LONG_LEASE);
    let id = rig.start_and_die(request("")).await;
    assert_eq!(result(&ended(&generator, &id).await), (State::Failed, Outcome::Inconclusive, "ABANDONED"));
    cancel(&generator, &id).await;
    assert_eq!(rig.cancelled(), [id]);
}

#[tokio::test]
async fn a_repeated_request_finishes_the_work_of_a_process_that_died() {
    let mut rig = Rig::new();
    let generator = rig.generator(LONG_LEASE);
    let id = rig.start_and_die(request("key")).await;
    assert_eq!(start(&generator, request("key")).await.unwrap().id, id);
    let call = rig.call().await;
    assert_eq!((&call.request.derivation_id, call.request.attempt), (&id, 1));
    call.pass(Level::Hardware);
    assert_eq!(result(&ended(&generator, &id).await), PASSED);
}

/// Stores a pass of the job, with its manifest as `alter` leaves it.
async fn store(rig: &mut Rig, alter: impl Fn(&str) -> String) -> Preflight {
    let generator = rig.generator(LONG_LEASE);
    let options = Some(Options { steps: 3, ..Default::default() });
    let id = start(&generator, DeriveRequest { options, ..request("") }).await.unwrap().id;
    rig.call().await.pass(Level::Hardware);
    let Derivation { preflight, shape, verdict, .. } = ended(&generator, &id).await;
    let preflight = preflight.unwrap();
    let altered = Preflight { manifest: alter(&preflight.manifest), ..preflight.clone() };
    let entry = Entry { preflight: Some(altered), shape, source_manifest: JOB.into(), steps: 3, ..Default::default() };
    let run = Run { id, verdict, ..Default::default() };
    rig.library().record_run(RecordRunRequest { learn: None, entry: Some(entry), run: Some(run) }).await.unwrap();
    preflight
}

#[tokio::test]
async fn a_stored_preflight_runs_as_stored_or_is_derived_again() {
    for (image, code) in [("maxtext:1", ""), ("maxtext:2", "DERIVED_AGAIN")] {
        let mut rig = Rig::new();
        let sound = store(&mut rig, |manifest| manifest.replace("maxtext:1", image)).await;
        let generator = rig.generator(LONG_LEASE);
        let rerun =
            DeriveRequest { preflight_name: sound.name.clone(), request_id: "key".into(), ..Default::default() };
        let id = start(&generator, rerun.clone()).await.unwrap().id;
        let call = rig.call().await;
        let options = call.request.options.clone().unwrap();
        assert_eq!((&call.request.candidate_manifest, options.steps, options.no_reuse), (&sound.manifest, 3, true));
        call.pass(Level::Hardware);
        let derivation = ended(&generator, &id).await;
        assert_eq!(result(&derivation), (State::Succeeded, Outcome::Pass, code));

        rig.library().delete_entry(DeleteEntryRequest { name: sound.name }).await.unwrap();
        assert_eq!(derive(&generator, rerun).await.unwrap(), derivation);
    }
}

#[tokio::test]
async fn missing_tpu_labels_come_from_the_cluster_or_with_none_from_the_library() {
    let mut rig = Rig::new();
    let generator = rig.generator(LONG_LEASE);
    let unlabelled = JOB.lines().filter(|line| !line.contains("gke-tpu") && !line.contains("nodeSelector"));
    let unlabelled = DeriveRequest { source_manifest: unlabelled.collect::<Vec<_>>().join("\n"), ..request("") };
    let accelerator =
        async || start(&generator, unlabelled.clone()).await.map(|started| started.shape.unwrap().accelerator);
    assert_eq!(accelerator().await.unwrap_err().code(), Code::InvalidArgument);

    store(&mut rig, str::to_owned).await;
    assert_eq!(accelerator().await.unwrap(), "tpu-v6e-slice");

    let (name, topology) = ("tpu-v5-lite-podslice", "4x4".to_owned());
    let pool = Pool { accelerator: name.into(), topology, hosts: 4, chips_per_host: 4, ..Default::default() };
    *rig.checker.pools.lock().unwrap() = Some(vec![pool]);
    assert_eq!(accelerator().await.unwrap(), name);

    *rig.checker.pools.lock().unwrap() = Some(Vec::new());
    assert_eq!(accelerator().await.unwrap_err().code(), Code::InvalidArgument);
}
