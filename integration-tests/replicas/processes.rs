//! A library, and any number of checkers and generators, as processes on loopback.

use preflight_testbed::Cluster;

use super::Caller;
use crate::support::{Preflight, Server};

pub struct Site {
    pub cluster: Cluster,
    pub keeper: Preflight,
    pub library: Server,
    /// Short, so that a takeover does not take long.
    pub lease: &'static str,
}

pub fn urls(servers: &[&Server]) -> String {
    servers.iter().map(|server| server.url()).collect::<Vec<_>>().join(",")
}

impl Site {
    pub fn new(cluster: Cluster) -> Self {
        let keeper = Preflight::new();
        Self { library: keeper.serve(&["--role", "library"]), cluster, keeper, lease: "4s" }
    }

    /// Each has a state folder of its own, so all that they share is in the library.
    fn serve(&self, operator: &Preflight, flags: &[&str]) -> Server {
        operator.serve_beside(
            &self.library,
            &[&["--library-url", &self.library.url(), "--lease", self.lease], flags].concat(),
        )
    }

    pub fn checker(&self, flags: &[&str]) -> Server {
        self.serve(&Preflight::new().on(&self.cluster), &[&["--role", "checker"], flags].concat())
    }

    pub fn generator(&self, checkers: &[&Server], flags: &[&str]) -> Server {
        let operator = Preflight::new().env("PREFLIGHT_NAMESPACE", self.cluster.namespace());
        self.serve(&operator, &[&["--role", "generator", "--checker-url", &urls(checkers)], flags].concat())
    }

    pub fn caller(&self, generators: &[&Server]) -> Caller {
        Caller::of(&urls(generators), &self.library.token)
    }
}
