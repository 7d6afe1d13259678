//! The command line and the gRPC API, as users meet them.

mod benchmarks;
pub mod doctor;
mod habits;
mod hardware;
mod input;
mod offline;
mod serve;

use preflight_testbed::{Cluster, Pool};

use crate::support::assert_says;

/// Three slices of 64 hosts.
pub const JOBSET: &str = include_str!("jobset.yaml");
pub const CREDENTIAL: &str = "not-a-real-credential-0123456789";

/// The same job on slices of 4 hosts.
pub fn small() -> String {
    JOBSET.replace(": 64", ": 4").replace("16x16", "4x4")
}

pub fn pinned(manifest: &str) -> String {
    manifest.replace(":nightly", &format!("@sha256:{}", "5a".repeat(32)))
}

pub fn cluster_with(topology: &str) -> Cluster {
    let cluster = Cluster::shared();
    cluster.add_pool(&Pool::tpu("v5e", "tpu-v5-lite-podslice", topology));
    cluster
}
