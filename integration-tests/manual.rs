//! The manual's commands work, and its links lead somewhere.
//!
//! A block that needs AWS, a hosted model, a compiler or another machine is not run. The binary's own tests still hold
//! each of its commands to the command line's grammar.

use std::{fs, os::unix::fs::symlink};

use preflight_testbed::{Cluster, Host, Options, Pool, Script, process::free_ports, redis::Redis, require, tools};
use regex::Regex;

use crate::{
    agents,
    support::{Preflight, page, repository, testdata},
};

/// The tests of their subjects follow these pages.
const FOLLOWED_ELSEWHERE: [&str; 3] = ["docs/clients.md", "docs/controller.md", "docs/operations.md"];
const OUT_OF_REACH: [&str; 8] =
    ["agentcore", "aws ", "sandbox cleanup", "--provider", "cargo ", "integration-tests/", "example.com", ".example:"];

/// A user waits for a server to start, and ends it afterwards.
const PRELUDE: &str = r#"
preflight() {
  [ "$1" = serve ] || { command preflight "$@"; return; }
  (exec preflight "$@") >serve.log 2>&1 &
  trap "kill $!; wait" EXIT
  until grep -qs Serving serve.log; do kill -0 $! || { cat serve.log; exit 1; }; sleep 0.1; done
}
"#;

fn pages() -> Vec<String> {
    let names = fs::read_dir(repository("docs")).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let pages = names.filter(|name| name.ends_with(".md")).map(|name| format!("docs/{name}"));
    pages.chain(["README.md".to_owned()]).collect()
}

/// A cluster whose context is `test`, with a JobSet `llama` in the namespace `training`.
fn cluster(job: &str) -> Cluster {
    let cluster = Cluster::start_with(&Options { fast: true });
    cluster.add_pool(&Pool::tpu("v5e", "tpu-v5-lite-podslice", "2x4"));
    cluster.add_pool(&Pool::cpu("cpu", 1));
    cluster.script(|host| match host.chips {
        0 => Script::new(),
        _ => Script::new().log(Host::step_line(0)).log("update 1 of 1: loss 4.2").evidence(&host.evidence()),
    });
    cluster.add_namespace("training");
    cluster.add_namespace("preflight-system");
    cluster.define("jobset.x-k8s.io/v1alpha2", "JobSet");
    cluster.apply(job);
    cluster
}

#[test]
fn every_block_of_commands_runs() {
    require!(UserNamespaces);
    let job = testdata("maxtext-jobset.yaml").replace(": 64", ": 2").replace("16x16", "2x4");
    let job = job.replace("name: llama-70b", "name: llama");
    let (cluster, redis) = (cluster(&job), Redis::start());
    let kubeconfig = fs::read_to_string(cluster.kubeconfig()).unwrap().replace("\"testbed\"", "\"test\"");

    // Each block starts with this user's history: a pass, and a learned recipe.
    let earlier = Preflight::new().on(&cluster);
    let passed = earlier.derive(&job, &[]).exits(0).derivation();
    let observed = fs::read_dir(earlier.state_dir().join("observations")).unwrap().next().unwrap().unwrap().path();
    agents::with_transcripts(&earlier).derive(&agents::job(), &[]).exits(0);
    let recipe = agents::recipes(&earlier).remove(0).name;
    let history = format!("cp -r {} \"$PREFLIGHT_STATE_DIR\"", earlier.state_dir().display());

    let mut ran = 0;
    for name in pages().iter().filter(|name| !FOLLOWED_ELSEWHERE.contains(&name.as_str())) {
        for block in page::commands(&page::read(name)) {
            let mut script = block.replace("cargo run --locked --", "preflight");
            script = script.replace("cargo install --locked --path .\n", "").replace(" &\n", "\n");
            if OUT_OF_REACH.iter().any(|word| script.contains(word)) {
                continue;
            }
            let [grpc, metrics, collector] = free_ports().map(|port| format!("127.0.0.1:{port}"));
            for (written, here) in [
                (r"\bNAME\b", passed.stored_name.as_str()),
                (r"\bRECIPE\b", &recipe),
                (r"\bID\b", &passed.id),
                (r"\S+/observations/\S+", observed.to_str().unwrap()),
                ("redis://localhost", &redis.url()),
                ("127.0.0.1:50051", &grpc),
                ("127.0.0.1:9090", &metrics),
                ("localhost:4318", &collector),
            ] {
                script = Regex::new(written).unwrap().replace_all(&script, here).into_owned();
            }
            let user = Preflight::new().env("PREFLIGHT_LISTEN", &grpc);
            let user = user.clone().env("KUBECONFIG", user.file("kubeconfig", &kubeconfig));
            user.file("job.yaml", &job);
            user.file("webhook.txt", "https://chat.example/hook");
            symlink(repository("testdata"), user.home().join("testdata")).unwrap();
            let path = tools::path_with(&["kubectl", "grpcurl", "jq"]);
            let ended = user.shell(&format!("{history}\n{PRELUDE}\n{script}"), &path);
            assert_eq!(ended.code, Some(0), "{name}:\n{script}\n{}\n{}", ended.stdout, ended.stderr);
            ran += 1;
        }
    }
    assert!(ran >= 12, "only {ran} blocks ran");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_readme_lists_every_page() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
    };
    let mut broken = Vec::new();
    for name in pages() {
        for found in link.captures_iter(&page::read(&name)) {
            let own = repository(&name);
            let target = if found[1].is_empty() { own } else { own.with_file_name(&found[1]) };
            let has = |wanted: &str| {
                fs::read_to_string(&target).unwrap().lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            if !target.exists() || found.get(2).is_some_and(|wanted| !has(wanted.as_str())) {
                broken.push(format!("{name}: {}", &found[0]));
            }
        }
        if name != "README.md" && !page::read("README.md").contains(&format!("({name})")) {
            broken.push(format!("README.md does not list {name}"));
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
