//! What stops the agents.

use std::{
    io::{self, Write},
    net::TcpListener,
    thread,
};

use preflight_proto::v1::{Blame, State};
use preflight_testbed::{Script, process::eventually};
use serde_json::json;

use super::*;

fn dawdle() -> Vec<Value> {
    vec![call("get_original_objective", json!({})); 60]
}

#[test]
fn a_model_that_never_stops_is_stopped() {
    let preflight = scripted(&Preflight::new(), &dawdle(), &[accept()]);
    let outcome = preflight.derive(&job(), &[]).exits(3);
    assert_eq!((codes(&outcome)[0].as_str(), spent(&outcome)), ("BUDGET_SPENT", (40, 0)));

    let sleeper = scripted(&preflight, &[call("wait_seconds", json!({"seconds": 1e9}))], &[accept()]);
    assert_eq!(codes(&sleeper.derive(&job(), &["--max-wallclock", "1s"]).exits(3)), ["BUDGET_SPENT"]);

    let lingerer = scripted(&preflight, &[vec![good()], dawdle()].concat(), &[accept()]);
    assert_eq!(spent(&lingerer.derive(&job(), &[]).exits(0)), (5, 0));
}

#[test]
fn the_reviewer_spends_from_the_same_budget() {
    let cluster = cluster();
    let checker = vec![call("read_candidate_manifest", json!({})); 60];
    let preflight = scripted(&Preflight::new().on(&cluster), &[good(), done()], &checker);

    let outcome = preflight.derive(&job(), &["--max-turns", "4"]).exits(3);
    assert_eq!((codes(&outcome)[0].as_str(), spent(&outcome)), ("NOT_REVIEWED", (4, 1)));

    let unreviewable = preflight.derive(&job(), &["--max-turns", "1"]).exits(3);
    assert_eq!((codes(&unreviewable)[0].as_str(), spent(&unreviewable)), ("BUDGET_SPENT", (1, 0)));
    assert_nothing_stored(&preflight);
}

#[test]
fn slice_runs_are_limited() {
    let cluster = cluster();
    cluster.script(|_| Script::new().log("pretrain.py: error: unrecognized arguments: --random-tokens").exit(2));
    let tries: Vec<_> = (0..9).map(|seed| save(json!({"env": [format!("SEED={seed}")]}))).collect();
    let preflight = scripted(&Preflight::new().on(&cluster), &tries, &[accept()]);

    let outcome = preflight.derive(&job(), &["--max-slice-runs", "2"]).exits(1);

    assert_eq!((spent(&outcome), outcome.verdict().blame()), ((2, 2), Blame::Derivation));
    assert_eq!(codes(&outcome).last().unwrap(), "BUDGET_SPENT");
    assert_nothing_stored(&preflight);
}

#[test]
fn lost_capacity_causes_no_edit() {
    let cluster = cluster();
    cluster.script(|_| Script::new().log("up").condition("DisruptionTarget", "PreemptionByScheduler", "").delete_pod());
    let generator = [good(), save(json!({"every_host": true})), done()];
    let preflight = scripted(&Preflight::new().on(&cluster), &generator, &[accept()]);

    let outcome = preflight.derive(&job(), &[]).exits(3);

    assert_eq!((spent(&outcome), outcome.verdict().blame()), ((1, 1), Blame::Capacity));
}

#[test]
fn a_provider_that_refuses_causes_no_edit_and_no_pass_in_either_seat() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            stream.peek(&mut [0]).ok();
            stream.write_all(b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").ok();
            io::copy(&mut stream, &mut io::sink()).ok();
        }
    });
    let preflight = Preflight::new();
    scripted(&preflight, &[good(), save(json!({"every_host": true})), done()], &[accept()]);
    let with = |script| {
        preflight.derive(&job(), &["--provider", "openai", "--model", "m", "--model-base-url", &url, script]).exits(3)
    };

    let unreviewed = with("--generator-script=generator.jsonl");
    assert_eq!((codes(&unreviewed), spent(&unreviewed)), (vec!["NOT_REVIEWED".to_owned()], (2, 0)));
    let unwritten = with("--checker-script=checker.jsonl");
    assert_eq!((codes(&unwritten)[0].as_str(), unwritten.derivation().state()), ("MODEL_FAILED", State::Failed));
}

#[test]
fn a_signal_during_the_agents_run_releases_the_chips() {
    let cluster = cluster();
    cluster.script(|_| Script::new().log("started").hang());
    let preflight = scripted(&Preflight::new().on(&cluster), &[good(), done()], &[accept()]);
    let running = preflight.start_derive(&job(), &[]);
    eventually("both hosts run", || cluster.pods_run().iter().filter(|pod| pod.phase == "Running").count() == 2);

    running.signal(libc::SIGINT);

    let outcome = running.wait().exits(3);
    assert!(cluster.pods_run().iter().all(|pod| pod.ended.is_some()));
    assert_eq!((outcome.derivation().state(), spent(&outcome)), (State::Cancelled, (1, 1)));
    cluster.wait_until_empty();
}

#[test]
fn no_model_is_asked_about_a_program_that_a_recipe_knows() {
    let known = job().replace("/app/pretrain.py", "-m MaxText.train MaxText/configs/base.yml");
    let known = known.replace("--width 32 --rows-per-chip 8 --updates 500000", "steps=9");
    let known = known.replace("--corpus /data/web --save-to gs://research-runs/bigram", "run_name=a");
    let preflight = scripted(&Preflight::new(), &dawdle(), &dawdle());
    assert_eq!(spent(&preflight.derive(&known, &[]).exits(0)), (0, 0));
}
