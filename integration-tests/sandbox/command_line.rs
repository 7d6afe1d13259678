//! `preflight sandbox`, as users type it.

use std::fs;

use preflight_sandbox_executor::registry::BACKENDS;
use preflight_testbed::process::eventually;
use serde_json::{Value, json};

use super::rig::{Backend, marker, named, sleeper};
use crate::support::{Preflight, repository};

#[test]
fn exec_prints_a_json_line_for_each_command_and_leaves_nothing() {
    let Some(backend) = Backend::find("bwrap") else { return };
    let commands = ["echo a > file", "cat file; echo b >&2; exit 4", "seq 9999"];
    let outcome = backend.preflight().run(&[&["sandbox", "exec", "-o", "json"], &commands[..]].concat()).exits(0);
    let lines: Vec<Value> = outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let fields =
        |line: &Value| json!(["exitCode", "stdout", "stderr", "timedOut", "truncated"].map(|name| &line[name]));
    assert_eq!(fields(&lines[0]), json!([0, "", "", false, false]));
    assert_eq!(fields(&lines[1]), json!([4, "a\n", "b\n", false, false]));
    assert_eq!((lines.len(), &lines[2]["truncated"], &*outcome.stderr), (3, &json!(true), ""));
    assert_eq!(backend.temporary_files(), [""; 0]);
}

#[test]
fn exec_as_text_runs_every_command_and_exits_1_if_one_failed() {
    let Some(backend) = Backend::find("bwrap") else { return };
    let preflight = backend.preflight();
    let outcome = preflight.run(&["sandbox", "exec", "echo a; echo b >&2; exit 3", "echo c"]).exits(1);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("a\nc\n", "b\nerror: the command exited with 3\n"));
    let late = preflight.run(&["sandbox", "exec", "--sandbox-timeout", "100ms", "sleep 600"]).exits(1);
    assert!(late.stderr.contains("out of time"));
}

#[test]
fn bad_arguments_are_usage_errors() {
    for (arguments, reason) in [
        (&["exec"][..], "COMMAND"),
        (&["exec", " "], "empty"),
        (&["exec", "--sandbox", "chroot", "true"], "bwrap, docker"),
        (&["exec", "--sandbox-timeout", "2h", "true"], "at most 1h"),
        (&["exec", "--max-sandboxes", "0", "true"], "--max-sandboxes"),
        (&["cleanup", "--min-age=-1h"], "negative"),
    ] {
        let outcome = Preflight::new().run(&[&["sandbox"], arguments].concat()).exits(2);
        assert!(outcome.stderr.contains(reason), "{outcome:#?}");
    }
}

#[test]
fn no_jail_warns_every_time_here_and_through_a_server() {
    let Some(backend) = Backend::find("none") else { return };
    let executor = backend.serve(&[]);
    for preflight in [backend.preflight(), executor.server.client(), executor.server.client()] {
        let outcome = preflight.run(&["sandbox", "exec", "echo ran"]).exits(0);
        assert_eq!((&*outcome.stdout, outcome.stderr.matches("no jail").count()), ("ran\n", 1));
    }
    assert_eq!(backend.temporary_files(), [""; 0]);
}

#[test]
fn a_caller_cannot_choose_the_servers_backend() {
    let Some(backend) = Backend::find("bwrap") else { return };
    let executor = backend.serve(&[]);
    let client = executor.server.client();
    assert_eq!(client.run(&["sandbox", "exec", "pwd"]).exits(0).stdout, "/workspace\n");
    assert!(client.run(&["sandbox", "exec", "--sandbox", "none", "pwd"]).exits(2).stderr.contains("--server"));
}

