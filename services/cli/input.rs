//! Reads what the user names: files, standard input, and workloads in a cluster.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use clap::Args;
use preflight_core::{Refusal, yaml};
use preflight_live::Kinds;

use crate::{
    cluster::{self, ClusterFlags},
    failure::{Failure, Result},
    flags,
};

/// Which workload of a source is meant.
#[derive(Debug, Args)]
#[command(next_help_heading = "Source")]
pub struct SourceFlags {
    /// Picks one of several workloads in the source
    #[arg(long, env = "PREFLIGHT_WORKLOAD", value_name = "[KIND/]NAME")]
    pub workload: Option<String>,
    /// Where a KIND/NAME source is [default: the context's namespace]
    #[arg(long, env = "PREFLIGHT_SOURCE_NAMESPACE", value_name = "NAME", value_parser = flags::label)]
    source_namespace: Option<String>,
}

/// A production manifest, or where to get it.
pub enum Source {
    Text(String),
    Live { kind: String, name: String },
}

impl Source {
    /// A path that exists is always a file. KIND/NAME is tried only where there is none.
    pub fn open(argument: &Path) -> Result<Self> {
        let is_live = |(kind, name): &(&str, &str)| {
            flags::subdomain(&kind.to_ascii_lowercase()).is_ok()
                && flags::subdomain(name).is_ok()
                && ![".yaml", ".yml", ".json"].iter().any(|extension| name.ends_with(extension))
        };
        match argument.to_str().and_then(|text| text.split_once('/')).filter(is_live) {
            Some((kind, name)) if !argument.exists() => Ok(Self::Live { kind: kind.into(), name: name.into() }),
            _ => read(argument).map(Self::Text),
        }
    }

    pub fn is_live(&self) -> bool {
        matches!(self, Self::Live { .. })
    }

    pub async fn manifest(self, flags: &SourceFlags, cluster: &ClusterFlags) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Live { kind, name } => {
                let client = cluster.client().await?.ok_or_else(|| {
                    let remedy = cluster::HOW_TO_NAME;
                    Failure::usage(format!(
                        "{kind}/{name}: there is no such file; to fetch it from a cluster, {remedy}"
                    ))
                })?;
                let namespace = flags.source_namespace.as_deref().unwrap_or(client.default_namespace());
                fetch(&client, namespace, &kind, &name).await
            }
        }
    }
}

/// A workload and what it refers to, read with the user's own rights.
async fn fetch(client: &kube::Client, namespace: &str, kind: &str, name: &str) -> Result<String> {
    let kinds = Kinds::discover(client).await.map_err(Failure::unable)?;
    let served = kinds.called(kind).ok_or_else(|| {
        Failure::usage(format!("{kind}/{name}: there is no such file, and the cluster has no kind {kind}"))
    })?;
    let workload = served.get(namespace, name).await.map_err(Failure::unable)?.ok_or_else(|| {
        Failure::usage(format!("{kind}/{name} is not in namespace {namespace}; --source-namespace names another"))
    })?;
    Ok(yaml::write(&kinds.bundle(workload).await.map_err(Failure::unable)?))
}

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// How messages name an input.
pub fn title(path: &Path) -> String {
    if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() }
}

/// The text of a file, or of standard input for `-`.
pub fn read(path: &Path) -> Result<String> {
    let filled = |text: String| if text.trim().is_empty() { Err(Failure::usage("it is empty")) } else { Ok(text) };
    text(path).and_then(filled).map_err(|failure| failure.concerning(title(path)))
}

pub fn parse_file<T>(path: &Path, parse: impl FnOnce(&str) -> std::result::Result<T, Refusal>) -> Result<T> {
    parse(&read(path)?).map_err(|refusal| Failure::from(refusal).concerning(title(path)))
}

/// As [`read`], but it may be empty, and a failure does not name it.
pub fn text(path: &Path) -> Result<String> {
    let bytes = bytes(path, yaml::MAX_BYTES)?
        .ok_or_else(|| Failure::usage(format!("it is larger than the limit of {} MiB", yaml::MAX_BYTES >> 20)))?;
    Ok(yaml::decode(&bytes)?)
}

/// `None` if there are more than `most`. Reads no more than it takes to know that.
pub fn bytes(path: &Path, most: usize) -> Result<Option<Vec<u8>>> {
    let source: Box<dyn Read> =
        if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(Failure::usage)?) };
    let mut bytes = Vec::new();
    let length = source.take(most as u64 + 1).read_to_end(&mut bytes).map_err(Failure::usage)?;
    Ok((length <= most).then_some(bytes))
}
