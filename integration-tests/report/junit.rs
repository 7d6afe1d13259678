//! `-o junit`.

use preflight_testbed::Script;
use roxmltree::Document;

use crate::{
    agents,
    cli::{cluster_with, small},
    support::{Outcome, Preflight},
};

/// The counts of tests, failures and errors, and the type of the one that did not pass.
fn summary(outcome: &Outcome) -> String {
    let document = Document::parse(&outcome.stdout).unwrap();
    let counts = ["tests", "failures", "errors"].map(|name| document.root_element().attribute(name).unwrap());
    let kind = document.descendants().find_map(|node| node.attribute("type"));
    format!("{} {}", counts.join("/"), kind.unwrap_or("passed"))
}

#[test]
fn a_pass_passes_and_what_came_to_no_answer_is_an_error() {
    let preflight = Preflight::new().env("PREFLIGHT_OUTPUT", "junit");
    let derive = |manifest: &str| preflight.run_with_input(&["derive", "-"], manifest);
    assert_eq!(summary(&derive(&small()).exits(0)), "1/0/0 passed");
    assert_eq!(summary(&derive(&agents::job()).exits(3)), "1/0/1 NEEDS_RECIPE");
    assert_eq!(summary(&derive("kind: <Nothing>").exits(2)), "1/0/1 NO_VERDICT");
    assert_eq!(summary(&preflight.run(&["run", "missing"]).exits(2)), "1/0/1 NO_VERDICT");
    assert_eq!(preflight.run(&["library", "list"]).exits(2).stdout, "");
}

#[test]
fn a_crash_is_a_failure_with_its_log_lines_now_and_in_the_history() {
    const CRASH: &str = "Fatal Python error: Segmentation fault <]]> & more";
    let cluster = cluster_with("4x4");
    cluster.script(|host| if host.index == 2 { Script::new().log(CRASH).exit(139) } else { Script::new().hang() });
    let preflight = Preflight::new().on(&cluster);

    let outcome = preflight.run_with_input(&["derive", "-", "-o", "junit"], small()).exits(1);
    assert!(summary(&outcome).starts_with("1/1/0 "), "{}", outcome.stdout);
    let document = Document::parse(&outcome.stdout).unwrap();
    let failure = document.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert!(failure.text().unwrap().contains(CRASH), "{}", outcome.stdout);

    let id = document.descendants().find(|node| node.attribute("name") == Some("derivation")).unwrap();
    let shown = preflight.run(&["derivations", "show", id.attribute("value").unwrap(), "-o", "junit"]).exits(0);
    assert_eq!(shown.stdout, outcome.stdout);
}
