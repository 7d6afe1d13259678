//! Builds the services, and connects a command to them: in this process, or at `--server`.

use std::time::Duration;

use preflight_agent::Agents;
use preflight_checker::Checker;
use preflight_controller::gaps::Clients;
use preflight_core::settings::Operator;
use preflight_generator::Generator;
use preflight_proto::v1::Options;
use preflight_rpc::{Channel, GeneratorClient, LibraryClient, Services};
use preflight_sandbox_executor::Executor;

use crate::{
    agents::AgentFlags,
    failure::{Failure, Result},
    flags::Globals,
    input::Source,
    store, token,
};

const DRAIN: Duration = Duration::from_secs(10);

/// What a command needs of the cluster, if one is named.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClusterUse {
    /// Nothing.
    None,
    /// To run in.
    Runs,
    /// To fetch its source from, and to run in unless a server does that.
    Source,
}

impl ClusterUse {
    pub fn for_source(source: &Source) -> Self {
        if source.is_live() { Self::Source } else { Self::Runs }
    }
}

pub fn checker_config(
    globals: &Globals,
    operator: Operator,
    cluster: Option<kube::Client>,
    agents: Option<Agents>,
) -> preflight_checker::Config {
    let observations = globals.state_dir().ok().map(|folder| folder.join("observations"));
    let lease = preflight_generator::Config::LEASE;
    preflight_checker::Config { operator, cluster, observations, agents, lease, max_chips: None }
}

/// The channel to `--server`, if one is named.
pub fn server(globals: &Globals, cluster_use: ClusterUse) -> Result<Option<Channel>> {
    let Some(url) = &globals.server else { return Ok(None) };
    let cluster_flag = globals.cluster.given().filter(|_| cluster_use != ClusterUse::Source);
    if let Some(flag) = globals.operator.given().or(globals.store.given()).or(cluster_flag) {
        return Err(not_with_server(flag));
    }
    Ok(Some(Channel::remote(url, &token::for_client(globals, url)?)?))
}

pub fn not_with_server(flag: &str) -> Failure {
    let variable = format!("PREFLIGHT_{}", flag[2..].replace('-', "_").to_uppercase());
    Failure::usage(format!(
        "{flag} (or {variable}, or the config file's) has no effect with --server, whose operator makes that choice; leave one of them out"
    ))
}

pub fn library(globals: &Globals) -> Result<LibraryClient> {
    let channel = match server(globals, ClusterUse::None)? {
        Some(channel) => channel,
        None => Services::default().library(store::open(globals)?).into_channel(),
    };
    Ok(channel.library())
}

pub async fn generator(globals: &Globals, cluster_use: ClusterUse) -> Result<GeneratorClient> {
    Ok(generator_with(globals, cluster_use, None).await?.0)
}

/// Gives sandboxes a moment to close, since a microVM or an image build would outlive this process, and be billed.
pub async fn drain(executor: Option<Executor>) {
    if let Some(executor) = executor
        && tokio::time::timeout(DRAIN, executor.drained()).await.is_err()
    {
        tracing::warn!("some sandboxes were still open at exit");
    }
}

/// For a command that may need the agents. It must [`drain`] the executor before it ends.
pub async fn generator_with(
    globals: &Globals,
    cluster_use: ClusterUse,
    flags: Option<&AgentFlags>,
) -> Result<(GeneratorClient, Option<Executor>)> {
    if let Some(channel) = server(globals, cluster_use)? {
        return flags
            .and_then(AgentFlags::given)
            .map_or(Ok((channel.generator(), None)), |flag| Err(not_with_server(flag)));
    }
    // Here alone the runs are made with the requester's own credentials.
    let operator = Operator { own_credentials: true, ..globals.operator.load()? };
    let cluster = if cluster_use == ClusterUse::None { None } else { globals.cluster.client().await? };
    let mut executor = None;
    let load = |flags: &AgentFlags| {
        flags.load(|| {
            let local = executor.insert(Executor::new(flags.sandbox.clone(), cluster.clone(), &operator.namespace));
            Ok(Services::default().with(local.clone().into_server()).into_channel())
        })
    };
    let agents = flags.map(load).transpose()?.flatten();
    Ok((here(globals, operator, cluster, agents)?.generator, executor))
}

/// For a command that runs other people's jobs, which must gain no host access from the user's credentials.
pub async fn for_others(globals: &Globals, cluster_use: ClusterUse) -> Result<Clients> {
    match server(globals, cluster_use)? {
        Some(channel) => {
            Ok(Clients { generator: channel.generator(), checker: channel.checker(), library: channel.library() })
        }
        None => here(globals, globals.operator.load()?, globals.cluster.client().await?, None),
    }
}

fn here(
    globals: &Globals,
    operator: Operator,
    cluster: Option<kube::Client>,
    agents: Option<Agents>,
) -> Result<Clients> {
    let library = library(globals)?;
    let checker = Checker::new(checker_config(globals, operator.clone(), cluster, agents.clone()), library.clone());
    let checker = Services::default().checker(checker).into_channel().checker();
    let config =
        preflight_generator::Config { agents, ..preflight_generator::Config::new(operator, Options::default()) };
    let generator = Generator::new(config, checker.clone(), library.clone());
    Ok(Clients { generator: Services::default().generator(generator).into_channel().generator(), checker, library })
}
