//! An agent's derivation whose server is killed.

use preflight_proto::v1::{Outcome, State};
use preflight_testbed::process::eventually;

use super::*;

/// The only derivation, once it is as `holds` wants.
fn await_that(user: &Preflight, holds: impl Fn(&Derivation) -> bool) -> Derivation {
    let mut found = None;
    eventually("the derivation has come far enough", || {
        found = user.derivations().pop().filter(&holds);
        found.is_some()
    });
    found.unwrap()
}

fn has_ended(derivation: &Derivation) -> bool {
    derivation.state() != State::Running
}

fn model_calls(derivation: &Derivation) -> i32 {
    derivation.usage.unwrap().model_calls
}

#[test]
fn the_next_server_resumes_it_on_the_same_run_and_the_same_budget() {
    let cluster = cluster();
    let gate = cluster.hold(trains);
    let preflight = scripted(&Preflight::new().on(&cluster), &[good(), done()], &[accept()]);
    let server = preflight.serve(&["--lease", "3s"]);
    let client = server.client().start_derive(&job(), &[]);
    await_that(&server.client(), |it| model_calls(it) > 0 && cluster.pods_run().len() == 2);
    drop((client, server));
    let before = await_that(&preflight, |_| true);

    gate.open();
    let server = preflight.serve(&["--lease", "1m"]);
    let ended = await_that(&server.client(), has_ended);
    assert_eq!(ended.verdict.as_ref().unwrap().outcome(), Outcome::Pass, "{ended:#?}");
    assert_eq!((model_calls(&ended) - model_calls(&before), ended.usage.unwrap().slice_runs), (3, 1));
    assert_eq!((cluster.pods_run().len(), recipes(&preflight).len()), (2, 1));
}

#[test]
fn its_time_runs_from_the_request() {
    let sleeper = scripted(&Preflight::new(), &[call("wait_seconds", json!({"seconds": 1e9}))], &[accept()]);
    let server = sleeper.serve(&["--lease", "3s"]);
    let client = server.client().start_derive(&job(), &["--level", "static"]);
    await_that(&server.client(), |derivation| model_calls(derivation) > 0);
    drop((client, server));
    let before = await_that(&sleeper, |_| true);

    // The lease alone takes longer than this to lapse.
    let server = sleeper.serve(&["--max-wallclock", "2s"]);
    let ended = await_that(&server.client(), has_ended);
    assert_eq!(model_calls(&ended), model_calls(&before));
    assert_eq!(ended.verdict.unwrap().findings[0].code, "BUDGET_SPENT");
}
