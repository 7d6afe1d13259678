//! Runs a pinned program, fetching it if need be: `cargo run --example tool -- ruff check`.

use std::{env, os::unix::process::CommandExt, process::Command};

fn main() {
    let mut arguments = env::args().skip(1);
    let name = arguments.next().expect("usage: tool PROGRAM [ARGUMENT...]");
    let error = Command::new(preflight_testbed::tools::program(&name)).args(arguments).exec();
    panic!("cannot run {name}: {error}");
}
