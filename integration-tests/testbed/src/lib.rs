//! A real Kubernetes control plane with simulated accelerator nodes.
//!
//! Everything here blocks, and may be called from plain and from async tests alike. A fault of the rig panics.
//!
//! ```ignore
//! let cluster = Cluster::shared(); // or Cluster::start(), for a control plane of one's own
//! cluster.add_pool(&Pool::tpu("v5e", "tpu-v5-lite-podslice", "4x4"));
//! cluster.script(|host| match host.index {
//!     3 => Script::new().log("Segmentation fault").exit(139),
//!     _ => host.healthy(),
//! });
//! // Run the product with cluster.kubeconfig() and cluster.namespace(), and then:
//! assert!(cluster.leftovers().is_empty());
//! ```
//!
//! To really run pods' commands, answer with `Script::new().run(&image)`. With no cluster, use [`LocalRun`]:
//!
//! ```ignore
//! let image = Image::new("python").file("/workspace/train.py", "print('hello')");
//! let pods = LocalRun::of_manifest(&yaml).hosts(1).run(&image);
//! assert_eq!(pods[0].container("main").exit_code, Some(0));
//! ```

mod cluster;
mod container;
mod hardware;
mod kubelet;
pub mod llama;
mod local;
mod pod;
pub mod process;
pub mod real;
pub mod redis;
pub mod skip;
pub mod tools;
pub mod web;

pub use cluster::{Cluster, Options, Pool, Request};
pub use container::Image;
pub use local::LocalRun;
pub use pod::{ContainerRecord, Gate, Host, PodRecord, Script};

/// The items of a JSON array; none if it is absent.
fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string; empty if it is absent.
fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
