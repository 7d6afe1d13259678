//! The flags that several commands share, and what they stand for.

use std::{env, net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum, builder::BoolishValueParser};
use preflight_core::{
    Policy,
    recipe::Recipe,
    settings::{Operator, parse_duration as duration},
};
use preflight_proto::v1;
use preflight_rpc::convert;

use crate::{
    cluster::ClusterFlags,
    failure::{Failure, Result},
    input,
    store::StoreFlags,
};

/// Flags that may stand anywhere on the command line.
#[derive(Debug, Args)]
pub struct Globals {
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    pub operator: OperatorFlags,
    #[command(flatten)]
    pub store: StoreFlags,

    /// How to print the result; yaml prints only a preflight that passed at the level asked
    #[arg(short, long, global = true, help_heading = "General", env = "PREFLIGHT_OUTPUT", value_name = "FORMAT")]
    #[arg(default_value = "text")]
    pub output: Format,
    /// Where the library and history are kept [default: ~/.local/share/preflight]
    #[arg(long, global = true, help_heading = "General", env = "PREFLIGHT_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A YAML file of flags, by their long names [default: ~/.config/preflight/config.yaml]
    #[arg(long, global = true, help_heading = "General", env = "PREFLIGHT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Have a `preflight serve` do the work
    #[arg(long, global = true, help_heading = "General", env = "PREFLIGHT_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// The bearer token to send or, for `serve`, to require
    #[arg(long, global = true, help_heading = "General", env = "PREFLIGHT_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// PEM certificates that servers are checked against, in place of the system's
    #[arg(long, global = true, help_heading = "General", env = "PREFLIGHT_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Let the token travel unencrypted off this machine, as where a mesh encrypts the link
    #[arg(long, global = true, help_heading = "General", env = "PREFLIGHT_ALLOW_PLAINTEXT")]
    #[arg(value_parser = BoolishValueParser::new())]
    pub allow_plaintext: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Yaml,
    Junit,
}

impl Globals {
    pub fn state_dir(&self) -> Result<PathBuf> {
        let data = || {
            let named = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
            named.or_else(|| Some(env::home_dir()?.join(".local/share")))
        };
        let folder = self.state_dir.clone().or_else(|| Some(data()?.join("preflight")));
        folder.ok_or_else(|| Failure::usage("there is no home folder to keep the library in; pass --state-dir"))
    }

