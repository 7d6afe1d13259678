//! Learned recipes.

use preflight_proto::v1::Agent;
use preflight_testbed::{Script, process::eventually};
use serde_json::json;

use super::*;

/// A user whose library has learned from this reply, and the recipe's name.
fn taught(cluster: &Cluster, reply: Value) -> (Preflight, Outcome, String) {
    let preflight = Preflight::new().on(cluster);
    let outcome = scripted(&preflight, &[reply, done()], &[accept()]).derive(&job(), &[]).exits(0);
    let name = recipes(&preflight).remove(0).name;
    (preflight, outcome, name)
}

#[test]
fn a_learned_recipe_serves_every_command_and_can_be_read_edited_and_removed() {
    let cluster = cluster();
    let (preflight, first, name) = taught(&cluster, good());
    let offline = ["--level", "static"];

    let candidate = preflight.file("candidate.yaml", first.derivation().preflight.unwrap().manifest);
    preflight.run_with_input(&["check", &candidate, "--source", "-", "--level", "static"], job()).exits(0);
    assert_says(&preflight.run_with_input(&["lookup", "-"], job()).exits(0).stdout, &["exact"]);
    assert_eq!(spent(&preflight.run(&["run", "bigram", "-o", "json"]).exits(0)), (0, 1));
    let elsewhere = job().replace("research/bigram", "research/other");
    assert_eq!(codes(&preflight.derive(&elsewhere, &offline).exits(3)), ["NEEDS_RECIPE"]);

    let text = preflight.run(&["library", "recipes", "show", &name, "-o", "yaml"]).exits(0).stdout;
    preflight.run_with_input(&["library", "recipes", "edit", &name, "-"], "name: [").exits(2);
    preflight
        .run_with_input(&["library", "recipes", "edit", &name, "-"], text.replace("random-tokens", "noise"))
        .exits(0);
    assert_says(&preflight.derive(&job(), &offline).exits(0).derivation().preflight.unwrap().manifest, &["--noise"]);

    preflight.run(&["library", "recipes", "rm", &name]).exits(0);
    assert_eq!(codes(&preflight.derive(&job(), &offline).exits(3)), ["NEEDS_RECIPE"]);
    preflight.run(&["library", "recipes", "show", &name]).exits(2);
}

#[test]
fn a_recipe_with_a_harness_waits_for_approval_of_that_very_text() {
    let cluster = cluster();
    let (preflight, first, name) = taught(&cluster, save(json!({"harness": "import os\n"})));
    assert_says(&first.verdict().not_covered.concat(), &["harness"]);
    assert_eq!(codes(&first).last().unwrap(), "RECIPE_AWAITS_APPROVAL");
    let runs = cluster.pods_run().len();

    assert_eq!(codes(&preflight.derive(&job(), &[]).exits(3)), ["NEEDS_RECIPE", "RECIPE_AWAITS_APPROVAL"]);
    assert_eq!(codes(&preflight.run(&["run", "bigram", "-o", "json"]).exits(3)), ["NOT_REVIEWED"]);
    assert_eq!(cluster.pods_run().len(), runs);

    preflight.run(&["library", "approve", "bigram"]).exits(0);
    assert_eq!(spent(&preflight.derive(&job(), &[]).exits(0)), (0, 1));

    let changed = recipes(&preflight).remove(0).text.replace("import os", "import sys");
    preflight.run_with_input(&["library", "recipes", "edit", &name, "-"], changed).exits(0);
    preflight.run(&["library", "approve", "bigram"]).exits(2);
    preflight.derive(&job(), &["--level", "static"]).exits(3);
    preflight.run(&["library", "approve", &name]).exits(0);
    preflight.derive(&job(), &["--level", "static"]).exits(0);
}

