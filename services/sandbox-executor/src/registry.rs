//! The one list of backends. Help, validation, refusals and cleanup all follow from it.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use preflight_proto::v1::{SandboxBackend, SandboxCapabilities};

use crate::{
    backend::{Backend, Context, Error},
    backends::{agentcore::AgentCore, bwrap::Bubblewrap, docker::Docker, unjailed::Unjailed},
};

/// A backend, and what it can do.
#[derive(Debug)]
pub struct Entry {
    /// As given to `--sandbox`.
    pub name: &'static str,
    /// What it is, in a line.
    pub summary: &'static str,
    /// Spelled out in full for each backend, so that a new capability is a decision for all of them.
    pub capabilities: SandboxCapabilities,
    /// Given with every sandbox.
    pub warning: Option<&'static str>,
    /// Does no I/O: a backend that is never used must cost nothing and need nothing.
    pub(crate) build: fn(Context) -> Box<dyn Backend>,
}

const JAILED: SandboxCapabilities = SandboxCapabilities {
    isolation: true,
    no_network: true,
    limits: true,
    cluster_access: true,
    shell: true,
    side_services: false,
    snapshots: false,
};

/// Every backend. The first is the default.
pub static BACKENDS: &[Entry] = &[
    Entry {
        name: "bwrap",
        summary: "a bubblewrap jail on this machine (Linux)",
        capabilities: JAILED,
        warning: None,
        build: |context| Box::new(Bubblewrap::new(context)),
    },
    Entry {
        name: "docker",
        summary: "a locked-down Docker container",
        capabilities: JAILED,
        warning: None,
        build: |context| Box::new(Docker::new(context)),
    },
    Entry {
        name: "agentcore",
        summary: "a microVM on AWS Bedrock AgentCore",
        capabilities: SandboxCapabilities {
            isolation: true,
            no_network: false,
            limits: false,
            // The microVM has no way to the proxy, and may never hold a credential of its own.
            cluster_access: false,
            shell: true,
            side_services: false,
            snapshots: false,
        },
        warning: Some(
            "--sandbox agentcore: commands can reach the internet and use the runtime's role, and have no kubectl",
        ),
        build: |context| Box::new(AgentCore::new(context)),
    },
    Entry {
        name: "none",
        summary: "no jail: commands run as you",
        capabilities: SandboxCapabilities {
            isolation: false,
            no_network: false,
            limits: false,
            // The proxy would have to listen on this machine's loopback, where every local user could reach it.
            cluster_access: false,
            shell: true,
            side_services: false,
            snapshots: false,
        },
        warning: Some("--sandbox none: commands run with no jail, and can use your files, credentials and network"),
        build: |context| Box::new(Unjailed::new(context)),
    },
];

/// Each capability's name, and whether it is set.
pub fn named(capabilities: SandboxCapabilities) -> [(&'static str, bool); 7] {
    let SandboxCapabilities { isolation, no_network, limits, cluster_access, shell, side_services, snapshots } =
        capabilities;
    [
        ("isolation", isolation),
        ("no-network", no_network),
        ("limits", limits),
        ("cluster-access", cluster_access),
        ("shell", shell),
        ("side-services", side_services),
        ("snapshots", snapshots),
    ]
}

impl Entry {
    fn lacks(&self, required: SandboxCapabilities) -> Vec<&'static str> {
        let pairs = named(required).into_iter().zip(named(self.capabilities));
        pairs.filter(|((_, wanted), (_, has))| *wanted && !has).map(|((name, _), _)| name).collect()
    }

    /// Refuses unless the backend has everything required, naming the backends that do.
    pub(crate) fn require(&self, required: SandboxCapabilities) -> Result<(), Error> {
        let lacking = self.lacks(required);
        if lacking.is_empty() {
            return Ok(());
        }
        let able: Vec<_> =
            BACKENDS.iter().filter(|entry| entry.lacks(required).is_empty()).map(|entry| entry.name).collect();
        let advice = match able.as_slice() {
            [] => "no backend has all that was asked for".to_owned(),
            names => format!("use --sandbox {}", names.join(" or ")),
        };
        Err(Error::Refused(format!("--sandbox {} lacks {}; {advice}", self.name, lacking.join(", "))))
    }

    pub(crate) fn describe(&self, selected: &Entry) -> SandboxBackend {
        SandboxBackend {
            name: self.name.into(),
            summary: self.summary.into(),
            capabilities: Some(self.capabilities),
            selected: self.name == selected.name,
        }
    }
}

pub(crate) fn parser() -> impl TypedValueParser<Value = &'static Entry> {
    PossibleValuesParser::new(BACKENDS.iter().map(|entry| PossibleValue::new(entry.name).help(entry.summary)))
        .try_map(|name| BACKENDS.iter().find(|entry| entry.name == name).ok_or("no such backend"))
}
