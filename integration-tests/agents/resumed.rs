//! An agent's derivation whose server is killed.

use preflight_proto::v1::{ListDerivationsResponse, Outcome, State};
use preflight_testbed::{Gate, process::eventually};

use super::*;
use crate::support::Server;

/// The only derivation, once it is as `holds` wants.
fn await_that(server: &Server, holds: impl Fn(&Derivation) -> bool) -> Derivation {
    let mut found = None;
    eventually("the derivation has come far enough", || {
        let listed = server.client().run(&["derivations", "list", "-o", "json"]).exits(0).stdout;
        found = serde_json::from_str::<ListDerivationsResponse>(&listed).unwrap().derivations.pop().filter(&holds);
        found.is_some()
    });
    found.unwrap()
}

fn has_ended(derivation: &Derivation) -> bool {
    derivation.state() != State::Running
}

#[test]
fn the_next_server_resumes_it_on_the_same_run_and_the_same_budget() {
    let (cluster, gate) = (cluster(), Gate::new());
    let awaited = gate.clone();
    cluster.script(move |host| Script::new().start().until(&awaited).then(trains(host)));
    let preflight = scripted(&Preflight::new().on(&cluster), &[good(), done()], &[accept()]);
    let server = preflight.serve(&["--lease", "3s"]);
    let client = server.client().start_derive(&job(), &[]);
    await_that(&server, |it| it.usage.unwrap().model_calls == 1 && cluster.pods_run().len() == 2);
    drop((client, server));

    gate.open();
    let ended = await_that(&preflight.serve(&[]), has_ended);
    assert_eq!(ended.verdict.as_ref().unwrap().outcome(), Outcome::Pass, "{ended:#?}");
    assert_eq!((ended.usage.unwrap().model_calls, ended.usage.unwrap().slice_runs), (4, 1));
    assert_eq!((cluster.pods_run().len(), recipes(&preflight).len()), (2, 1));
}

#[test]
fn its_time_runs_from_the_request() {
    let sleeper = scripted(&Preflight::new(), &[call("wait_seconds", json!({"seconds": 1e9}))], &[accept()]);
    let server = sleeper.serve(&["--lease", "3s"]);
    let client = server.client().start_derive(&job(), &["--level", "static"]);
    await_that(&server, |derivation| derivation.usage.unwrap().model_calls == 1);
    drop((client, server));

    // The lease alone takes longer than this to lapse.
    let ended = await_that(&sleeper.serve(&["--max-wallclock", "2s"]), has_ended);
    assert_eq!((&*ended.verdict.unwrap().findings[0].code, ended.usage.unwrap().model_calls), ("BUDGET_SPENT", 1));
}
