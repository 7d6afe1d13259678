//! Prints how long a command takes through the service, beside a fresh bubblewrap for each.

use std::process::Command;

use preflight_testbed::{require, tools};

use crate::support::{binary, example, setting};

#[test]
#[ignore = "slow"]
fn a_command_against_a_fresh_bubblewrap() {
    require!(UserNamespaces);
    let path = format!("{}:/usr/bin:/bin", tools::program("bwrap").parent().unwrap().display());
    let rounds = setting("BENCH_CALLS", 20u32).min(500).to_string();
    let output =
        Command::new(example("sandbox-benchmark")).arg(binary()).args(["--rounds", &rounds]).env("PATH", path).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    print!("{}", String::from_utf8_lossy(&output.stdout));
}
