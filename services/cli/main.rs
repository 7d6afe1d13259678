//! The `preflight` command.

mod judge;
mod sandbox;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Judge a run's saved observations again, offline.
    Judge(judge::Args),
    /// Run commands in a jailed shell.
    Sandbox(sandbox::Args),
}

fn main() -> ExitCode {
    if let Some(code) = preflight_sandbox_executor::run_if_agent() {
        return code;
    }
    match Cli::parse().command {
        Command::Judge(args) => judge::run(&args),
        Command::Sandbox(args) => sandbox::run(&args),
    }
}
