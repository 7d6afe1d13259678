//! `preflight sandbox`.

use std::{io::Write, process::ExitCode, time::Duration};

use preflight_core::settings::parse_duration;
use preflight_proto::v1::{
    CleanupSandboxesRequest, CleanupSandboxesResponse, ListSandboxBackendsRequest, ListSandboxBackendsResponse,
    SandboxBackend, SandboxCapabilities, SandboxCleanup, SandboxCommand, SandboxOutput, SandboxSpec,
    sandbox_service_client::SandboxServiceClient,
};
use preflight_rpc::{Channel, Services, convert};
use preflight_sandbox_executor::{
    Executor, Settings,
    client::{Error, Finished, Sandbox},
    registry,
};

use crate::{
    failure::{Failure, Result},
    flags::Globals,
    signals,
    terminal::{self, Page},
    wiring::{self, ClusterUse},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run each argument as a shell command, in order, in one sandbox
    #[command(after_help = "\
Examples:
  preflight sandbox exec 'echo a: 1 > a.yaml' 'yq .a a.yaml'
  preflight sandbox exec --context test 'kubectl get pods'

Every command runs, even after one has failed. Then the exit code is 1, except with -o json, which gives each
command's own.")]
    Exec {
        /// Files last from one command to the next; processes and variables do not
        #[arg(required = true, value_name = "COMMAND", value_parser = not_blank)]
        commands: Vec<String>,
    },
    /// Open an interactive shell in a sandbox
    #[command(after_help = "Example:\n  preflight sandbox shell --context test")]
    Shell,
    /// List the backends, and what each can do
    #[command(after_help = "Example:\n  preflight sandbox backends")]
    Backends,
    /// Remove what killed executors left behind
    #[command(after_help = "Example:\n  preflight sandbox cleanup --sandbox docker --dry-run")]
    Cleanup {
        /// Say what would be removed, and remove nothing
        #[arg(long, env = "PREFLIGHT_DRY_RUN", value_parser = clap::builder::BoolishValueParser::new())]
        dry_run: bool,
        /// Spare anything younger [default: 24h]
        #[arg(long, env = "PREFLIGHT_MIN_AGE", value_name = "DURATION", value_parser = parse_duration)]
        min_age: Option<Duration>,
    },
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(reason) => Self::usage(reason),
            Error::Fault(status) => status.into(),
        }
    }
}

pub async fn run(args: &Args, globals: &Globals) -> Result {
    let json = globals.wants_json()?;
    let (channel, local) = connect(&args.settings, globals).await?;
    let interruption = signals::interruption()?;
    let work = async {
        match &args.command {
            Command::Exec { commands } => {
                exec(open(channel, globals, SandboxCapabilities::default()).await?, commands, &args.settings, json)
                    .await
            }
            Command::Shell => {
                shell(open(channel, globals, SandboxCapabilities { shell: true, ..Default::default() }).await?).await
            }
            Command::Backends => backends(channel, json).await,
            Command::Cleanup { dry_run, min_age } => {
                let request = CleanupSandboxesRequest { dry_run: *dry_run, min_age: min_age.map(convert::duration) };
                cleanup(channel, request, json).await
            }
        }
    };
    let result = interruption.run_until_cancelled(work).await;
    if let Some(executor) = local {
        executor.drained().await;
    }
    result.unwrap_or_else(|| Err(Failure::unable("interrupted")))
}

/// The way to `--server`, or else to an executor in this process.
async fn connect(settings: &Settings, globals: &Globals) -> Result<(Channel, Option<Executor>)> {
    if let Some(channel) = wiring::server(globals, ClusterUse::None)? {
        return match settings.operator_flag() {
            Some(flag) => Err(Failure::usage(format!("{flag} has no effect with --server, whose operator sets it"))),
            None => Ok((channel, None)),
        };
    }
    let executor = Executor::new(settings.clone(), globals.cluster.client().await?, globals.operator.load()?.namespace);
    Ok((Services::default().with(executor.clone().into_server()).into_channel(), Some(executor)))
}

async fn open(channel: Channel, globals: &Globals, required: SandboxCapabilities) -> Result<Sandbox> {
    // Whoever names a cluster expects kubectl to reach it.
    let required = Some(SandboxCapabilities { cluster_access: globals.cluster.given().is_some(), ..required });
    let sandbox = Sandbox::open(channel, SandboxSpec { owner: "command line".into(), required, ..Default::default() });
    let sandbox = sandbox.await?;
    // An executor in this process has logged them already.
    for warning in sandbox.opened.warnings.iter().filter(|_| globals.server.is_some()) {
        terminal::note(&format!("warning: {warning}"));
    }
    Ok(sandbox)
}

