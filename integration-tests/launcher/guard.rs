//! The guard makes the trainer's failure the container's.

use std::time::Duration;

use preflight_testbed::require;

use super::{Ending, Slice, USES_JAX, image};

fn guarded(script: &str) -> Ending {
    let script = script.replace("GOOD", &format!("launch -c {USES_JAX}")).replace("BAD", "launch -c 'exit(3)'");
    let slice = Slice::tpu(1, 1).env("SCRIPT", &script.replace('$', "$$"));
    slice.run_one(&image("jax-old"), "echo input | sh /preflight/guard.sh run bash -c \"$SCRIPT\"")
}

#[test]
fn a_finished_trainer_passes_with_its_input_intact() {
    require!(UserNamespaces);
    let ending = guarded("read -r line; echo \"read $line\"; (GOOD | tee log) & wait");
    assert_eq!((ending.code, ending.evidence.len()), (0, 1), "{}", ending.log);
    ending.assert_logs("read input");
}

#[test]
fn a_failure_that_the_command_swallows_fails() {
    require!(UserNamespaces);
    for script in [
        "BAD | tee log",
        "BAD; exit 0",
        "BAD || GOOD",
        "launch -c 'print(\"no accelerator\")' || true",
        "launch -c 'import os; os._exit(0)'",
        "launch -c 'import atexit, jax, os; jax.devices(); atexit.register(os.abort)' | cat",
        "mkfifo up; launch -c 'import time; open(\"up\", \"w\").close(); time.sleep(600)' & cat up",
    ] {
        let ending = guarded(script);
        assert_eq!(ending.code, 87, "{script}:\n{}", ending.log);
        ending.assert_logs("\nPREFLIGHT_GUARD: the command exited 0, but its trainer failed");
    }
}

#[test]
fn a_command_that_never_reaches_its_trainer_fails() {
    require!(UserNamespaces);
    let ending = guarded("false && GOOD; echo done");
    assert_eq!(ending.code, 87);
    ending.assert_logs("PREFLIGHT_GUARD: the command exited 0 without running its trainer");
}

#[test]
fn the_commands_own_failure_keeps_its_status() {
    require!(UserNamespaces);
    assert_eq!((guarded("BAD").code, guarded("GOOD; exit 9").code), (3, 9));
}

#[test]
fn a_marked_command_counts_as_a_launcher() {
    require!(UserNamespaces);
    let marked = |command| guarded(&format!("sh /preflight/guard.sh mark {command} | cat")).code;
    assert_eq!((marked("true"), marked("false")), (0, 87));
}

#[test]
fn as_process_1_it_ends_on_sigterm() {
    require!(UserNamespaces);
    let command = ["sh", "/preflight/guard.sh", "run", "sh", "-c", "trap '' TERM; kill -TERM 1; sleep 600"];
    let pods = Slice::tpu(1, 1).job(&command).timeout(Duration::from_secs(120)).run(&image("python"));
    assert_eq!(Ending::of(&pods[0]).code, 143);
}
