//! `preflight derive`, `check` and `run`: three ways to start a derivation, and one way to follow it.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use clap::{Args, ValueEnum};
use preflight_proto::v1::{
    self, CancelDerivationRequest, Derivation, DeriveRequest, Options, StartDerivationRequest, State,
    WatchDerivationRequest,
};
use preflight_rpc::{GeneratorClient, ending, repeatable, status};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use uuid::Uuid;

use crate::{
    agents::AgentFlags,
    cluster,
    failure::{self, Failure, Result},
    flags::{self, Globals, ReuseFlags, RuleFlags, TimeoutFlags},
    input::{self, Source, SourceFlags},
    signals,
    terminal::{self, progress::Display, report::Detail},
    wiring::{self, ClusterUse},
};

/// How long a server that was answering may stay away.
const PATIENCE: Duration = Duration::from_mins(1);
/// How long one may say that it is overloaded.
const OVERLOAD_PATIENCE: Duration = Duration::from_mins(30);

#[derive(Debug, Args)]
pub struct DeriveArgs {
    /// The production job: a file, - for standard input, or KIND/NAME in a cluster
    source: PathBuf,
    #[command(flatten)]
    job: JobFlags,
}

#[derive(Debug, Args)]
pub struct CheckArgs {
    /// The preflight to judge: a file, or - for standard input
    candidate: PathBuf,
    /// The production job that it stands for: a file, -, or KIND/NAME in a cluster
    #[arg(long, env = "PREFLIGHT_SOURCE")]
    source: PathBuf,
    #[command(flatten)]
    job: JobFlags,
}

#[derive(Debug, Args)]
pub struct RunArgs {
    /// As `preflight library list` shows it
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    timeouts: TimeoutFlags,
    #[command(flatten)]
    agents: AgentFlags,
}

#[derive(Debug, Args)]
struct JobFlags {
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    reuse: ReuseFlags,
    #[command(flatten)]
    timeouts: TimeoutFlags,
    #[command(flatten)]
    agents: AgentFlags,
}

