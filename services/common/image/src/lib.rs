//! Builds the image of an AgentCore sandbox and publishes it to ECR.
//!
//! [`Plan::new`] decides what the image is, with no AWS call.

mod context;
mod dockerfile;
mod error;
mod plan;
mod settings;

pub use context::Staged;
pub use error::Error;
pub use plan::Plan;
pub use settings::{Builder, Settings};

/// AgentCore's fixed quota on an image's size.
pub const MAX_IMAGE_BYTES: u64 = 2048 << 20;
