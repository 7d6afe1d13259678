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
pub use server::Server;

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
