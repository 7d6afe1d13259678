//! `preflight serve`.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use clap::ValueEnum;
use preflight_checker::Checker;
use preflight_generator::Generator;
use preflight_rpc::{Channel, Credentials, Server, ServerError, Services};
use preflight_sandbox_executor::Executor;
use tokio_util::sync::CancellationToken;
use tonic::transport::Identity;

use crate::{
    agents::AgentFlags,
    failure::{Failure, Result},
    flags::{self, Globals, ReuseFlags, RuleFlags, TimeoutFlags},
    input, signals,
    telemetry::TelemetryFlags,
    terminal, token, wiring,
};

/// How long callers get to read their last answers once the chips are released.
const LINGER: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The address to serve on; off loopback it needs --tls-cert
    #[arg(long, env = "PREFLIGHT_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:50051", value_parser = address)]
    listen: SocketAddr,
    /// The services to run here [default: all that have no URL]
    #[arg(long, env = "PREFLIGHT_ROLE", value_name = "ROLE,...", value_delimiter = ',')]
    role: Vec<Role>,
    /// Where the generator runs, if elsewhere
    #[arg(long, env = "PREFLIGHT_GENERATOR_URL", value_name = "URL")]
    generator_url: Option<String>,
    /// Where the checker runs, if elsewhere
    #[arg(long, env = "PREFLIGHT_CHECKER_URL", value_name = "URL")]
    checker_url: Option<String>,
    /// Where the sandbox-executor runs, if elsewhere
    #[arg(long, env = "PREFLIGHT_SANDBOX_URL", value_name = "URL")]
    sandbox_url: Option<String>,
    /// Where the library runs, if elsewhere
    #[arg(long, env = "PREFLIGHT_LIBRARY_URL", value_name = "URL")]
    library_url: Option<String>,
    /// The server's PEM certificate chain
    #[arg(long, env = "PREFLIGHT_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, env = "PREFLIGHT_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    reuse: ReuseFlags,
    #[command(flatten)]
    timeouts: TimeoutFlags,
    #[command(flatten)]
    agents: AgentFlags,
    #[command(flatten)]
    pub telemetry: TelemetryFlags,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Role {
    Generator,
    Checker,
    #[value(alias = "sandbox")]
    SandboxExecutor,
    Library,
}

impl Role {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    fn url_flag(self) -> String {
        format!("--{}-url", self.name().trim_end_matches("-executor"))
    }
}

impl Args {
    fn url(&self, role: Role) -> Option<&String> {
        match role {
            Role::Generator => self.generator_url.as_ref(),
            Role::Checker => self.checker_url.as_ref(),
            Role::SandboxExecutor => self.sandbox_url.as_ref(),
            Role::Library => self.library_url.as_ref(),
        }
    }

    fn runs(&self, role: Role) -> bool {
        if self.role.is_empty() { self.url(role).is_none() } else { self.role.contains(&role) }
    }

    /// The way to a role that another one calls: `local` if it runs here, else its URL.
    fn reach(&self, role: Role, local: Option<&Channel>, credentials: &Credentials) -> Result<Channel> {
        let remote = self.url(role).map(|url| Channel::remote(url, credentials)).transpose()?;
        local.cloned().or(remote).ok_or_else(|| {
            let (name, flag) = (role.name(), role.url_flag());
            Failure::usage(format!("these roles need a {name}; add it to --role, or give {flag}"))
        })
    }

    fn validate(&self, globals: &Globals, credentials: &Credentials) -> Result<()> {
        for &role in Role::value_variants() {
            let Some(url) = self.url(role) else { continue };
            if self.runs(role) {
                let (name, flag) = (role.name(), role.url_flag());
                return Err(Failure::usage(format!("--role runs the {name} here, and {flag} elsewhere; give one")));
            }
            Channel::remote(url, credentials).map_err(|error| Failure::from(error).concerning(role.url_flag()))?;
        }
        if globals.server.is_some() {
            return Err(Failure::usage("--server (or PREFLIGHT_SERVER) is for clients; `serve` takes --listen"));
        }
        if !self.listen.ip().is_loopback() && self.tls_cert.is_none() && !globals.allow_plaintext {
            return Err(Failure::usage(format!(
                "callers of {} would send the token unencrypted; give --tls-cert and --tls-key, or --allow-plaintext",
                self.listen
            )));
        }
        Ok(())
    }

