//! The config file: flags by their long names, for when neither the command line nor a variable gives them.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, parser::ValueSource};
use preflight_core::yaml;
use serde_json::{Map, Value};

use crate::{
    failure::{Failure, Result},
    input,
};

/// The headings of the flags that a server's operator sets, and a client may not.
const OPERATORS: [&str; 6] = ["Cluster", "Operator", "Store", "Models", "Sandbox", "AgentCore"];
/// Flags that belong to one command line: with a `request-id` on file, say, every job would be the same request.
const NOT_SETTINGS: [&str; 3] = ["config", "source", "request-id"];

pub struct Config {
    pub path: PathBuf,
    settings: Map<String, Value>,
}

impl Config {
    /// The file that was named, or else the user's own. Never one in the working folder, which may be a stranger's
    /// checkout: a config file can name a cluster, and where tokens are sent.
    pub fn find(matches: &ArgMatches) -> Result<Option<Self>> {
        let usual = || {
            let named = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
            let path = named.or_else(|| Some(env::home_dir()?.join(".config")))?.join("preflight/config.yaml");
            Some(path).filter(|path| path.is_absolute() && path.exists())
        };
        let Some(path) = matches.get_one::<PathBuf>("config").cloned().or_else(usual) else { return Ok(None) };
        let read = || Result::Ok(yaml::read_as::<Option<_>>(&input::text(&path)?)?.unwrap_or_default());
        Ok(Some(Self { settings: read().map_err(|failure| failure.concerning(path.display()))?, path }))
    }

    /// The words to add to a command line.
    pub fn flags(&self, mut grammar: Command, matches: &ArgMatches) -> Result<Vec<OsString>> {
        let refuse = |cause| Failure::usage(cause).concerning(self.path.display());
        grammar.build();
        let known = keys(&grammar);
        if let Some(key) = self.settings.keys().find(|key| !known.contains(key.as_str())) {
            let near = similar::get_close_matches(key.as_str(), &Vec::from_iter(known), 1, 0.7).concat();
            let hint =
                if near.is_empty() { "keys are the long names of flags".into() } else { format!("is it `{near}`?") };
            return Err(refuse(format!("`{key}` is not a setting; {hint}")));
        }

        let (mut command, mut matches) = (&grammar, matches);
        while let Some((inner, own)) =
            matches.subcommand().and_then(|(it, own)| Some((command.find_subcommand(it)?, own)))
        {
            (command, matches) = (inner, own);
        }
        let is_given = |id: &str| matches.value_source(id).is_some_and(|source| source != ValueSource::DefaultValue);
        let mut words = Vec::new();
        for flag in command.get_arguments().filter(|flag| !is_given(flag.get_id().as_str())) {
            let Some((key, value)) = flag.get_long().and_then(|long| self.settings.get_key_value(long)) else {
                continue;
            };
            let heading = flag.get_help_heading().unwrap_or_default();
            let overruled = is_given("server") && OPERATORS.iter().any(|start| heading.starts_with(start));
            if !overruled && (command.get_name(), key.as_str()) != ("serve", "server") {
                words.extend(self.spell(flag, key, value).map_err(|expected| refuse(format!("`{key}` {expected}")))?);
            }
        }
        Ok(words)
    }

    fn spell(&self, flag: &Arg, key: &str, value: &Value) -> std::result::Result<Vec<OsString>, &'static str> {
        let word = |value: &Value| {
            let text = match value {
                Value::String(text) => text.clone(),
                Value::Number(_) | Value::Bool(_) => value.to_string(),
                _ => return Err("must be text or a number"),
            };
            let mut word = OsString::from(format!("--{key}="));
            word.push(if flag.get_value_hint() == ValueHint::AnyPath { self.locate(&text) } else { text.into() });
            Ok(word)
        };
        match (flag.get_action(), value) {
            (_, Value::Null) | (ArgAction::SetTrue, Value::Bool(false)) => Ok(Vec::new()),
            (ArgAction::SetTrue, Value::Bool(true)) => Ok(vec![format!("--{key}").into()]),
            (ArgAction::SetTrue, _) => Err("must be true or false"),
            (ArgAction::Append, Value::Array(values)) => values.iter().map(word).collect(),
            _ => Ok(vec![word(value)?]),
        }
    }

    /// A path means the same wherever the command is typed, as in a kubeconfig.
    fn locate(&self, path: &str) -> PathBuf {
        let at_home = path.strip_prefix("~/").and_then(|rest| Some(env::home_dir()?.join(rest)));
        at_home.unwrap_or_else(|| self.path.parent().unwrap_or(Path::new("")).join(path))
    }
}

/// Whatever has a variable may be in the file.
fn keys(command: &Command) -> BTreeSet<&str> {
    let own = command.get_arguments().filter(|flag| flag.get_env().is_some()).filter_map(Arg::get_long);
    own.filter(|key| !NOT_SETTINGS.contains(key)).chain(command.get_subcommands().flat_map(keys)).collect()
}
