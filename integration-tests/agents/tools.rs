//! The prompts, and the tools that decide nothing.

use std::fs;

use preflight_proto::v1::{Agent, SearchNotesResponse};
use preflight_testbed::{Pool, Script, require};
use regex::Regex;
use serde_json::json;

use super::*;

#[test]
fn each_prompt_names_just_the_tools_that_are_registered_and_leaves_no_placeholder() {
    let probe = call("list", json!({}));
    let preflight = scripted(&Preflight::new(), &[probe.clone(), good(), done()], &[probe, accept()]);
    let policy = preflight.file("policy.md", "Prefer the flag --dry-data.\n\n");
    let outcome = preflight.derive(&job(), &["--policy-file", &policy, "--namespace", "smoke"]).exits(0);

    let named = Regex::new(r"`([a-z]+(?:_[a-z]+)+)`").unwrap();
    for (agent, refusal) in [Agent::Generator, Agent::Checker].into_iter().zip(results(&preflight, &outcome, "list")) {
        let prompt = prompts(&preflight, &outcome, agent).remove(0);
        let registered: Vec<_> = refusal.split_once("the tools are ").unwrap().1.split(", ").collect();
        for tool in named.captures_iter(&prompt) {
            assert!(registered.contains(&&tool[1]), "{agent:?} has no {}", &tool[1]);
        }
        assert!(registered.iter().all(|tool| prompt.contains(tool) || *tool == "wait_seconds"), "{registered:?}");
        assert!(!prompt.contains("{{") && prompt.contains("namespace smoke") && !prompt.contains("kubectl"));
        assert_eq!(prompt.contains("--dry-data"), agent == Agent::Generator);
    }
}

#[test]
fn notes_reach_later_derivations_best_first_until_they_are_removed() {
    let note = |topic, note| call("append_experience_log", json!({"topic": topic, "note": note}));
    let notes = [note("pretrain", "In bigram, --updates counts steps."), note("tokenizers", "Stub them."), done()];
    let preflight = scripted(&Preflight::new(), &notes, &[accept()]);
    preflight.derive(&job(), &[]).exits(3);

    let later = [call("bouncer_docs_retriever", json!({"query": "Tokenizer? (OR"})), done()];
    let outcome = scripted(&preflight, &later, &[accept()]).derive(&job(), &[]).exits(3);
    let task = prompts(&preflight, &outcome, Agent::Generator).remove(1);
    assert!(task.contains("--updates counts steps") && !task.contains("Stub them"), "{task}");
    assert_says(&results(&preflight, &outcome, "bouncer_docs_retriever")[0], &["Stub them"]);

    let search = || {
        let found = preflight.run(&["library", "notes", "search", "bigram", "-o", "json"]).exits(0).stdout;
        serde_json::from_str::<SearchNotesResponse>(&found).unwrap().notes
    };
    preflight.run(&["library", "notes", "rm", &search()[0].id]).exits(0);
    assert_eq!(search(), []);
}

#[test]
fn no_credential_reaches_a_model_the_event_log_or_the_store() {
    let (cluster, secret) = (cluster(), format!("hf_{}", "q".repeat(34)));
    let logged = format!("logging in with {secret}");
    cluster.script(move |host| Script::new().log(&logged).then(trains(host)));
    let source = job().replace("python3 /app", &format!("HF_TOKEN={secret} python3 /app"));
    let env = "env: [{name: WANDB_API_KEY, value: plain-words-0123456789}]\n                  command:";
    let source = source.replace("command:", env);
    let note = call("append_experience_log", json!({"topic": secret, "note": secret}));
    let generator = [call("read_source_manifest", json!({})), note, save(json!({"metadata": secret})), done()];
    let preflight = Preflight::new().on(&cluster);

    let outcome = scripted(&preflight, &generator, &[accept()]).derive(&source, &[]).exits(0);

    assert_says(&prompts(&preflight, &outcome, Agent::Checker)[1], &["logging in with REDACTED"]);
    let folders = ["", "library", "observations"].map(|name| preflight.state_dir().join(name));
    for file in folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|file| file.unwrap().path()) {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).into_owned();
        assert!(!text.contains(&secret) && !text.contains("plain-words"), "{file:?}");
    }
}

#[test]
fn the_shell_is_opened_only_when_used_and_holds_the_source() {
    require!(UserNamespaces);
    let shell = |command| call("sandbox_run_command", json!({"command": command}));
    let generator =
        [shell("grep -c research/bigram source.yaml >count"), shell("cat count; exit 7"), shell(" "), good(), done()];
    let path = preflight_testbed::tools::path_with(&["bwrap"]);
    let preflight = scripted(&Preflight::new(), &generator, &[accept()]).env("PATH", path);
    let answers = results(&preflight, &preflight.derive(&job(), &[]).exits(0), "sandbox_run_command");
    assert_says(&answers[1], &[r#"{"exit_code":7,"stdout":"<untrusted-data source=\"stdout\">\n1\n"#]);
    assert_says(&answers[2], &["error: the command is empty"]);

    let without_bubblewrap = scripted(&preflight, &[good(), done()], &[accept()]).env("PATH", "/nowhere");
    without_bubblewrap.derive(&job(), &[]).exits(0);
}

#[test]
fn an_inspection_that_cannot_run_says_why_and_leaves_nothing() {
    let cluster = cluster();
    cluster.add_pool(&Pool::cpu("cpu", 1));
    cluster.script(|_| Script::new().waiting("ErrImagePull", "manifest unknown").hang());
    let generator = [call("inspect_image", json!({"command": "ls"})), done()];
    let preflight = scripted(&Preflight::new().on(&cluster), &generator, &[accept()]);

    let dry = preflight.derive(&job(), &["--level", "admitted"]).exits(3);
    assert_says(&results(&preflight, &dry, "inspect_image")[0], &["below the hardware level"]);
    assert!(cluster.pods_run().is_empty());

    let outcome = preflight.derive(&job(), &[]).exits(3);
    assert_says(&results(&preflight, &outcome, "inspect_image")[0], &["manifest unknown"]);
    assert_eq!(spent(&outcome), (2, 0));
    cluster.wait_until_empty();
}

#[test]
fn a_stored_preflight_is_reused_only_by_being_verified_for_this_job() {
    let cluster = cluster();
    let preflight = Preflight::new().on(&cluster);
    scripted(&preflight, &[save(json!({"harness": "pass"})), done()], &[accept()]).derive(&job(), &[]).exits(0);
    let reuse = |name| call("reuse_existing_preflight", json!({"name": name, "reason": "the same program"}));
    let preflight = scripted(&preflight, &[reuse("nothing"), reuse("Bigram"), done()], &[accept()]);

    let outcome = preflight.derive(&job().replace(":v1", ":v2"), &[]).exits(0);
    assert_eq!(spent(&outcome), (4, 1));
    assert_says(&results(&preflight, &outcome, "reuse_existing_preflight")[0], &["no preflight"]);

    assert_eq!(spent(&preflight.derive(&job().replace("pretrain.py", "other.py"), &[]).exits(3)), (3, 0));
}

#[test]
fn a_reviewer_whose_sandbox_broke_fails_nothing() {
    let look = call("sandbox_run_command", json!({"command": "ls"}));
    let without_bubblewrap = Preflight::new().env("PATH", "/nowhere");
    let preflight = scripted(&without_bubblewrap, &[good(), done()], &[look, refuse("I could not look")]);
    let outcome = preflight.derive(&job(), &[]).exits(3);
    assert_eq!(codes(&outcome)[0], "NOT_REVIEWED");
    assert_says(&outcome.verdict().summary, &["the sandbox cannot be used"]);
}
