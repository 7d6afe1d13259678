//! Prints how long a derivation takes that needs no chips: as a whole process, and through `Derive`.

use std::{
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use preflight_testbed::{redis::Redis, tools};

use super::*;
use crate::support::{Preflight, Server, setting, testdata};

const ROUNDS: usize = 21;

fn time(mut command: Command) -> Duration {
    let began = Instant::now();
    assert!(command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success(), "{command:?}");
    began.elapsed()
}

/// A usual manifest, and one of 1 MB.
fn small_and_large() -> [String; 2] {
    let sample = testdata("maxtext-jobset.yaml");
    let variable = |index| format!("                    - {{name: SETTING_{index}, value: {}}}\n", "x".repeat(480));
    let env =
        format!("                  env:\n{}                  resources:", String::from_iter((0..1900).map(variable)));
    [sample.clone(), sample.replace("                  resources:", &env)]
}

/// Another job for each number in place of `{call}`, so that nothing remembered or stored serves twice.
fn numbered(manifest: &str) -> String {
    assert!(manifest.contains("steps="));
    manifest.replace("steps=", "learning_rate={call}e-9 steps=")
}

#[test]
#[ignore = "slow"]
fn static_derivation_against_kubectl() {
    let preflight = Preflight::new();
    for manifest in small_and_large() {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for round in 0..ROUNDS {
            let file = preflight.file("job.yaml", numbered(&manifest).replace("{call}", &round.to_string()));
            let mut kubectl = Command::new(tools::program("kubectl"));
            kubectl
                .env_clear()
                .env("HOME", preflight.home())
                .args(["label", "--local", "-f", &file, "a=b", "-o", "yaml"]);
            theirs.push(time(kubectl));
            ours.push(time(preflight.command(&["derive", &file, "-o", "yaml"])));
        }
        let [ours, theirs] = [ours, theirs].map(median);
        println!(
            "{} bytes: derive {ours:.1?}, kubectl {theirs:.1?}, {:.2}x",
            manifest.len(),
            theirs.div_duration_f64(ours)
        );
    }
}

#[test]
#[ignore = "slow"]
fn other_commands_on_a_small_and_a_large_manifest() {
    let preflight = Preflight::new();
    for manifest in small_and_large() {
        let (file, derivation) = (preflight.file("job.yaml", &manifest), preflight.derive(&manifest, &[]).derivation());
        let edited = preflight.file("edited.yaml", format!("# Edited.\n{}", derivation.preflight.unwrap().manifest));
        for (name, arguments) in [
            ("check", &[&edited, "--source", &file][..]),
            ("lookup", &[&file]),
            ("derivations show", &[&derivation.id]),
            ("derivations report", &[&derivation.id]),
        ] {
            let arguments: Vec<_> = name.split(' ').chain(arguments.iter().copied()).collect();
            let median = median((0..ROUNDS).map(|_| time(preflight.command(&arguments))).collect());
            println!("{} bytes: {name} {median:.1?}", manifest.len());
        }
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    *times.select_nth_unstable(ROUNDS / 2).1
}

/// The callers, the server and Redis share the machine.
#[test]
#[ignore = "slow"]
fn derive_calls_a_second() {
    let calls = setting("BENCH_CALLS", 100);
    let (cluster, redis) = (cluster_with("16x16"), Redis::start());
    let [usual, large] = small_and_large();
    let distinct = numbered(&usual);
    for (store, flags) in [("SQLite", vec![]), ("Redis", vec!["--redis-url", &redis.url()])] {
        let server = Preflight::new().on(&cluster).serve(&flags);
        let before = cluster.pods_run().len();
        println!(
            "{store}, 50 identical requests at once: {}",
            server.client().load(&pinned(JOBSET), "hardware", 50, 50)
        );
        assert_eq!(cluster.pods_run().len() - before, 64);
        cluster.wait_until_empty();
        for (what, manifest, level, calls, callers) in [
            ("reused", &pinned(JOBSET), "hardware", calls, 64),
            ("static, one job", &usual, "static", calls, 64),
            ("static, one job, one caller", &usual, "static", calls / 10, 1),
            ("static, each job new", &distinct, "static", calls / 4, 64),
            ("static, one job of 1 MB", &large, "static", calls / 50, 4),
        ] {
            println!("{store}, {what}: {}", server.client().load(manifest, level, calls, callers));
        }
    }
}

#[test]
#[ignore = "slow"]
fn memory_of_idle_services() {
    let (cluster, redis) = (cluster_with("16x16"), Redis::start());
    let user = Preflight::new().on(&cluster).env("PATH", tools::path_with(&["bwrap", "kubectl", "jq", "yq"]));
    let show = |what: &str, server: &Server| {
        thread::sleep(Duration::from_secs(2));
        let [resident, own] = ["VmRSS", "RssAnon"].map(|field| server.process.megabytes(field).unwrap());
        println!("{what}: {resident} MB resident, of which {own} MB is not mapped from files");
    };
    let library = user.serve(&["--role", "library", "--redis-url", &redis.url()]);
    let user = user.env("PREFLIGHT_LIBRARY_URL", library.url());
    let checker = user.serve_beside(&library, &["--role", "checker"]);
    let generator = user.serve_beside(&library, &["--role", "generator", "--checker-url", &checker.url()]);
    show("library", &library);
    show("checker", &checker);
    show("generator", &generator);
    show("sandbox-executor", &user.serve(&["--role", "sandbox-executor"]));
    show("all four in one process", &Preflight::new().on(&cluster).serve(&[]));
}
