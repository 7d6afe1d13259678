//! The flags that choose models and budgets, checked before any work starts.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::PathBuf, sync::Arc, time::Duration};

use clap::{Args, builder::NonEmptyStringValueParser, value_parser};

use crate::{
    Limits, Models, Price, Provider, Script,
    models::Seat,
    provider::{Endpoint, Hosted},
};

/// Settings that cannot work.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// A transcript cannot be read.
    #[error("cannot replay {script}: {problem}")]
    Script {
        /// Its file.
        script: String,
        /// What is wrong, and on which line.
        problem: String,
    },
    /// A flag makes no sense without another.
    #[error("{0} needs {1}")]
    Needs(String, &'static str),
    /// A cost cannot be limited without a price.
    #[error("--max-cost needs the price of {0}: add --model-price {0}=INPUT/OUTPUT, in dollars for a million tokens")]
    Unpriced(String),
    /// A variable or a folder is unusable.
    #[error("cannot use {what}: {problem}")]
    Unusable {
        /// Which.
        what: String,
        /// Why not.
        problem: String,
    },
}

impl SettingsError {
    pub(crate) fn unusable(what: &str, problem: impl ToString) -> Self {
        Self::Unusable { what: what.into(), problem: problem.to_string() }
    }
}

/// Which models answer the agents, and what they may spend.
#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Models (not with --server)", about = None, long_about = None)]
pub struct ModelFlags {
    /// Ask a model about programs that no recipe knows; without this, none is called
    #[arg(long, env = "PREFLIGHT_PROVIDER", value_name = "NAME")]
    pub provider: Option<Provider>,
    /// The provider's model [default for gemini and vertex: gemini-3.1-pro-preview]
    #[arg(long, env = "PREFLIGHT_MODEL", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub model: Option<String>,
    /// Another model, perhaps a cheaper one, for reviews [default: --model]
    #[arg(long, env = "PREFLIGHT_CHECKER_MODEL", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub checker_model: Option<String>,
    /// Where the provider's API is, with its version, as in http://localhost:8080/v1
    #[arg(long, env = "PREFLIGHT_MODEL_BASE_URL", hide_env_values = true, value_name = "URL")]
    pub model_base_url: Option<String>,
    /// Dollars for a million tokens, as in my-model=2/12; may be repeated
    #[arg(long, env = "PREFLIGHT_MODEL_PRICE", value_name = "MODEL=INPUT/OUTPUT")]
    #[arg(value_delimiter = ',', value_parser = price)]
    pub model_price: Vec<(String, Price)>,
    /// Replay this transcript in place of the generator's model
    #[arg(long, env = "PREFLIGHT_GENERATOR_SCRIPT", value_name = "FILE")]
    pub generator_script: Option<PathBuf>,
    /// Replay this transcript in place of the checker's model
    #[arg(long, env = "PREFLIGHT_CHECKER_SCRIPT", value_name = "FILE")]
    pub checker_script: Option<PathBuf>,
    /// Write both models' replies to this folder, as transcripts that can be replayed
    #[arg(long, env = "PREFLIGHT_RECORD_SCRIPTS", value_name = "DIR")]
    pub record_scripts: Option<PathBuf>,
    /// Model calls in one derivation, over both agents [default: 40]
    #[arg(long, env = "PREFLIGHT_MAX_TURNS", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_turns: Option<u32>,
    /// Time that the agents get for one derivation [default: 2h]
    #[arg(long, env = "PREFLIGHT_MAX_WALLCLOCK", value_name = "DURATION", value_parser = wallclock)]
    pub max_wallclock: Option<Duration>,
    /// Dollars for the model calls of one derivation; needs --model-price [default: no limit]
    #[arg(long, env = "PREFLIGHT_MAX_COST", value_name = "USD", value_parser = cost)]
    pub max_cost: Option<f64>,
    /// Runs on chips that the agents get for one derivation [default: 3]
    #[arg(long, env = "PREFLIGHT_MAX_SLICE_RUNS", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_slice_runs: Option<u32>,
}

impl ModelFlags {
    /// One derivation's budget.
    pub fn limits(&self) -> Limits {
        let defaults = Limits::default();
        Limits {
            model_calls: self.max_turns.unwrap_or(defaults.model_calls),
            wallclock: self.max_wallclock.unwrap_or(defaults.wallclock),
            cost_usd: self.max_cost,
            slice_runs: self.max_slice_runs.unwrap_or(defaults.slice_runs),
        }
    }

