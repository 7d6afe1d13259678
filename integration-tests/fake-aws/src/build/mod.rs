//! ECR, S3, CodeBuild and Logs.
//!
//! A build runs nothing: unless scripted otherwise, it checks its source, and puts an image in ECR at its first poll.

mod codebuild;
mod ecr;
mod registry;
mod s3;

use std::sync::{Arc, Mutex};

pub use codebuild::{Archive, BuildScript, unzip};
pub use s3::Bucket;
pub(crate) use s3::operation as s3_operation;
use serde_json::Value;

use crate::{
    Call, World,
    reply::{self, Outcome, Refusal, refusal},
};

/// What those services hold.
#[derive(Default)]
pub struct State {
    ecr: Mutex<ecr::Ecr>,
    s3: Mutex<s3::Buckets>,
    codebuild: Mutex<codebuild::CodeBuild>,
}

/// Serves a call that is well signed, logged, and not taken by a fault.
pub(crate) async fn handle(world: &Arc<World>, call: &Call) -> Outcome {
    let body = match &*call.service {
        "s3" => return s3::handle(&mut world.build.s3.lock().unwrap(), call),
        "ecr" => ecr::handle(world, call)?,
        _ => codebuild::handle(world, call)?,
    };
    Ok(reply::bytes(200, "application/x-amz-json-1.1", body.to_string()))
}

fn unknown(call: &Call) -> Refusal {
    refusal(400, "UnknownOperationException", &call.operation)
}

/// A string that the service's model requires, by its JSON pointer. `code` is the service's error for its absence.
fn required<'a>(input: &'a Value, pointer: &str, code: &'static str) -> Result<&'a str, Refusal> {
    input.pointer(pointer).and_then(Value::as_str).ok_or_else(|| refusal(400, code, format!("{pointer} is required")))
}

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes)))
}
