//! Prints how long a command takes through the service, beside a fresh bubblewrap for each.

use std::process::Command;

use preflight_testbed::{process::run, require, tools};

use crate::support::{binary, example, setting};

#[test]
#[ignore = "slow"]
fn a_command_against_a_fresh_bubblewrap() {
    require!(UserNamespaces);
    let rounds = setting("BENCH_CALLS", 20u32).min(500).to_string();
    let mut benchmark = Command::new(example("sandbox-benchmark"));
    print!("{}", run(benchmark.arg(binary()).args(["--rounds", &rounds]).env("PATH", tools::path_with(&["bwrap"]))));
}