    /// One of these flags, if any was given.
    pub fn given(&self) -> Option<&'static str> {
        first_given([
            (self.provider.is_some(), "--provider"),
            (self.generator_script.is_some(), "--generator-script"),
            (self.checker_script.is_some(), "--checker-script"),
            (self.record_scripts.is_some(), "--record-scripts"),
            (!self.model_price.is_empty(), "--model-price"),
            (self.max_turns.is_some(), "--max-turns"),
            (self.max_wallclock.is_some(), "--max-wallclock"),
            (self.max_cost.is_some(), "--max-cost"),
            (self.max_slice_runs.is_some(), "--max-slice-runs"),
        ])
        .or(self.for_a_provider())
    }

    fn for_a_provider(&self) -> Option<&'static str> {
        first_given([
            (self.model.is_some(), "--model"),
            (self.checker_model.is_some(), "--checker-model"),
            (self.model_base_url.is_some(), "--model-base-url"),
        ])
    }

    /// Checks the settings, keys and scripts, and calls nobody. `None` if no provider or script is named.
    pub fn load(&self) -> Result<Option<Models>, SettingsError> {
        self.load_with(&|name| std::env::var(name).ok())
    }

    /// As [`load`](Self::load), with the providers' variables taken from `variable`.
    pub fn load_with(&self, variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Models>, SettingsError> {
        let needs = |flag: &str, other| Err(SettingsError::Needs(flag.into(), other));
        let script = |path: &Option<PathBuf>| path.as_deref().map(Script::load).transpose();
        let scripts = (script(&self.generator_script)?, script(&self.checker_script)?);
        let (generator, checker) = match (self.provider, self.for_a_provider(), scripts) {
            (None, Some(flag), _) => return needs(flag, "--provider"),
            (_, _, (Some(generator), Some(checker))) => (Seat::Script(generator), Seat::Script(checker)),
            (Some(provider), _, (generator, checker)) => {
                let endpoint = Arc::new(Endpoint::new(provider, self.model_base_url.as_deref(), variable)?);
                let seat = |script: Option<Script>, model: Option<&str>| match script {
                    Some(script) => Ok(Seat::Script(script)),
                    None => self.hosted(&endpoint, model.or(self.model.as_deref())).map(Seat::Hosted),
                };
                (seat(generator, None)?, seat(checker, self.checker_model.as_deref())?)
            }
            (None, _, (Some(_), None)) => return needs("--generator-script", "--checker-script or --provider"),
            (None, _, (None, Some(_))) => return needs("--checker-script", "--generator-script or --provider"),
            (None, _, (None, None)) if self.record_scripts.is_some() => return needs("--record-scripts", "--provider"),
            (None, _, (None, None)) => return Ok(None),
        };
        if let Some(folder) = &self.record_scripts {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.map_err(|error| SettingsError::unusable(&format!("--record-scripts {}", folder.display()), error))?;
        }
        Ok(Some(Models::new(generator, checker, self.record_scripts.clone())))
    }

    fn hosted(&self, endpoint: &Arc<Endpoint>, model: Option<&str>) -> Result<Hosted, SettingsError> {
        let provider = endpoint.provider;
        let model = model.or(provider.default_model());
        let model = model.ok_or_else(|| SettingsError::Needs(format!("--provider {provider}"), "--model"))?;
        let price = self.model_price.iter().rfind(|(name, _)| name == model).map(|(_, price)| *price);
        if self.max_cost.is_some() && price.is_none() {
            return Err(SettingsError::Unpriced(model.into()));
        }
        Ok(Hosted { endpoint: endpoint.clone(), model: model.into(), price })
    }
}

fn first_given<const N: usize>(flags: [(bool, &'static str); N]) -> Option<&'static str> {
    flags.into_iter().find_map(|(given, flag)| given.then_some(flag))
}

fn dollars(text: &str) -> Option<f64> {
    text.trim().trim_start_matches('$').parse().ok().filter(|amount: &f64| amount.is_finite() && *amount >= 0.0)
}

fn cost(text: &str) -> Result<f64, &'static str> {
    dollars(text).filter(|amount| *amount > 0.0).ok_or("expected dollars above zero; for no limit, leave the flag out")
}

fn price(text: &str) -> Result<(String, Price), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(model, prices)| {
        let (input, output) = prices.split_once('/')?;
        Some((model.trim().to_owned(), Price { input: dollars(input)?, output: dollars(output)? }))
    });
    parsed.ok_or("expected a model and its dollars for a million input and output tokens, as in my-model=2/12")
}

fn wallclock(text: &str) -> Result<Duration, &'static str> {
    let positive = preflight_core::settings::parse_duration(text).ok().filter(|time| !time.is_zero());
    positive.ok_or("expected a time above zero, such as 90s, 15m or 1h30m")
}
