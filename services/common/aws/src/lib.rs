//! A thin typed client for the AWS calls that the AgentCore sandbox makes.
//!
//! [`Aws`] signs and sends a [`Request`], on AWS's own crates for credentials, signing and event streams:
//!
//! ```ignore
//! let aws = Aws::from_env(None).await?;
//! let body = json!({ "repositoryName": "preflight" });
//! let created: Value = aws.send(Request::rpc(ECR, "CreateRepository", &body).retry(Retry::IDEMPOTENT)).await?.json()?;
//! ```

pub mod agentcore;
mod client;
mod clock;
mod error;
mod request;
mod response;
mod retry;
pub mod service;
mod signing;
mod sts;
mod xml;

pub use aws_credential_types::Credentials;
pub use client::Aws;
pub use clock::{Clock, SystemClock};
pub use error::{Cause, Error};
pub use http::Method;
pub use request::{Request, encode};
pub use response::Response;
pub use retry::Retry;
