//! Sets up a process's logs, traces and metrics.

pub mod logs;

use std::{env, net::SocketAddr, time::Duration};

use clap::CommandFactory;
use preflight_rpc::{
    metrics,
    trace::{self, Lifespan, Tracing},
};
use tokio::{net::TcpListener, runtime::Runtime};
use tracing::{level_filters::LevelFilter, span::EnteredSpan};
use tracing_subscriber::{
    Layer, Registry,
    filter::{Targets, filter_fn},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use self::logs::LogFormat;
use crate::{
    Cli,
    failure::{Failure, Result},
    flags, terminal,
};

/// How long tasks get to be dropped, which ends their spans.
const WINDING_UP: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Telemetry (traces follow the OTEL_* variables)")]
pub struct TelemetryFlags {
    /// Serve Prometheus metrics at http://ADDR/metrics, with no token
    #[arg(long, env = "PREFLIGHT_METRICS_LISTEN", value_name = "ADDR", value_parser = flags::address)]
    metrics_listen: Option<SocketAddr>,
    /// How to write logs to standard error; json adds trace ids
    #[arg(long, env = "PREFLIGHT_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

impl TelemetryFlags {
    /// Binds the port, if one is named, and serves it for the life of the runtime.
    pub async fn serve_metrics(&self) -> Result<()> {
        let Some(address) = self.metrics_listen else { return Ok(()) };
        let unbound = |error| Failure::unable(format!("--metrics-listen: cannot listen on {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(unbound)?;
        terminal::note(&format!("Metrics are at http://{}/metrics", listener.local_addr().map_err(unbound)?));
        tokio::spawn(metrics::serve(listener));
        Ok(())
    }
}

pub struct Telemetry {
    tracing: Option<Tracing>,
    command: Option<EnteredSpan>,
}

impl Telemetry {
    pub fn of_service(flags: &TelemetryFlags) -> Result<Self> {
        Self::start(Lifespan::Service, "preflight=info", flags.log_format)
    }

    /// All that this thread does from now on is one span, within the trace that `TRACEPARENT` names.
    pub fn of_command() -> Result<Self> {
        let telemetry = Self::start(Lifespan::Command, "preflight=warn", LogFormat::Text)?;
        let span = tracing::info_span!("command", otel.name = command_name());
        trace::adopt_command(&span, &env::var("TRACEPARENT").unwrap_or_default());
        Ok(Self { command: Some(span.entered()), ..telemetry })
    }

    fn start(lifespan: Lifespan, usual_logs: &str, format: LogFormat) -> Result<Self> {
        let logged = env::var("PREFLIGHT_LOG").as_deref().unwrap_or(usual_logs).parse::<Targets>();
        let logged = logged.map_err(|error| Failure::usage(format!("PREFLIGHT_LOG: {error}")))?;
        let (exported, unusable) =
            Tracing::from_environment(lifespan).map_or_else(|it| (None, Some(it)), |it| (it, None));
        // A command that exports nothing still passes on the trace that it was given.
        let needs_ids =
            format == LogFormat::Json || lifespan == Lifespan::Command && env::var_os("TRACEPARENT").is_some();
        let tracing = exported.or_else(|| needs_ids.then(Tracing::unexported));

        // Decided once for each place in the code, so that a span which nobody wants costs one load.
        let traced = tracing.is_some();
        let finest = Layer::<Registry>::max_level_hint(&logged).unwrap_or(LevelFilter::TRACE).max(LevelFilter::INFO);
        let wanted = filter_fn(move |it| match it.is_span() {
            true => traced && it.target().starts_with("preflight"),
            false => logged.would_enable(it.target(), it.level()),
        });
        tracing_subscriber::registry()
            .with(logs::layer(format))
            .with(tracing.as_ref().map(Tracing::layer))
            .with(wanted.with_max_level_hint(finest))
            .init();
        // These variables are often set for other programs, so they must never stop this one.
        if let Some(error) = unusable {
            tracing::warn!("no traces will be sent: {}", preflight_core::mask::mask(&error.to_string()));
        }
        Ok(Self { tracing, command: None })
    }

    /// Ends the runtime, and then sends the last spans.
    pub fn finish(self, runtime: Runtime) {
        let Some(tracing) = self.tracing else { return runtime.shutdown_background() };
        runtime.shutdown_timeout(WINDING_UP);
        drop(self.command);
        tracing.finish();
    }
}

/// Such as `preflight derive`. Other arguments stay out of the trace, since they may hold a credential.
fn command_name() -> String {
    let cli = Cli::command();
    let named = env::args_os().skip(1).find_map(|word| cli.find_subcommand(word));
    format!("preflight {}", named.map_or_default(clap::Command::get_name))
}