async fn exec(mut sandbox: Sandbox, commands: &[String], settings: &Settings, json: bool) -> Result {
    let mut failed = false;
    for command in commands {
        let command = SandboxCommand {
            command: command.clone(),
            timeout: settings.sandbox_timeout.map(convert::duration),
            max_output_bytes: settings.sandbox_output_bytes.unwrap_or_default(),
            ..Default::default()
        };
        if json {
            terminal::print(&json_line(sandbox.run(command).await?))?;
            continue;
        }
        let mut written = Ok(());
        let show = |output: SandboxOutput| {
            if written.is_ok() {
                written = terminal::print(&output.stdout);
            }
            std::io::stderr().write_all(output.stderr.as_bytes()).ok();
        };
        let exit = sandbox.stream(command, show).await?;
        written?;
        if exit.timed_out {
            terminal::error("the command was killed, out of time; --sandbox-timeout gives it more");
        } else if exit.exit_code != 0 {
            terminal::error(&format!("the command exited with {}", exit.exit_code));
        }
        failed |= exit.exit_code != 0;
    }
    sandbox.close().await?;
    Ok(u8::from(failed).into())
}

/// Not proto JSON, which would leave out an exit code of 0.
fn json_line(Finished { exit, stdout, stderr }: Finished) -> String {
    let line = serde_json::json!({
        "exitCode": exit.exit_code,
        "stdout": stdout,
        "stderr": stderr,
        "timedOut": exit.timed_out,
        "truncated": exit.truncated,
        "stdoutBytes": exit.stdout_bytes,
        "stderrBytes": exit.stderr_bytes,
        "refusedRequests": exit.refused_requests,
    });
    format!("{line}\n")
}

async fn shell(mut sandbox: Sandbox) -> Result {
    let exit = sandbox.attach().await?;
    sandbox.close().await?;
    Ok(u8::from(exit.exit_code != 0).into())
}

async fn backends(channel: Channel, json: bool) -> Result {
    let listed = SandboxServiceClient::new(channel).list_sandbox_backends(ListSandboxBackendsRequest {}).await?;
    let row = |backend: &SandboxBackend| {
        let named = registry::named(backend.capabilities.unwrap_or_default());
        let has: Vec<_> = named.into_iter().filter_map(|(name, has)| has.then_some(name)).collect();
        [backend.name.clone() + if backend.selected { " *" } else { "" }, has.join(","), backend.summary.clone()]
    };
    terminal::print_as(json, listed.get_ref(), |listed: &ListSandboxBackendsResponse| {
        let mut page = Page::default();
        page.table(0, ["NAME", "CAPABILITIES", "DESCRIPTION"], listed.backends.iter().map(row).collect());
        page
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn cleanup(channel: Channel, request: CleanupSandboxesRequest, json: bool) -> Result {
    let done = SandboxServiceClient::new(channel).cleanup_sandboxes(request).await?.into_inner();
    let row = |report: &SandboxCleanup| {
        let counts = [report.scanned, report.deleted.len() as u32, report.active, report.recent, report.unmanaged];
        let [scanned, deleted, active, recent, unmanaged] = counts.map(|count| count.to_string());
        [report.backend.clone(), scanned, deleted, active, recent, unmanaged]
    };
    terminal::print_as(json, &done, |done: &CleanupSandboxesResponse| {
        let (mut page, deleted) = (Page::default(), if request.dry_run { "WOULD DELETE" } else { "DELETED" });
        let titles = ["BACKEND", "SCANNED", deleted, "ACTIVE", "RECENT", "UNMANAGED"];
        page.table(0, titles, done.reports.iter().map(row).collect());
        for name in done.reports.iter().flat_map(|report| &report.deleted) {
            page.text(2, &console::Style::new(), name);
        }
        page
    })?;
    let errors = done.reports.iter().flat_map(|it| it.errors.iter().map(|error| format!("{}: {error}", it.backend)));
    match errors.collect::<Vec<_>>().as_slice() {
        [] => Ok(ExitCode::SUCCESS),
        errors => Err(Failure::unable(errors.join("\n"))),
    }
}

fn not_blank(text: &str) -> std::result::Result<String, &'static str> {
    if text.trim().is_empty() { Err("the command is empty") } else { Ok(text.into()) }
}
