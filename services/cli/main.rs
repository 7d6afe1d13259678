//! The `preflight` command.

mod agents;
mod cluster;
mod commands;
mod config;
mod controller;
mod failure;
mod flags;
mod heap;
mod html;
mod input;
mod installation;
mod invocation;
mod junit;
mod replicas;
mod signals;
mod store;
mod telemetry;
mod terminal;
mod token;
mod wiring;

use std::{process::ExitCode, thread};

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime;

use crate::{
    commands::{certificates, completion, derivations, derive, doctor, judge, library, lookup, sandbox, serve},
    failure::{Failure, Result},
    flags::{Format, Globals},
    telemetry::Telemetry,
};

/// Derives a smoke test of one slice from a production training job, and verifies it.
#[derive(Parser)]
#[command(
    name = "preflight",
    version,
    after_help = "\
Examples:
  preflight derive job.yaml                  derive and check, with no cluster
  preflight derive job.yaml --context test   also run one slice there
  preflight library list                     what has passed on hardware
  preflight doctor --context test            what is missing, if anything

Exit codes: 0 passed at the level asked, 1 failed, 2 usage or refused input, 3 inconclusive."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

#[derive(Subcommand)]
enum Command {
    /// Derive a job's preflight, and verify it
    #[command(after_help = "\
Examples:
  preflight derive job.yaml
  preflight derive job.yaml -o yaml > preflight.yaml
  preflight derive job.yaml --context test && kubectl apply -f job.yaml
  preflight derive jobset/llama --context test --source-namespace training
  helm template ./chart | preflight derive - --workload trainer")]
    Derive(derive::DeriveArgs),
    /// Judge a preflight that someone else wrote
    #[command(after_help = "Example:\n  preflight check preflight.yaml --source job.yaml")]
    Check(derive::CheckArgs),
    /// Run a stored preflight now, whatever passed before
    #[command(after_help = "Example:\n  preflight run llama-preflight --context test")]
    Run(derive::RunArgs),
    /// Say which stored preflights fit a job, and how near ones differ
    #[command(after_help = "Example:\n  preflight lookup job.yaml")]
    Lookup(lookup::Args),
    /// The preflights that have passed on hardware
    #[command(
        subcommand,
        after_help = "\
Examples:
  preflight library search llama 16x16
  preflight library show llama-preflight -o yaml"
    )]
    Library(library::Command),
    /// The history of derivations
    #[command(subcommand)]
    #[command(after_help = "Examples:\n  preflight derivations list\n  preflight derivations show ID")]
    Derivations(derivations::Command),
    /// Offer the services over gRPC
    #[command(after_help = "\
Examples:
  preflight serve --context test
  preflight serve --role generator,checker --library-url https://library:50051 --token-file token")]
    Serve(Box<serve::Args>),
    /// Judge a run's saved observations again, offline
    Judge(judge::Args),
    /// Run commands in a jailed shell
    #[command(after_help = "Examples:\n  preflight sandbox exec pwd\n  preflight sandbox shell")]
    Sandbox(sandbox::Args),
    /// Check an installation, and name each remedy
    Doctor(doctor::Args),
    /// Make or renew the certificates and secrets that `kubectl apply -k deploy` needs
    Certificates(certificates::Args),
    /// Print a script that completes commands and flags in a shell
    Completion(completion::Args),
}

fn main() -> ExitCode {
    if let Some(code) = preflight_sandbox_executor::run_if_agent() {
        return code;
    }
    terminal::heed_no_color();
    invocation::parse().and_then(|cli| run(&cli)).unwrap_or_else(Failure::report)
}

fn run(Cli { command, globals }: &Cli) -> Result {
    let serving = matches!(command, Command::Serve(_));
    let telemetry = match command {
        Command::Serve(args) => Telemetry::of_service(&args.telemetry)?,
        _ => Telemetry::of_command()?,
    };
    // Worker threads pay off only where many hosts or callers are served at once.
    let busy = serving || globals.cluster.given().is_some();
    if !busy {
        heap::keep_for_reuse();
    }
    if matches!(command, Command::Derive(_) | Command::Check(_) | Command::Lookup(_)) && globals.server.is_none() {
        thread::Builder::new().spawn(preflight_core::warm_up).ok();
    }
    let mut builder = if busy { runtime::Builder::new_multi_thread() } else { runtime::Builder::new_current_thread() };
    let runtime = builder.enable_all().build().map_err(Failure::unable)?;
    let result = match command {
        Command::Derive(args) => runtime.block_on(derive::derive(args, globals)),
        Command::Check(args) => runtime.block_on(derive::check(args, globals)),
        Command::Run(args) => runtime.block_on(derive::run(args, globals)),
        Command::Lookup(args) => runtime.block_on(lookup::run(args, globals)),
        Command::Library(command) => runtime.block_on(library::run(command, globals)),
        Command::Derivations(command) => runtime.block_on(derivations::run(command, globals)),
        Command::Serve(args) => runtime.block_on(serve::run(args, globals)),
        Command::Judge(args) => judge::run(args, globals),
        Command::Sandbox(args) => runtime.block_on(sandbox::run(args, globals)),
        Command::Doctor(args) => runtime.block_on(doctor::run(args, globals)),
        Command::Certificates(args) => runtime.block_on(certificates::run(args, globals)),
        Command::Completion(args) => completion::run(args, Cli::command()),
    };
    telemetry.finish(runtime);
    if let (Command::Derive(_) | Command::Check(_) | Command::Run(_), Format::Junit, Err(failure)) =
        (command, globals.output, &result)
    {
        junit::print_failure(failure).ok();
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_it_would_accept() {
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map_or_default(ToString::to_string);
            let examples: Vec<_> = help.lines().filter_map(|line| line.strip_prefix("  preflight ")).collect();
            assert!(!examples.is_empty(), "the help of `{command}` has no example");
            for example in examples {
                let words = example.split(' ').take_while(|word| !["", ">", "|", "&&"].contains(word));
                Cli::try_parse_from(["preflight"].into_iter().chain(words)).unwrap_or_else(|error| panic!("{error}"));
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn every_command_in_the_manual_would_be_accepted() {
        let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
        let manual: String = pages.filter_map(|page| std::fs::read_to_string(page.unwrap().path()).ok()).collect();
        let manual = manual.replace("\\\n", " ");
        let blocks = manual.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        let commands: Vec<_> = blocks.flat_map(str::lines).filter(|line| line.starts_with("preflight ")).collect();
        assert!(commands.len() > 30);
        for command in commands {
            let words = shlex::split(command).unwrap();
            let words = words.iter().take_while(|word| ![">", "|", "&", "&&"].contains(&word.as_str()));
            Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{command}\n{error}"));
        }
    }

    #[test]
    fn every_flag_of_the_main_commands_has_its_variable_and_is_in_the_manual() {
        let page = |name| std::fs::read_to_string(format!("{}/docs/{name}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let manual = ["cli", "sandbox", "agentcore", "agentcore-images", "controller"].map(page).concat();
        let mut cli = Cli::command();
        cli.build();
        for name in ["derive", "check", "run", "lookup", "serve", "doctor"] {
            for flag in cli.find_subcommand(name).unwrap().get_arguments() {
                let Some(long) = flag.get_long().filter(|long| *long != "help") else { continue };
                let variable = format!("PREFLIGHT_{}", long.replace('-', "_").to_uppercase());
                assert_eq!(flag.get_env(), Some(variable.as_ref()));
                assert!(manual.contains(&format!("--{long}")), "--{long} is not in the manual");
            }
        }
    }
}
