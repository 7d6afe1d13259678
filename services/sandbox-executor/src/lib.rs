//! The sandbox-executor service: jailed shells.
//!
//! [`Executor`] serves `SandboxService` on one of the [`registry`]'s backends, and [`client::Sandbox`] is the other
//! end of its stream. The local backends all start this same binary again as the sandbox's agent: see
//! [`run_if_agent`].

mod agent;
mod backend;
mod backends;
pub mod client;
mod jail;
mod limits;
mod proxy;
pub mod registry;
mod service;
mod settings;
mod wire;

pub use agent::run_if_agent;
pub use backend::Error;
pub use service::Executor;
pub use settings::Settings;

/// The log target for what sandboxes do.
const AUDIT: &str = "preflight::audit";
