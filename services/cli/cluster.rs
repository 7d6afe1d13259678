//! Connects to a cluster, and only to one that was named: a current context may be production.

use std::{path::PathBuf, time::Duration};

use clap::{Args, builder::BoolishValueParser};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::failure::{Failure, Result};

/// What to tell someone who has named none.
pub const HOW_TO_NAME: &str = "name one with --context, --kubeconfig or --in-cluster";

#[derive(Debug, Args)]
#[command(next_help_heading = "Cluster (none is touched unless named)")]
pub struct ClusterFlags {
    /// A context of your kubeconfig
    #[arg(long, global = true, env = "PREFLIGHT_CONTEXT", value_name = "NAME")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    context: Option<String>,
    /// A kubeconfig file; its current context is used unless --context names another
    #[arg(long, global = true, env = "PREFLIGHT_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The cluster that this pod runs in
    #[arg(long, global = true, env = "PREFLIGHT_IN_CLUSTER", value_parser = BoolishValueParser::new())]
    in_cluster: bool,
}

impl ClusterFlags {
    /// A flag that names a cluster, if any was given.
    pub fn given(&self) -> Option<&'static str> {
        (self.context.as_ref().map(|_| "--context"))
            .or(self.kubeconfig.as_ref().map(|_| "--kubeconfig"))
            .or(self.in_cluster.then_some("--in-cluster"))
    }

    /// The named cluster's address and credentials.
    pub async fn config(&self) -> Result<Option<Config>> {
        let Some(flag) = self.given() else { return Ok(None) };
        let unusable = |error: &dyn std::error::Error| Failure::usage(format!("{flag}: {error}"));
        let mut config = if self.in_cluster {
            if flag != "--in-cluster" {
                return Err(Failure::usage(format!("--in-cluster and {flag} each name a cluster; give one")));
            }
            Config::incluster().map_err(|error| unusable(&error))?
        } else {
            let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
            let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
            let config = Config::from_custom_kubeconfig(file.map_err(|error| unusable(&error))?, &options).await;
            config.map_err(|error| unusable(&error))?
        };
        config.connect_timeout = Some(Duration::from_secs(10));
        Ok(Some(config))
    }

    /// A client of the named cluster. It has sent nothing yet.
    pub async fn client(&self) -> Result<Option<Client>> {
        let client = self.config().await?.map(preflight_checker::connect).transpose();
        client.map_err(|error| Failure::unable(format!("cannot use the cluster's credentials: {error}")))
    }
}