    fn identity(&self) -> Result<Option<Identity>> {
        let Some((certificate, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else { return Ok(None) };
        Ok(Some(Identity::from_pem(input::read(certificate)?, input::read(key)?)))
    }
}

/// The roles that run in this process.
struct Roles {
    public: Services,
    checker: Option<Checker>,
    generator: Option<Generator>,
    executor: Option<Executor>,
}

async fn assemble(args: &Args, globals: &Globals, credentials: &Credentials) -> Result<Roles> {
    let operator = globals.operator.load()?;
    let defaults = flags::options(&args.rules, &args.reuse, &args.timeouts)?;
    let mut public = Services::default();
    let (mut library, mut checker_channel, mut checker, mut generator) = (None, None, None, None);
    if args.runs(Role::Library) {
        public = public.library(wiring::open_library(globals)?);
        library = Some(public.clone().into_channel());
    }
    let library = || args.reach(Role::Library, library.as_ref(), credentials).map(|channel| channel.library());
    let (mut sandbox, mut executor) = (None, None);
    if args.runs(Role::SandboxExecutor) {
        let cluster = globals.cluster.client().await?;
        let executor = executor.insert(Executor::new(args.agents.sandbox.clone(), cluster, &operator.namespace));
        // Alone it has no other use, so a pod that cannot jail must never look ready.
        if args.role == [Role::SandboxExecutor] {
            executor.probe().await.map_err(Failure::unable)?;
        }
        public = public.with(executor.clone().into_server());
        sandbox = Some(public.clone().into_channel());
    }
    let mut agents = None;
    if args.runs(Role::Generator) || args.runs(Role::Checker) {
        agents = args.agents.load(|| args.reach(Role::SandboxExecutor, sandbox.as_ref(), credentials))?;
    }
    if args.runs(Role::Checker) {
        let service =
            wiring::new_checker(globals, operator.clone(), globals.cluster.client().await?, library()?, agents.clone());

        public = public.checker(checker.insert(service).clone());
        checker_channel = Some(public.clone().into_channel());
    }
    if args.runs(Role::Generator) {
        let checker = args.reach(Role::Checker, checker_channel.as_ref(), credentials)?.checker();
        let config = preflight_generator::Config { agents, ..preflight_generator::Config::new(operator, defaults) };
        let service = Generator::new(config, checker, library()?);
        public = public.generator(generator.insert(service).clone());
    }
    Ok(Roles { public, checker, generator, executor })
}

pub async fn run(args: &Args, globals: &Globals) -> Result {
    let token_file = token::for_server(globals)?;
    let credentials = token::credentials(globals, &token_file)?;
    args.validate(globals, &credentials)?;
    let Roles { public, checker, generator, executor } = assemble(args, globals, &credentials).await?;
    let interruption = signals::interruption()?;
    args.telemetry.serve_metrics().await?;

    let mut server = Server::bind(args.listen, credentials.token, args.identity()?).map_err(|error| match error {
        ServerError::Tls(_) => Failure::usage(error),
        _ => Failure::unable(error),
    })?;
    // A caller that runs here has its own way to the library, so over the port these calls could only be forgeries.
    for (role, calls) in
        [(Role::Checker, preflight_library::CHECKER_CALLS), (Role::Generator, preflight_library::GENERATOR_CALLS)]
    {
        calls.iter().filter(|_| args.runs(role)).for_each(|call| server.close(call));
    }
    if args.runs(Role::Checker) && args.runs(Role::Generator) {
        preflight_library::AGENT_CALLS.iter().for_each(|call| server.close(call));
    }
    checker.inspect(Checker::start_sweeping);
    announce(args, globals, server.address(), &token_file.display().to_string());

    let drained = CancellationToken::new();
    let draining = async {
        interruption.cancelled().await;
        if let Some(generator) = generator {
            terminal::note("Stopping: cancelling the derivations under way, and releasing their chips.");
            generator.shut_down().await;
        }
        drained.cancel();
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
    served = server.serve(public, drained.cancelled()) => served.map_err(Failure::unable)?,
    () = draining => {} }
    wiring::drain(executor).await;
    Ok(ExitCode::SUCCESS)
}

fn announce(args: &Args, globals: &Globals, address: SocketAddr, token_file: &str) {
    let roles: Vec<_> =
        Role::value_variants().iter().filter(|role| args.runs(**role)).map(|role| role.name()).collect();
    let scheme = if args.tls_cert.is_some() { "https" } else { "http" };
    terminal::note(&format!("The bearer token is in {token_file}"));
    if args.runs(Role::Checker) && globals.cluster.given().is_none() {
        terminal::note("No cluster is named, so only LEVEL_STATIC can be verified.");
    }
    terminal::note(&format!("Serving {} on {scheme}://{address}", roles.join(", ")));
}

pub fn address(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    text.replacen("localhost:", "127.0.0.1:", 1).parse().map_err(|_| "expected IP:PORT, such as 127.0.0.1:50051")
}
