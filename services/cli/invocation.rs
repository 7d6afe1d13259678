//! Reads the command line: under the name that it was called by, and with the config file behind it.

use std::{env, ffi::OsString, path::Path};

use clap::{Command, Parser};

use crate::{
    config::Config,
    failure::{Failure, Result},
};

/// kubectl runs the program of this name for `kubectl preflight`.
const PLUGIN: &str = "kubectl-preflight";

/// Like clap, it ends the process for help and for wrong usage.
pub fn parse<T: Parser>() -> Result<T> {
    let mut words: Vec<OsString> = env::args_os().collect();
    let is_plugin = words.first().and_then(|program| Path::new(program).file_name()).is_some_and(|it| it == PLUGIN);
    let mut grammar = if is_plugin { as_plugin(T::command()).bin_name("kubectl preflight") } else { T::command() };
    let mut matches = grammar.try_get_matches_from_mut(&words).unwrap_or_else(|error| error.exit());
    if let Some(config) = Config::find(&matches)? {
        let end_of_flags = words.iter().position(|word| word == "--").unwrap_or(words.len());
        words.splice(end_of_flags..end_of_flags, config.flags(T::command(), &matches)?);
        matches = grammar.try_get_matches_from(words).map_err(|error| {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            Failure::usage(cause).concerning(config.path.display())
        })?;
    }
    T::from_arg_matches_mut(&mut matches).map_err(Failure::usage)
}

/// Examples are written as they would be typed.
fn as_plugin(command: Command) -> Command {
    let examples =
        command.get_after_help().map(|help| help.to_string().replace("  preflight ", "  kubectl preflight "));
    examples.into_iter().fold(command, Command::after_help).mut_subcommands(as_plugin)
}
