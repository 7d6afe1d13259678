//! The gRPC contracts of Preflight. Messages serialize as canonical proto JSON.

pub mod bulk;

/// Package `preflight.v1`.
#[allow(missing_docs, clippy::all, reason = "generated code")]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/preflight.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/preflight.v1.serde.rs"));
}

/// The encoded `FileDescriptorSet` of every contract, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The path of every call, as `/preflight.v1.Service/Method`.
pub const METHODS: &[&str] = include!(concat!(env!("OUT_DIR"), "/methods.rs"));

/// The paths of the calls that a contract marks, with `idempotency_level`, as safe to send again.
pub const REPEATABLE: &[&str] = include!(concat!(env!("OUT_DIR"), "/repeatable.rs"));