#[derive(Debug, Args)]
struct RequestFlags {
    /// How far to verify [default: hardware for `run`, or if a cluster or --server is named; else static]
    #[arg(long, env = "PREFLIGHT_LEVEL", ignore_case = true)]
    level: Option<Level>,
    /// Makes the command safe to repeat: the same id gives the same derivation
    #[arg(long, env = "PREFLIGHT_REQUEST_ID", value_name = "ID")]
    request_id: Option<String>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Level {
    Static,
    Admitted,
    Hardware,
}

impl RequestFlags {
    /// A request with its level and id. `alone` is the level where no cluster is named.
    fn request(&self, globals: &Globals, alone: Level) -> Result<DeriveRequest> {
        let has_cluster = globals.cluster.given().is_some() || globals.server.is_some();
        let level = match self.level.unwrap_or(if has_cluster { Level::Hardware } else { alone }) {
            Level::Static => v1::Level::Static,
            _ if !has_cluster => {
                let remedy = cluster::HOW_TO_NAME;
                return Err(Failure::usage(format!(
                    "going past --level static needs a cluster; {remedy}, or use --server"
                )));
            }
            Level::Admitted => v1::Level::Admitted,
            Level::Hardware => v1::Level::Hardware,
        };
        // A request to a server always has an id, so that it can be sent again when the link breaks.
        let request_id = self.request_id.clone().filter(|id| !id.is_empty());
        let request_id = request_id.or_else(|| globals.server.as_ref().map(|_| Uuid::new_v4().to_string()));
        Ok(DeriveRequest { level: level.into(), request_id: request_id.unwrap_or_default(), ..Default::default() })
    }
}

pub async fn derive(args: &DeriveArgs, globals: &Globals) -> Result {
    submit(&args.source, None, &args.job, globals).await
}

pub async fn check(args: &CheckArgs, globals: &Globals) -> Result {
    if input::is_stdin(&args.candidate) && input::is_stdin(&args.source) {
        return Err(Failure::usage("only one of the candidate and --source can be standard input"));
    }
    submit(&args.source, Some(&args.candidate), &args.job, globals).await
}

pub async fn run(args: &RunArgs, globals: &Globals) -> Result {
    let request = DeriveRequest {
        preflight_name: args.name.clone(),
        options: Some(flags::options(&RuleFlags::default(), &ReuseFlags::default(), &args.timeouts)?),
        ..args.request.request(globals, Level::Hardware)?
    };
    let (generator, executor) = wiring::generator_with(globals, ClusterUse::Runs, Some(&args.agents)).await?;
    let ended = follow(generator, request).await;
    wiring::drain(executor).await;
    conclude(&ended?, globals)
}

async fn submit(path: &Path, candidate: Option<&Path>, job: &JobFlags, globals: &Globals) -> Result {
    let request = job.request.request(globals, Level::Static)?;
    let options = flags::options(&job.rules, &job.reuse, &job.timeouts)?;
    let candidate_manifest = candidate.map(input::read).transpose()?.unwrap_or_default();
    let source = Source::open(path)?;
    let (generator, executor) =
        wiring::generator_with(globals, ClusterUse::for_source(&source), Some(&job.agents)).await?;
    let request = DeriveRequest {
        source_manifest: source.manifest(&job.source, &globals.cluster).await?,
        candidate_manifest,
        options: Some(Options { workload: job.source.workload.clone().unwrap_or_default(), ..options }),
        ..request
    };
    let inputs: Vec<_> = candidate.into_iter().chain([path]).map(input::title).collect();
    let ended = follow(generator, request).await;
    wiring::drain(executor).await;
    conclude(&ended.map_err(|failure| failure.concerning(inputs.join(" against ")))?, globals)
}

fn conclude(derivation: &Derivation, globals: &Globals) -> Result {
    terminal::print_derivation(derivation, globals.output, Detail::Outcome)?;
    Ok(failure::exit_code(derivation))
}

/// Starts a derivation and shows its progress until it ends. A signal cancels it.
async fn follow(mut generator: GeneratorClient, request: DeriveRequest) -> Result<Derivation> {
    let interruption = signals::interruption()?;
    let mut latest = start_in_turn(&mut generator, &request, &interruption).await?;
    let mut display = Display::new();
    let cancelling = tokio::spawn(cancel_on(interruption, generator.clone(), latest.id.clone()));
    let mut broken_since: Option<Instant> = None;
    while latest.state() == State::Running {
        let watching = async {
            if broken_since.is_some() {
                // The same request lets a server that has restarted take the derivation over.
                start(&mut generator, &request).await?;
            }
            let mut updates = generator.watch_derivation(WatchDerivationRequest { id: latest.id.clone() }).await?;
            while let Some(update) = updates.get_mut().message().await? {
                (latest, broken_since) = (update.derivation.unwrap_or_default(), None);
                display.show(&latest);
            }
            Ok::<_, Status>(())
        };
        let Err(broken) = watching.await else { continue };
        let will_pass = status::is_broken_link(&broken) || status::retry_hint(&broken).is_some();
        let may_repeat = will_pass && !request.request_id.is_empty();
        if !may_repeat || broken_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return Err(Failure::unable(format!("lost sight of derivation {}: {}", latest.id, broken.message())));
        }
        display.note("the link to the server broke; trying again");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    cancelling.abort();
    ending::refusal(&latest).map_or(Ok(latest), |refusal| Err(refusal.into()))
}

/// Waits as a server that is overloaded asks. It has recorded nothing, so the request is safe to send again.
async fn start_in_turn(
    generator: &mut GeneratorClient,
    request: &DeriveRequest,
    interruption: &CancellationToken,
) -> std::result::Result<Derivation, Status> {
    let mut refused_since: Option<Instant> = None;
    loop {
        let refusal = match start(generator, request).await {
            Err(status) if refused_since.is_none_or(|since| since.elapsed() < OVERLOAD_PATIENCE) => status,
            answer => return answer,
        };
        let Some(wait) = status::retry_hint(&refusal) else { return Err(refusal) };
        refused_since.get_or_insert_with(|| {
            terminal::note(&format!("Waiting, since {}", refusal.message()));
            Instant::now()
        });
        // Callers that were refused together should not come back together.
        let wait = tokio::time::sleep(wait.mul_f64(1.0 + fastrand::f64() / 2.0));
        interruption.run_until_cancelled(wait).await.ok_or(refusal)?;
    }
}

async fn start(generator: &mut GeneratorClient, request: &DeriveRequest) -> std::result::Result<Derivation, Status> {
    let message = StartDerivationRequest { request: Some(request.clone()) };
    let call = if request.request_id.is_empty() { tonic::Request::new(message) } else { repeatable(message) };
    Ok(generator.start_derivation(call).await?.into_inner().derivation.unwrap_or_default())
}

async fn cancel_on(interruption: CancellationToken, mut generator: GeneratorClient, id: String) {
    interruption.cancelled().await;
    while generator.cancel_derivation(CancelDerivationRequest { id: id.clone() }).await.is_err() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
