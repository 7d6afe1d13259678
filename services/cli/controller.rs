//! The flags of the controller role.

use std::{convert::Infallible, env, time::Duration};

use clap::{Args, ValueEnum};
use preflight_controller::{
    Config,
    budget::Limits,
    chat::{BadUrl, Webhook},
    gate,
    leader::Election,
};
use preflight_core::settings::parse_duration;

use crate::{
    failure::{self, Failure},
    flags::label,
};

#[derive(Debug, Args)]
#[command(next_help_heading = "Controller")]
pub struct ControllerFlags {
    /// Derive the jobs that succeed in this namespace; may be repeated
    #[arg(long, env = "PREFLIGHT_WATCH_NAMESPACE", value_name = "NS", value_delimiter = ',', value_parser = label)]
    watch_namespace: Vec<String>,
    /// What the gate does with Kueue's jobs
    #[arg(long, env = "PREFLIGHT_GATE", value_name = "MODE", default_value = "shadow")]
    gate: Mode,
    /// Admit a job with fewer chips than this untested
    #[arg(long, env = "PREFLIGHT_GATE_MIN_CHIPS", value_name = "N", default_value_t = 0)]
    gate_min_chips: u64,
    /// Admit a job this long after its quota was reserved, tested or not
    #[arg(long, env = "PREFLIGHT_GATE_HOLD_LIMIT", value_name = "DURATION", default_value = "1h", value_parser = span)]
    gate_hold_limit: Duration,
    /// How often to send a job back to its queue for the cluster's faults, before admitting it
    #[arg(long, env = "PREFLIGHT_GATE_RETRIES", value_name = "N", default_value_t = 3)]
    gate_retries: u32,
    /// The wait before the first retry; it doubles each time
    #[arg(long, env = "PREFLIGHT_GATE_RETRY_DELAY", value_name = "DURATION", default_value = "1m", value_parser = span)]
    gate_retry_delay: Duration,
    /// Where replicas elect their leader [default: the pod's or the context's namespace]
    #[arg(long, env = "PREFLIGHT_LEADER_NAMESPACE", value_name = "NS", value_parser = label)]
    leader_namespace: Option<String>,
    /// How long after a leader's death another replica takes over
    #[arg(long, env = "PREFLIGHT_LEADER_LEASE", value_name = "DURATION", default_value = "15s", value_parser = span)]
    leader_lease: Duration,
    /// Run each stored preflight again this long after its last run; 0 for never
    #[arg(long, env = "PREFLIGHT_MONITOR_INTERVAL", value_name = "DURATION", default_value = "24h")]
    #[arg(value_parser = parse_duration)]
    monitor_interval: Duration,
    /// A Google Chat or Slack webhook for verdicts and regressions; it is a secret, so prefer the variable
    #[arg(long, env = "PREFLIGHT_CHAT_WEBHOOK_URL", value_name = "URL", hide_env_values = true)]
    #[arg(value_parser = |text: &str| Ok::<_, Infallible>((!text.trim().is_empty()).then(|| Webhook::parse(text))))]
    chat_webhook_url: Option<GivenWebhook>,
    #[command(flatten)]
    budget: BudgetFlags,
}

/// Its fault is told later, because clap would quote the value.
type GivenWebhook = Option<Result<Webhook, BadUrl>>;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Mode {
    /// Admit every job at once, and record what would have happened
    Shadow,
    /// Hold each job for its preflight
    Enforce,
}

/// What unattended work may spend.
#[derive(Debug, Args)]
#[command(next_help_heading = "Daily budget")]
pub struct BudgetFlags {
    /// Chip-hours for unattended runs in each day, by UTC
    #[arg(long, env = "PREFLIGHT_DAILY_CHIP_HOURS", value_name = "N", default_value = "500", value_parser = amount)]
    daily_chip_hours: f64,
    /// What their model calls may cost in each day
    #[arg(long, env = "PREFLIGHT_DAILY_MODEL_COST", value_name = "USD", default_value = "20", value_parser = amount)]
    daily_model_cost: f64,
}

impl BudgetFlags {
    pub fn limits(&self) -> Limits {
        Limits { chip_hours: self.daily_chip_hours, cost_usd: self.daily_model_cost }
    }
}

impl ControllerFlags {
    pub fn config(&self, cluster: &kube::Client, test_namespace: &str) -> failure::Result<Config> {
        let webhook = self.chat_webhook_url.clone().flatten().transpose();
        let webhook = webhook.map_err(|error| Failure::usage(format!("--chat-webhook-url: {error}")))?;
        let mut namespaces = self.watch_namespace.clone();
        namespaces.sort();
        namespaces.dedup();
        let gate = gate::Settings {
            mode: match self.gate {
                Mode::Shadow => gate::Mode::Shadow,
                Mode::Enforce => gate::Mode::Enforce,
            },
            min_chips: self.gate_min_chips,
            hold_limit: self.gate_hold_limit,
            retries: self.gate_retries,
            retry_delay: self.gate_retry_delay,
        };
        let election = Election {
            namespace: self.leader_namespace.as_deref().unwrap_or(cluster.default_namespace()).to_owned(),
            identity: format!("{}_{}", env::var("HOSTNAME").as_deref().unwrap_or("controller"), uuid::Uuid::new_v4()),
            duration: self.leader_lease,
        };
        let (test_namespace, budget) = (test_namespace.to_owned(), self.budget.limits());
        let monitor_interval = Some(self.monitor_interval).filter(|interval| !interval.is_zero());
        Ok(Config { namespaces, test_namespace, budget, gate, election, monitor_interval, webhook })
    }
}

/// Kubernetes counts these in whole seconds.
fn span(text: &str) -> Result<Duration, String> {
    let span = parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_secs(1)..=Duration::from_hours(7 * 24);
    allowed.contains(&span).then_some(span).ok_or_else(|| "expected from 1s to 7d".to_owned())
}

fn amount(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount >= 0.0).ok_or("expected a number, 0 or more")
}