#[test]
fn an_imported_harness_does_not_run_until_it_is_approved_again() {
    let cluster = cluster();
    let (teacher, _, name) = taught(&cluster, save(json!({"harness": "import os\n"})));
    teacher.run(&["library", "approve", &name]).exits(0);
    let (preflight, runs) = (Preflight::new().on(&cluster), cluster.pods_run().len());
    // A file need not admit that a model wrote the recipe.
    let export = teacher.run(&["library", "export"]).exits(0).stdout;
    assert_says(&export, &["author: model\\n"]);
    preflight.run_with_input(&["library", "import", "-"], export.replace("author: model\\n", "")).exits(0);

    assert_eq!(codes(&preflight.derive(&job(), &[]).exits(3)), ["NEEDS_RECIPE", "RECIPE_AWAITS_APPROVAL"]);
    assert_eq!(codes(&preflight.run(&["run", "bigram", "-o", "json"]).exits(3))[0], "NEEDS_RECIPE");
    assert_eq!(cluster.pods_run().len(), runs);

    preflight.run(&["library", "approve", &name]).exits(0);
    assert_eq!(spent(&preflight.run(&["run", "bigram", "-o", "json"]).exits(0)), (0, 1));
}

#[test]
fn an_earlier_pass_spares_no_candidate_its_review() {
    let cluster = cluster();
    let reply = save(json!({"harness": "import os\n"}));
    let (preflight, ..) = taught(&cluster, reply.clone());

    let again = scripted(&preflight, &[reply, done()], &[refuse("no")]).derive(&job(), &["--trust-tags"]).exits(1);
    assert_eq!(codes(&again)[0], "VETOED");

    preflight.run(&["library", "approve", "bigram"]).exits(0);
    assert!(!preflight.derive(&job(), &["--trust-tags"]).exits(0).derivation().reused);
}

#[test]
fn the_agent_is_asked_again_only_when_the_recipe_itself_stops_working() {
    let cluster = cluster();
    let (preflight, ..) = taught(&cluster, good());
    let renamed = [save(json!({"flags": ["noise"]})), done()];

    cluster.script(|_| Script::new().log("Traceback (most recent call last):").log("ValueError: bad mesh").exit(1));
    assert_eq!(spent(&scripted(&preflight, &renamed, &[accept()]).derive(&job(), &[]).exits(1)), (0, 1));

    cluster.script(|host| match host.pod["spec"]["containers"].to_string().contains("--random-tokens") {
        true => Script::new().log("pretrain.py: error: unrecognized arguments: --random-tokens").exit(2),
        false => trains(host),
    });
    assert_eq!(codes(&preflight.derive(&job(), &[]).exits(1)).last().unwrap(), "LEARNED_RECIPE_FAILED");
    let mended = scripted(&preflight, &renamed, &[accept()]).derive(&job(), &[]).exits(0);
    assert_eq!(spent(&mended), (3, 2));
    assert_says(&prompts(&preflight, &mended, Agent::Generator)[1], &["unrecognized arguments"]);
    assert_eq!((recipes(&preflight).len(), spent(&preflight.derive(&job(), &[]).exits(0))), (1, (0, 1)));
}

#[test]
fn identical_requests_to_a_server_ask_the_agent_once() {
    let cluster = cluster();
    let gate = cluster.hold(trains);
    let server = scripted(&Preflight::new().on(&cluster), &[good(), done()], &[accept()]).serve(&[]);
    let client = server.client();

    let running: Vec<_> = (0..4).map(|_| client.start_derive(&job(), &["--trust-tags"])).collect();
    eventually("all are recorded", || client.run(&["derivations", "list"]).stdout.matches("bigram").count() == 4);
    gate.open();

    let spending = running.into_iter().map(|running| spent(&running.wait().exits(0)));
    assert_eq!(spending.fold((0, 0), |sum, (calls, runs)| (sum.0 + calls, sum.1 + runs)), (3, 1));
    assert_says(&client.derive(&job(), &["--max-turns", "9"]).exits(2).stderr, &["no effect with --server"]);
}