#[test]
fn help_the_listing_and_the_manual_all_follow_the_registry() {
    let preflight = Preflight::new();
    let help = preflight.run(&["sandbox", "exec", "--help"]).exits(0).stdout;
    let listing = preflight.run(&["sandbox", "backends"]).exits(0).stdout;
    let json: Value = serde_json::from_str(&preflight.run(&["sandbox", "backends", "-o", "json"]).stdout).unwrap();
    let manual = fs::read_to_string(repository("docs/sandbox.md")).unwrap();
    for (index, entry) in BACKENDS.iter().enumerate() {
        assert!(help.contains(entry.summary) && listing.contains(entry.summary));
        assert_eq!(json["backends"][index]["name"], entry.name);
        assert!(manual.contains(&format!("| `{}` |", entry.name)), "{} is not in the manual", entry.name);
    }
    for flag in help.split_whitespace().filter(|word| word.starts_with("--") && word.contains("sandbox")) {
        assert!(manual.contains(flag), "{flag} is not in the manual");
    }
}

#[test]
fn shell_reads_a_piped_script() {
    let Some(backend) = Backend::find("bwrap") else { return };
    let preflight = backend.preflight();
    assert_eq!(preflight.run_with_input(&["sandbox", "shell"], "cd /tmp\npwd").exits(0).stdout, "/tmp\n");
    preflight.run_with_input(&["sandbox", "shell"], "exit 9\n").exits(1);
}

#[test]
fn an_interrupted_exec_ends_its_command_and_leaves_nothing() {
    let Some(backend) = Backend::find("none") else { return };
    let marker = marker();
    let running = backend.preflight().spawn(&["sandbox", "exec", &sleeper(&marker)]);
    eventually("the command runs", || !named(&marker).is_empty());
    running.signal(libc::SIGINT);
    running.wait().exits(3);
    assert_eq!((named(&marker), backend.temporary_files()), (vec![], vec![]));
}

#[test]
fn cleanup_spares_what_is_in_use_young_or_not_ours() {
    let Some(backend) = Backend::find("none") else { return };
    let (_live, mut sandbox) = backend.open(&[]);
    let (killed, _lost) = backend.open(&[]);
    drop(killed);
    let stranger = backend.temporary.path().join("another-programs-folder");
    fs::create_dir(&stranger).unwrap();

    // With no engine, there are no containers to look at.
    let preflight = backend.preflight().env("DOCKER_HOST", format!("unix://{}/missing", stranger.display()));
    let cleanup = |flags: &[&str]| preflight.run(&[&["sandbox", "cleanup"], flags].concat()).exits(0).stdout;
    cleanup(&[]);
    assert_eq!(cleanup(&["--min-age", "0", "--dry-run"]).matches("preflight-sandbox-").count(), 1);
    assert_eq!(backend.temporary_files().len(), 3);
    cleanup(&["--min-age", "0"]);
    assert_eq!((backend.temporary_files().len(), stranger.exists()), (2, true));
    sandbox.ok("echo > file");
}

#[test]
fn a_stopped_docker_fails_cleanup_only_for_those_who_use_it() {
    let Some(backend) = Backend::find("none") else { return };
    let socket = backend.temporary.path().join("socket");
    drop(std::os::unix::net::UnixListener::bind(&socket).unwrap());
    let preflight = backend.preflight().env("DOCKER_HOST", format!("unix://{}", socket.display()));
    preflight.run(&["sandbox", "cleanup"]).exits(0);
    let outcome = preflight.run(&["sandbox", "cleanup", "--sandbox", "docker"]).exits(3);
    assert!(format!("{}{}", outcome.stdout, outcome.stderr).contains("Start Docker"), "{outcome:#?}");
}

#[test]
fn cleanup_removes_what_a_killed_image_build_left() {
    let Some(backend) = Backend::find("none") else { return };
    fs::create_dir_all(backend.temporary.path().join("preflight-sandbox-image-killed/context")).unwrap();
    let preflight =
        backend.preflight().env("DOCKER_HOST", format!("unix://{}/none", backend.temporary.path().display()));
    preflight.run(&["sandbox", "cleanup", "--min-age", "0"]).exits(0);
    assert_eq!(backend.temporary_files(), [""; 0]);
}
