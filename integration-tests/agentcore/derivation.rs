//! A derivation whose agents work in microVMs.

use preflight_fake_aws::FakeAws;
use preflight_proto::v1::{EventKind, Level};
use preflight_testbed::require;
use serde_json::json;

use super::on;
use crate::{
    agents,
    support::{Preflight, testdata},
};

/// The example's transcript, with a command in the sandbox first, and without its look into the job's image.
fn transcript(agent: &str, command: &str) -> String {
    let first = agents::transcript(&[agents::call("sandbox_run_command", json!({ "command": command }))]);
    let example = testdata(&format!("agents/{agent}.jsonl"));
    let rest: Vec<_> = example.lines().filter(|line| !line.contains("inspect_image")).collect();
    format!("{first}{}\n", rest.join("\n"))
}

#[test]
fn both_agents_use_a_microvm_and_are_told_that_it_reaches_no_cluster() {
    require!(UserNamespaces);
    let (fake, cluster) = (FakeAws::start(), agents::cluster());
    let preflight = on(Preflight::new().on(&cluster), &fake);
    let command = "echo $(yq '.spec | tag' source.yaml) with $KUBECONFIG and $(find ~ -type f | wc -l) files";
    let [generator, checker] = ["generator", "checker"].map(|agent| preflight.file(agent, transcript(agent, command)));
    let preflight = preflight.env("PREFLIGHT_GENERATOR_SCRIPT", generator).env("PREFLIGHT_CHECKER_SCRIPT", checker);

    let outcome = preflight.derive(&agents::job(), &[]).exits(0);

    assert_eq!(outcome.verdict().level(), Level::Hardware);
    let events = agents::events(&preflight, &outcome.derivation());
    let count = |kind, text| events.iter().filter(|event| event.kind() == kind && event.text.contains(text)).count();
    assert_eq!(count(EventKind::Prompt, "It cannot reach a cluster."), 2);
    assert_eq!(count(EventKind::ToolResult, "!!map with /dev/null and 0 files"), 2, "{events:#?}");
    assert_eq!(["StartBuild", "CreateAgentRuntime", "StopRuntimeSession"].map(|name| fake.count(name)), [1, 1, 2]);
    assert_eq!(fake.agentcore().sessions(), 0);
}
