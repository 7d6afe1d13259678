//! The physical size of a workload.

use serde::{Deserialize, Serialize};

/// The kind of accelerator.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    /// Google TPUs.
    Tpu,
    /// NVIDIA GPUs.
    Gpu,
}

/// The hardware that a workload asks for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// The kind of accelerator.
    pub platform: Platform,
    /// The GKE accelerator label. Empty for GPUs that the source does not name.
    pub accelerator: String,
    /// The TPU topology. Empty on GPUs.
    pub topology: String,
    /// A GPU gang is one slice.
    pub slices: u32,
    /// Pods that hold accelerators, in each slice.
    pub hosts_per_slice: u32,
    /// Summed over a pod's containers.
    pub chips_per_host: u32,
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { accelerator, topology, slices, hosts_per_slice, chips_per_host, .. } = self;
        let name = if accelerator.is_empty() { "GPUs".to_owned() } else { format!("{accelerator} {topology}") };
        write!(f, "{slices} × {} ({hosts_per_slice} hosts of {chips_per_host} chips)", name.trim_end())
    }
}

/// A node pool that is known to exist, from which labels that a source leaves out may be taken.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pool {
    /// The pool's name.
    pub name: String,
    /// The GKE accelerator label.
    pub accelerator: String,
    /// The TPU topology.
    pub topology: String,
    /// Allocatable chips on each node.
    pub chips_per_host: u32,
}