    /// For a command whose result is not a preflight.
    pub fn wants_json(&self) -> Result<bool> {
        let (name, result) = match self.output {
            Format::Text | Format::Json => return Ok(self.output == Format::Json),
            Format::Yaml => ("yaml", "a preflight"),
            Format::Junit => ("junit", "a verdict"),
        };
        Err(Failure::usage(format!("-o {name} prints {result}, which this command does not give; use -o json")))
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Operator (not with --server)")]
pub struct OperatorFlags {
    /// Where preflights run [default: test-preflight]
    #[arg(short, long, global = true, env = "PREFLIGHT_NAMESPACE", value_name = "NAME", value_parser = label)]
    namespace: Option<String>,
    /// The account that their pods run as [default: default]
    #[arg(long, global = true, env = "PREFLIGHT_SERVICE_ACCOUNT", value_name = "NAME", value_parser = subdomain)]
    service_account: Option<String>,
    /// The cluster's rules: labels, tolerations, queues, and what a preflight may keep
    #[arg(long, global = true, env = "PREFLIGHT_CLUSTER_POLICY", value_name = "FILE")]
    cluster_policy: Option<PathBuf>,
    /// A bucket for what cannot run without one, such as Pathways
    #[arg(long, global = true, env = "PREFLIGHT_SCRATCH_LOCATION", value_name = "URL")]
    scratch_location: Option<String>,
}

impl OperatorFlags {
    /// One of these flags, if any was given.
    pub fn given(&self) -> Option<&'static str> {
        (self.namespace.as_ref().map(|_| "--namespace"))
            .or(self.service_account.as_ref().map(|_| "--service-account"))
            .or(self.cluster_policy.as_ref().map(|_| "--cluster-policy"))
            .or(self.scratch_location.as_ref().map(|_| "--scratch-location"))
    }

    /// The choices for runs made on behalf of others.
    pub fn load(&self) -> Result<Operator> {
        let policy = self.cluster_policy.as_deref().map(|path| input::parse_file(path, Policy::parse));
        Ok(Operator { policy: policy.transpose()?.unwrap_or_default(), ..self.without_policy() })
    }

    pub fn without_policy(&self) -> Operator {
        let defaults = Operator::default();
        Operator {
            namespace: self.namespace.clone().unwrap_or(defaults.namespace),
            service_account: self.service_account.clone().unwrap_or(defaults.service_account),
            scratch_location: self.scratch_location.clone(),
            ..defaults
        }
    }
}

/// How a preflight is made.
#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Deriving")]
pub struct RuleFlags {
    /// Training steps to run [default: 1]
    #[arg(long, env = "PREFLIGHT_STEPS", value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    steps: Option<i32>,
    /// A recipe to try before the shipped ones; may be repeated
    #[arg(long, env = "PREFLIGHT_RECIPE", value_name = "FILE")]
    recipe: Vec<PathBuf>,
}

/// When an earlier pass will do.
#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Reuse")]
pub struct ReuseFlags {
    /// The oldest pass that may be reused [default: 24h]
    #[arg(long, env = "PREFLIGHT_MAX_AGE", value_name = "DURATION", value_parser = duration)]
    max_age: Option<Duration>,
    /// Reuse a pass even though an image is named by a tag, which can move
    #[arg(long, env = "PREFLIGHT_TRUST_TAGS", value_parser = BoolishValueParser::new())]
    trust_tags: bool,
    /// Run even if a pass could be reused
    #[arg(long, env = "PREFLIGHT_NO_REUSE", value_parser = BoolishValueParser::new())]
    no_reuse: bool,
}

/// How long a run may take.
#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Time limits")]
pub struct TimeoutFlags {
    /// Waiting for capacity [default: 1h]
    #[arg(long, env = "PREFLIGHT_QUEUE_TIMEOUT", value_name = "DURATION", value_parser = duration)]
    queue_timeout: Option<Duration>,
    /// From the first pod bound until all are running [default: 15m]
    #[arg(long, env = "PREFLIGHT_START_TIMEOUT", value_name = "DURATION", value_parser = duration)]
    start_timeout: Option<Duration>,
    /// Running [default: 30m]
    #[arg(long, env = "PREFLIGHT_RUN_TIMEOUT", value_name = "DURATION", value_parser = duration)]
    run_timeout: Option<Duration>,
    /// Waiting with no matching node and no word from an autoscaler [default: 45s]
    #[arg(long, env = "PREFLIGHT_NO_NODE_TIMEOUT", value_name = "DURATION", value_parser = duration)]
    no_node_timeout: Option<Duration>,
}

/// The options of a request, checked. What was not given stays unset, so that a server's defaults apply.
pub fn options(rules: &RuleFlags, reuse: &ReuseFlags, timeouts: &TimeoutFlags) -> Result<v1::Options> {
    let mut options = v1::Options {
        steps: rules.steps.unwrap_or_default(),
        queue_timeout: timeouts.queue_timeout.map(convert::duration),
        start_timeout: timeouts.start_timeout.map(convert::duration),
        run_timeout: timeouts.run_timeout.map(convert::duration),
        no_node_timeout: timeouts.no_node_timeout.map(convert::duration),
        max_age: reuse.max_age.map(convert::duration),
        trust_tags: reuse.trust_tags,
        no_reuse: reuse.no_reuse,
        ..Default::default()
    };
    convert::options(Some(&options))?;
    for path in &rules.recipe {
        options.recipes.push(input::parse_file(path, |text| Recipe::parse(text).map(|_| text.to_owned()))?);
    }
    Ok(options)
}

/// An address to listen on.
pub fn address(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    text.replacen("localhost:", "127.0.0.1:", 1).parse().map_err(|_| "expected IP:PORT, such as 127.0.0.1:50051")
}

/// A namespace's name.
pub fn label(text: &str) -> std::result::Result<String, &'static str> {
    let valid = (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && text.trim_matches('-') == text;
    valid.then(|| text.to_owned()).ok_or("expected up to 63 lower-case letters, digits and inner hyphens")
}

/// Most other objects' names.
pub fn subdomain(text: &str) -> std::result::Result<String, &'static str> {
    let valid = text.len() <= 253 && text.split('.').all(|part| label(part).is_ok());
    valid.then(|| text.to_owned()).ok_or("expected lower-case letters and digits, with inner hyphens and dots")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, seconds) in [("0", 0), ("90s", 90), ("15m", 900), ("1h30m", 5400), ("1.5h", 5400), ("7d", 604_800)] {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        for text in ["", "30", "-5s", "soon", "1mo"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
