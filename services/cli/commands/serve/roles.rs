//! Which services run in this process, and how they reach each other.

use std::collections::HashMap;

use clap::ValueEnum;
use preflight_checker::Checker;
use preflight_controller::Controller;
use preflight_generator::Generator;
use preflight_rpc::{Channel, Services, access::Role};
use preflight_sandbox_executor::Executor;

use super::{Args, door::Door};
use crate::{
    cluster::HOW_TO_NAME,
    failure::{Failure, Result},
    flags::{self, Globals},
    store, wiring,
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Roles")]
pub struct RoleFlags {
    /// The services to run here [default: all that have no URL, but the controller]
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
}

fn url_flag(role: Role) -> String {
    format!("--{}-url", role.name().trim_end_matches("-executor"))
}

impl RoleFlags {
    fn url(&self, role: Role) -> Option<&String> {
        match role {
            Role::Generator => self.generator_url.as_ref(),
            Role::Checker => self.checker_url.as_ref(),
            Role::SandboxExecutor => self.sandbox_url.as_ref(),
            Role::Library => self.library_url.as_ref(),
            Role::Controller => None,
        }
    }

    /// The roles to run here.
    pub fn here(&self) -> Result<Vec<Role>> {
        if let Some(&role) = self.role.iter().find(|role| self.url(**role).is_some()) {
            let (name, flag) = (role.name(), url_flag(role));
            return Err(Failure::usage(format!("--role runs the {name} here, and {flag} elsewhere; give one")));
        }
        let by_default = |role| self.role.is_empty() && role != Role::Controller && self.url(role).is_none();
        let all = Role::value_variants().iter().copied();
        Ok(all.filter(|role| self.role.contains(role) || by_default(*role)).collect())
    }
}

/// The way to each role that has a URL, or has been started here.
struct Ways(HashMap<Role, Channel>);

impl Ways {
    fn remote(flags: &RoleFlags, door: &Door) -> Result<Self> {
        let mut ways = HashMap::new();
        for &role in Role::value_variants() {
            let Some(url) = flags.url(role) else { continue };
            let channel = door.credentials(role).and_then(|credentials| Ok(Channel::remote(url, &credentials)?));
            ways.insert(role, channel.map_err(|failure| failure.concerning(url_flag(role)))?);
        }
        Ok(Self(ways))
    }

    fn add(&mut self, role: Role, services: &Services) {
        self.0.insert(role, services.clone().into_channel());
    }

    fn to(&self, role: Role) -> Result<Channel> {
        self.0.get(&role).cloned().ok_or_else(|| {
            let (name, flag) = (role.name(), url_flag(role));
            Failure::usage(format!("these roles need a {name}; add it to --role, or give {flag}"))
        })
    }
}

/// The roles that run in this process.
pub struct Roles {
    pub public: Services,
    pub checker: Option<Checker>,
    pub generator: Option<Generator>,
    pub executor: Option<Executor>,
    pub controller: Option<Controller>,
}

pub async fn assemble(args: &Args, globals: &Globals, here: &[Role], door: &Door<'_>) -> Result<Roles> {
    let runs = |role| here.contains(&role);
    let mut ways = Ways::remote(&args.roles, door)?;
    let operator = globals.operator.load()?;
    let defaults = flags::options(&args.rules, &args.reuse, &args.timeouts)?;
    let mut public = Services::default();
    let (mut checker, mut generator, mut executor) = (None, None, None);
    if runs(Role::Library) {
        public = public.library(store::open_to_serve(globals).await?);
        ways.add(Role::Library, &public);
    }
    if runs(Role::SandboxExecutor) {
        let cluster = globals.cluster.client().await?;
        let executor = executor.insert(Executor::new(args.agents.sandbox.clone(), cluster, &operator.namespace));
        // Alone it has no other use, so a pod that cannot jail must never look ready.
        if here == [Role::SandboxExecutor] {
            executor.probe().await.map_err(Failure::unable)?;
        }
        public = public.with(executor.clone().into_server());
        ways.add(Role::SandboxExecutor, &public);
    }
    let mut agents = None;
    if runs(Role::Generator) || runs(Role::Checker) {
        agents = args.agents.load(|| ways.to(Role::SandboxExecutor))?;
    }
    if runs(Role::Checker) {
        let (cluster, library) = (globals.cluster.client().await?, ways.to(Role::Library)?.library());
        let config = wiring::checker_config(globals, operator.clone(), cluster, agents.clone());
        let service = Checker::new(args.replicas.checker(config), library);
        public = public.checker(checker.insert(service).clone());
        ways.add(Role::Checker, &public);
    }
    if runs(Role::Generator) {
        let (to_checker, to_library) = (ways.to(Role::Checker)?, ways.to(Role::Library)?);
        let config =
            preflight_generator::Config { agents, ..preflight_generator::Config::new(operator.clone(), defaults) };
        let config = args.replicas.generator(config, !runs(Role::Library) || globals.store.is_redis());
        let service = Generator::new(config, to_checker.checker(), to_library.library());
        public = public.generator(generator.insert(service).clone());
        ways.add(Role::Generator, &public);
        // The generator's address is the only one that callers need.
        if !runs(Role::Checker) {
            public = public.relaying_checker(to_checker);
        }
        if !runs(Role::Library) {
            public = public.relaying_library(to_library);
        }
    }
    let mut controller = None;
    if runs(Role::Controller) {
        let cluster = globals.cluster.client().await?;
        let cluster =
            cluster.ok_or_else(|| Failure::usage(format!("the controller needs a cluster; {HOW_TO_NAME}")))?;
        let (generator, library) = (ways.to(Role::Generator)?.generator(), ways.to(Role::Library)?.library());
        let checker = ways.to(Role::Checker).or_else(|_| ways.to(Role::Generator))?.checker();
        let config = args.controller.config(&cluster, &operator.namespace)?;
        controller = Some(Controller::new(config, cluster, generator, checker, library));
    }
    Ok(Roles { public, checker, generator, executor, controller })
}
