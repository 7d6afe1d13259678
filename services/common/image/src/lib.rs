//! Builds the image of an AgentCore sandbox and publishes it to ECR.
//!
//! [`Plan::new`] decides what the image is, with no AWS call. [`Publisher::publish`] builds it, with Docker or
//! CodeBuild, unless ECR has it.

mod cancel;
mod codebuild;
mod context;
mod docker;
mod dockerfile;
mod ecr;
mod error;
mod plan;
mod publisher;
mod settings;

pub use context::Staged;
pub use error::Error;
pub use plan::Plan;
pub use publisher::{Publisher, Scratch};
pub use settings::{Builder, Settings};

/// AgentCore's fixed quota on an image's size.
pub const MAX_IMAGE_BYTES: u64 = 2048 << 20;

const PLATFORM: &str = "linux/arm64";
/// BuildKit only warns of a base image for another platform, and labels the result arm64 all the same.
const WRONG_PLATFORM_WARNING: &str = "InvalidBaseImagePlatform";
