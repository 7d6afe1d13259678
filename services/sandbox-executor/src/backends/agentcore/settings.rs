//! The operator's choices for AgentCore.

use std::{ops::RangeInclusive, time::Duration};

use preflight_aws::agentcore::Lifecycle;
use preflight_core::settings::parse_duration;

use super::Fault;

const SECONDS: RangeInclusive<u64> = 60..=28_800;
const LEAST_DEFAULT_IDLE_SECONDS: u64 = 900;

/// The flags of `--sandbox agentcore`.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "AgentCore sandbox")]
#[group(id = "agentcore-settings")]
pub struct Settings {
    /// The role that the microVMs run as. Any command can use it.
    #[arg(long, global = true, env = "PREFLIGHT_AGENTCORE_ROLE", value_name = "ARN", value_parser = parse_role)]
    pub agentcore_role: Option<String>,

    /// The AWS region [default: that of AWS_REGION or the profile, or else us-west-2]
    #[arg(long, global = true, env = "PREFLIGHT_AGENTCORE_REGION", value_name = "REGION")]
    pub agentcore_region: Option<String>,

    /// How long AWS keeps an unused microVM, from 1m to 8h [default: as long as an unused sandbox, and at least 15m]
    #[arg(long, global = true, env = "PREFLIGHT_AGENTCORE_IDLE_TIMEOUT", value_name = "DURATION")]
    #[arg(value_parser = parse_seconds)]
    pub agentcore_idle_timeout: Option<u64>,

    /// How long AWS keeps any microVM, from 1m to 8h [default: 8h]
    #[arg(long, global = true, env = "PREFLIGHT_AGENTCORE_LIFETIME", value_name = "DURATION")]
    #[arg(value_parser = parse_seconds)]
    pub agentcore_lifetime: Option<u64>,

    /// What the image is, and how it is built.
    #[command(flatten)]
    pub image: preflight_image::Settings,
}

impl Settings {
    pub(crate) fn operator_flag(&self) -> Option<&'static str> {
        let given = [
            ("--agentcore-role", self.agentcore_role.is_some()),
            ("--agentcore-region", self.agentcore_region.is_some()),
            ("--agentcore-idle-timeout", self.agentcore_idle_timeout.is_some()),
            ("--agentcore-lifetime", self.agentcore_lifetime.is_some()),
        ];
        given.into_iter().find_map(|(flag, given)| given.then_some(flag)).or(self.image.operator_flag())
    }

    pub(super) fn role(&self) -> Result<&str, Fault> {
        self.agentcore_role.as_deref().ok_or(Fault::Settings("--agentcore-role is not set"))
    }

    /// `kept` is how long the executor keeps an unused sandbox, which AWS should not end sooner.
    pub(super) fn lifecycle(&self, kept: Duration) -> Result<Lifecycle, Fault> {
        let max_lifetime = self.agentcore_lifetime.unwrap_or(*SECONDS.end());
        let default_idle = kept.as_secs().max(LEAST_DEFAULT_IDLE_SECONDS).min(max_lifetime);
        match self.agentcore_idle_timeout.unwrap_or(default_idle) {
            idle if idle > max_lifetime => {
                Err(Fault::Settings("--agentcore-idle-timeout is longer than --agentcore-lifetime"))
            }
            idle => Ok(Lifecycle { idle_runtime_session_timeout: idle, max_lifetime }),
        }
    }
}

fn parse_role(text: &str) -> Result<String, &'static str> {
    match text.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", _, "iam", "", account, role] if account.len() == 12 && role.starts_with("role/") => Ok(text.into()),
        _ => Err("expected a role's ARN, such as arn:aws:iam::123456789012:role/NAME"),
    }
}

/// A bare number is seconds, as in AWS's own settings.
fn parse_seconds(text: &str) -> Result<u64, String> {
    let duration = text.parse().map(Duration::from_secs).or_else(|_| parse_duration(text))?;
    if duration.subsec_nanos() != 0 || !SECONDS.contains(&duration.as_secs()) {
        return Err("expected whole seconds, from 1m to 8h".into());
    }
    Ok(duration.as_secs())
}
