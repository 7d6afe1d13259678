//! The generator and checker agents, through the real binary.

mod benchmarks;
mod budgets;
mod example;
mod learned;
mod misbehaving;
mod resumed;
mod small_model;
mod synced;
mod tools;

use preflight_proto::v1::{
    Agent, Derivation, Event, EventKind, LearnedRecipe, ListEventsResponse, ListRecipesResponse,
};
use preflight_testbed::{Cluster, Host, Image, Pool, Script};
use serde_json::{Value, json};

use crate::support::{Outcome, Preflight, assert_says, repository, testdata};

/// Two slices of two hosts, running a program that no recipe knows.
pub fn job() -> String {
    testdata("agents/job.yaml")
}

/// The job's image.
fn image() -> Image {
    Image::new("maxtext").file("/app/pretrain.py", testdata("agents/pretrain.py"))
}

/// What a host prints in a good run of the job.
pub fn trains(host: &Host) -> Script {
    Script::new().log("update 1 of 1: loss 4.1589").evidence(&host.evidence())
}

/// One slice for the job. Its hosts are simulated, and healthy.
pub fn cluster() -> Cluster {
    let cluster = Cluster::shared();
    cluster.add_pool(&Pool::tpu("v5e", "tpu-v5-lite-podslice", "2x4"));
    cluster.script(trains);
    cluster
}

/// A reply that calls one tool.
pub fn call(name: &str, args: Value) -> Value {
    json!({"functionCall": {"name": name, "args": args}})
}

/// Right edits for the job, with these fields replaced.
fn save(changed: Value) -> Value {
    let mut edits = json!({
        "name": "bigram",
        "set": ["updates={steps}"],
        "flags": ["random-tokens"],
        "drop": ["corpus", "save-to"],
        "proof": r"update \d+ of \d+: loss (?<loss>\S+)",
    });
    edits.as_object_mut().unwrap().extend(changed.as_object().unwrap().clone());
    call("save_if_validated", edits)
}

pub fn good() -> Value {
    save(json!({}))
}

pub fn done() -> Value {
    call("report_done", json!({"state": "done", "detail": "The preflight is verified and saved."}))
}

pub fn accept() -> Value {
    call("report_verdict", json!({"success": true, "details": "fine"}))
}

fn refuse(details: &str) -> Value {
    call("report_verdict", json!({"success": false, "details": details}))
}

/// A script of these replies.
pub fn transcript(parts: &[Value]) -> String {
    let line = |part| format!("{}\n", json!({"responses": [{"Content": {"role": "model", "parts": [part]}}]}));
    parts.iter().map(line).collect()
}

/// The same user, with both agents replaying these replies.
pub fn scripted(preflight: &Preflight, generator: &[Value], checker: &[Value]) -> Preflight {
    let write = |name, parts| preflight.file(name, transcript(parts));
    (preflight.clone())
        .env("PREFLIGHT_GENERATOR_SCRIPT", write("generator.jsonl", generator))
        .env("PREFLIGHT_CHECKER_SCRIPT", write("checker.jsonl", checker))
}

/// The same user, with both agents replaying the example in `testdata/agents`.
pub fn with_transcripts(preflight: &Preflight) -> Preflight {
    (preflight.clone())
        .env("PREFLIGHT_GENERATOR_SCRIPT", repository("testdata/agents/generator.jsonl"))
        .env("PREFLIGHT_CHECKER_SCRIPT", repository("testdata/agents/checker.jsonl"))
}

/// Model calls and slice runs.
fn spent(outcome: &Outcome) -> (i32, i32) {
    let usage = outcome.derivation().usage.unwrap();
    (usage.model_calls, usage.slice_runs)
}

fn codes(outcome: &Outcome) -> Vec<String> {
    outcome.verdict().findings.into_iter().map(|finding| finding.code).collect()
}

pub fn events(preflight: &Preflight, derivation: &Derivation) -> Vec<Event> {
    let listed = preflight.run(&["derivations", "events", &derivation.id, "-o", "json"]).exits(0);
    serde_json::from_str::<ListEventsResponse>(&listed.stdout).unwrap().events
}

/// What one tool gave, each time it was called.
fn results(preflight: &Preflight, outcome: &Outcome, tool: &str) -> Vec<String> {
    let of_tool = |event: &Event| event.kind() == EventKind::ToolResult && event.tool == tool;
    events(preflight, &outcome.derivation()).into_iter().filter(of_tool).map(|event| event.text).collect()
}

/// What one agent was told: its instructions, its task, and any nudges.
fn prompts(preflight: &Preflight, outcome: &Outcome, agent: Agent) -> Vec<String> {
    let told = |event: &Event| (event.kind(), event.agent()) == (EventKind::Prompt, agent);
    events(preflight, &outcome.derivation()).into_iter().filter(told).map(|event| event.text).collect()
}

pub fn recipes(preflight: &Preflight) -> Vec<LearnedRecipe> {
    let listed = preflight.run(&["library", "recipes", "list", "-o", "json"]).exits(0);
    serde_json::from_str::<ListRecipesResponse>(&listed.stdout).unwrap().recipes
}

#[track_caller]
fn assert_nothing_stored(preflight: &Preflight) {
    assert_eq!((preflight.library_files(), recipes(preflight)), (vec![], vec![]));
}
