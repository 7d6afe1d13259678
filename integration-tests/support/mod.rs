//! What the tests share: the real binary, run as a user would, apart from the user's own files.
//!
//! ```ignore
//! let cluster = Cluster::shared();
//! cluster.add_pool(&Pool::tpu("v5e", "tpu-v5-lite-podslice", "16x16"));
//! let preflight = Preflight::new().on(&cluster);
//! let derivation = preflight.derive(&manifest, &["--steps", "3"]).exits(0).derivation();
//! assert!(preflight.run(&["library", "list"]).stdout.contains("maxtext"));
//! ```

mod binary;
pub mod page;
mod server;

use std::{fs, path::PathBuf};

pub use binary::*;
use serde_json::json;
pub use server::{Server, plain_channel};

/// What a trainer logs as it crashes.
pub const TRACEBACK: &str =
    "Traceback (most recent call last):\n  File \"train.py\", line 12, in <module>\nKeyError: 'labels'";

/// The path of a file in the repository, such as `testdata/maxtext-jobset.yaml`.
pub fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The text of a file under `testdata`.
pub fn testdata(name: &str) -> String {
    fs::read_to_string(repository("testdata").join(name)).unwrap_or_else(|error| panic!("testdata/{name}: {error}"))
}

/// The size of a benchmark, from a variable.
pub fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is malformed")))
}

/// A MaxText Job named after its model, on one host of a 2x2 v5e slice. Its image is pinned, so a pass can be reused.
pub fn one_host_job(model: &str, more_settings: &str) -> String {
    let command =
        format!("python3 -m MaxText.train MaxText/configs/base.yml model_name={model} steps=9 {more_settings}");
    let image = format!("registry.example/maxtext@sha256:{}", "5a".repeat(32));
    let limits = json!({"google.com/tpu": 4});
    let pod = json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "nodeSelector": {"cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice", "cloud.google.com/gke-tpu-topology": "2x2"},
        "containers": [{"name": "main", "image": image, "command": ["bash", "-c", command], "resources": {"limits": limits}}],
    });
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": model}, "spec": {"template": {"spec": pod}}})
        .to_string()
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}
