//! A real small model in each seat. It calls tools, and reports success for anything.

use preflight_testbed::llama::Llama;

use super::*;

fn out_of_memory(_: &Host) -> Script {
    Script::new().log("jaxlib._jax.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate").exit(1)
}

/// Derives with the small model in one seat, and these replies in the other, which `script_flag` names.
fn derive(preflight: &Preflight, llama: &Llama, script_flag: &str, replies: &[Value]) -> Outcome {
    let script = preflight.file("script.jsonl", transcript(replies));
    let model = llama.flags();
    let flags: Vec<&str> = model.split(' ').chain([script_flag, &script, "--max-turns", "3"]).collect();
    preflight.derive(&job(), &flags)
}

fn called_a_tool(preflight: &Preflight, outcome: &Outcome, agent: Agent) -> bool {
    let events = events(preflight, &outcome.derivation());
    events.iter().any(|event| (event.kind(), event.agent()) == (EventKind::ToolCall, agent))
}

#[test]
#[ignore = "slow"]
fn as_the_generator_it_gets_no_pass_for_a_job_that_fails() {
    let (llama, cluster) = (Llama::start(), cluster());
    cluster.script(out_of_memory);
    let preflight = Preflight::new().on(&cluster);

    let outcome = derive(&preflight, &llama, "--checker-script", &[accept()]);

    assert!(called_a_tool(&preflight, &outcome, Agent::Generator), "{}", outcome.stdout);
    std::assert_matches!(outcome.code, Some(1 | 3), "{}", outcome.stdout);
    assert_nothing_stored(&preflight);
}

#[test]
#[ignore = "slow"]
fn as_the_reviewer_it_cannot_pass_a_failing_run() {
    let (llama, cluster) = (Llama::start(), cluster());
    let preflight = Preflight::new().on(&cluster);
    cluster.script(out_of_memory);

    let failing = derive(&preflight, &llama, "--generator-script", &[good(), done()]).exits(1);

    assert_eq!(spent(&failing).1, 1);
    assert_nothing_stored(&preflight);

    // The seat is really taken: a run that code passes does reach the model.
    cluster.script(trains);
    let healthy = derive(&preflight, &llama, "--generator-script", &[good(), done()]);
    assert!(called_a_tool(&preflight, &healthy, Agent::Checker), "{}", healthy.stdout);
}
