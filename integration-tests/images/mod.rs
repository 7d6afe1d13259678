//! Sandbox images: contexts, builders and ECR.

mod codebuild;
mod context;
mod docker;
mod engine;
mod ignore;
mod peers;
mod publish;
mod rig;
mod shim;
