//! Conversions between the core's types and the contracts'.

mod options;
mod time;
mod verdict;

pub use options::{RunOptions, options, requested_level};
use preflight_core::{
    Preflight,
    shape::{Pool, Shape},
};
use preflight_proto::v1;
pub use time::{duration, from_duration, from_timestamp, now, timestamp};
pub use verdict::{finding, level, verdict};

/// A count as the contracts hold it.
pub fn count(value: impl TryInto<i32>) -> i32 {
    value.try_into().unwrap_or(i32::MAX)
}

/// A shape as the contracts hold it.
pub fn shape(shape: &Shape) -> v1::Shape {
    v1::Shape {
        accelerator: shape.accelerator.clone(),
        topology: shape.topology.clone(),
        slices: count(shape.slices),
        hosts_per_slice: count(shape.hosts_per_slice),
        chips_per_host: count(shape.chips_per_host),
    }
}

/// A preflight as the contracts hold it. Its features and images belong to a library entry.
pub fn preflight(preflight: &Preflight) -> v1::Preflight {
    let changes = preflight.changes.iter().cloned();
    v1::Preflight {
        name: preflight.name.clone(),
        manifest: preflight.manifest.clone(),
        fingerprint: preflight.fingerprint.clone(),
        changes: changes
            .map(|change| v1::Change { path: change.path, from: change.from, to: change.to, reason: change.reason })
            .collect(),
    }
}

/// A cluster's pool as the rules take it.
pub fn from_pool(pool: &v1::Pool) -> Pool {
    Pool {
        name: pool.name.clone(),
        accelerator: pool.accelerator.clone(),
        topology: pool.topology.clone(),
        chips_per_host: pool.chips_per_host.try_into().unwrap_or_default(),
    }
}

/// The pool that a stored preflight's shape shows to exist.
pub fn pool_of(shape: v1::Shape) -> v1::Pool {
    let v1::Shape { accelerator, topology, hosts_per_slice: hosts, chips_per_host, .. } = shape;
    let name = format!("{accelerator} {topology} in the library");
    v1::Pool { name, accelerator, topology, hosts, chips_per_host, ..Default::default() }
}
