//! Kubernetes labels and resource names that Preflight reads or writes.

/// What all of Preflight's own labels start with.
pub const PREFIX: &str = "preflight.internal/";
/// On every object and pod of a preflight. Its value is the name of the preflight, or of the run once submitted.
pub const RUN: &str = "preflight.internal/run";
/// On every pod. Its value is the name of a [`Role`](crate::expectation::Role).
pub const ROLE: &str = "preflight.internal/role";
/// On every pod that has accelerators.
pub const HOLDS_CHIPS: &str = "preflight.internal/holds-chips";

/// On a workload, names its Kueue queue.
pub const QUEUE: &str = "kueue.x-k8s.io/queue-name";

/// The node label that names a TPU generation.
pub const TPU_ACCELERATOR: &str = "cloud.google.com/gke-tpu-accelerator";
/// The node label that gives a TPU slice's topology.
pub const TPU_TOPOLOGY: &str = "cloud.google.com/gke-tpu-topology";
/// The pod annotation that asks for a slice to be formed from parts of node pools, or from several.
pub const TPU_SLICE_TOPOLOGY: &str = "cloud.google.com/gke-tpu-slice-topology";
/// The node label that names a GPU model.
pub const GPU_ACCELERATOR: &str = "cloud.google.com/gke-accelerator";
/// The node label that names a node pool. A multi-host TPU slice is one pool.
pub const NODE_POOL: &str = "cloud.google.com/gke-nodepool";

/// The extended resource that counts TPU chips.
pub const TPU_RESOURCE: &str = "google.com/tpu";
/// The extended resource that counts NVIDIA GPUs.
pub const GPU_RESOURCE: &str = "nvidia.com/gpu";
