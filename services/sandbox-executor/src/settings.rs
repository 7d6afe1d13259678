//! The operator's choices.

use std::{path::PathBuf, time::Duration};

use clap::{builder::BoolishValueParser, value_parser};
use preflight_core::settings::parse_duration;

use crate::{
    backends::agentcore,
    limits::{MAX_TIMEOUT, OUTPUT_BYTES},
    registry::{self, Entry},
};

const MAX_SANDBOXES: u32 = 64;
const PROCESSES: u32 = 128;
const MEMORY_MIB: u32 = 512;
const DISK_MIB: u32 = 256;

/// The flags of the sandbox-executor.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Sandbox")]
#[group(id = "sandbox-settings")]
pub struct Settings {
    /// Where commands run.
    #[arg(long, global = true, env = "PREFLIGHT_SANDBOX", value_name = "BACKEND")]
    #[arg(default_value = registry::BACKENDS[0].name, value_parser = registry::parser())]
    pub sandbox: &'static Entry,

    /// The most sandboxes open at once.
    #[arg(long, global = true, env = "PREFLIGHT_MAX_SANDBOXES", value_name = "N", default_value_t = MAX_SANDBOXES)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub max_sandboxes: u32,

    /// How long a command may run, up to 1h [default: 5m]
    #[arg(long, global = true, env = "PREFLIGHT_SANDBOX_TIMEOUT", value_name = "DURATION")]
    #[arg(value_parser = parse_timeout)]
    pub sandbox_timeout: Option<Duration>,

    /// How long an unused sandbox is kept [default: 2h]
    #[arg(long, global = true, env = "PREFLIGHT_SANDBOX_IDLE_TIMEOUT", value_name = "DURATION")]
    #[arg(value_parser = parse_duration)]
    pub sandbox_idle_timeout: Option<Duration>,

    /// Bytes kept of a command's stdout, and of its stderr: half from the start, half from the end [default: 8000]
    #[arg(long, global = true, env = "PREFLIGHT_SANDBOX_OUTPUT_BYTES", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(i64::from(*OUTPUT_BYTES.start())..=i64::from(*OUTPUT_BYTES.end())))]
    pub sandbox_output_bytes: Option<u32>,

    /// The most processes and threads in a sandbox.
    #[arg(long, global = true, env = "PREFLIGHT_SANDBOX_PROCESSES", value_name = "N", default_value_t = PROCESSES)]
    #[arg(value_parser = value_parser!(u32).range(8..))]
    pub sandbox_processes: u32,

    /// The memory of a command, in MiB: at least 256, which moving the largest file takes.
    #[arg(long, global = true, env = "PREFLIGHT_SANDBOX_MEMORY_MIB", value_name = "N", default_value_t = MEMORY_MIB)]
    #[arg(value_parser = value_parser!(u32).range(256..))]
    pub sandbox_memory_mib: u32,

    /// The size of the workspace, in MiB. /tmp, /dev/shm and the home folder each get a quarter as much.
    #[arg(long, global = true, env = "PREFLIGHT_SANDBOX_DISK_MIB", value_name = "N", default_value_t = DISK_MIB)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub sandbox_disk_mib: u32,

    /// The image, for backends that run one. It needs bash.
    #[arg(long, global = true, env = "PREFLIGHT_SANDBOX_IMAGE", value_name = "IMAGE")]
    pub sandbox_image: Option<String>,

    /// The image has its own preflight, kubectl, jq and yq, so mount nothing from this machine.
    #[arg(long, global = true, env = "PREFLIGHT_SANDBOX_SELF_CONTAINED", value_parser = BoolishValueParser::new())]
    pub sandbox_self_contained: bool,

    /// The preflight binary to run inside sandboxes, if not this one.
    #[arg(long, global = true, env = "PREFLIGHT_SANDBOX_AGENT", value_name = "FILE")]
    pub sandbox_agent: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) agentcore: Box<agentcore::settings::Settings>,
}

impl Settings {
    /// One of the flags that only an executor's own operator can set, if any is not at its default.
    pub fn operator_flag(&self) -> Option<&'static str> {
        let changed = [
            ("--sandbox", self.sandbox.name != registry::BACKENDS[0].name),
            ("--max-sandboxes", self.max_sandboxes != MAX_SANDBOXES),
            ("--sandbox-idle-timeout", self.sandbox_idle_timeout.is_some()),
            ("--sandbox-processes", self.sandbox_processes != PROCESSES),
            ("--sandbox-memory-mib", self.sandbox_memory_mib != MEMORY_MIB),
            ("--sandbox-disk-mib", self.sandbox_disk_mib != DISK_MIB),
            ("--sandbox-image", self.sandbox_image.is_some()),
            ("--sandbox-self-contained", self.sandbox_self_contained),
            ("--sandbox-agent", self.sandbox_agent.is_some()),
        ];
        changed.into_iter().find_map(|(flag, changed)| changed.then_some(flag)).or(self.agentcore.operator_flag())
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.sandbox_timeout.unwrap_or(Duration::from_mins(5))
    }

    pub(crate) fn idle_timeout(&self) -> Duration {
        self.sandbox_idle_timeout.unwrap_or(Duration::from_hours(2))
    }

    pub(crate) fn output_bytes(&self) -> u32 {
        self.sandbox_output_bytes.unwrap_or(8000)
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        u64::from(self.sandbox_memory_mib) << 20
    }

    pub(crate) fn agent(&self) -> std::io::Result<PathBuf> {
        self.sandbox_agent.clone().map_or_else(std::env::current_exe, Ok)?.canonicalize()
    }
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = parse_duration(text)?;
    if timeout.is_zero() || timeout > MAX_TIMEOUT {
        return Err("expected more than 0s, and at most 1h".into());
    }
    Ok(timeout)
}
