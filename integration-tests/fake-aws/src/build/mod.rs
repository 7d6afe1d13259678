//! ECR, S3, CodeBuild and Logs.

use std::sync::Arc;

use crate::{
    Call, World,
    reply::{Outcome, refusal},
};

/// What those services hold.
#[derive(Default)]
pub struct State {}

/// The name of an S3 call, which its route gives. The other services send theirs.
pub(crate) fn s3_operation(_call: &Call) -> Option<&'static str> {
    None
}

/// Serves a call that is well signed, logged, and not taken by a fault.
pub(crate) async fn handle(_world: &Arc<World>, call: &Call) -> Outcome {
    Err(refusal(400, "UnknownOperationException", &call.operation))
}
