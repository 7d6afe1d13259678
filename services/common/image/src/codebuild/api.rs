//! The CodeBuild and CloudWatch Logs calls.

use preflight_aws::{
    Aws, Error, Request, Response, Retry,
    service::{CODEBUILD, LOGS},
};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::buildspec::buildspec;

pub const BUILD_MINUTES: u64 = 60;
pub const QUEUE_MINUTES: u64 = 30;
const PROJECT: &str = "preflight-image-builder";
const LOG_EVENTS: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    id: String,
    pub build_status: String,
    #[serde(default)]
    phases: Vec<Phase>,
    #[serde(default)]
    logs: Logs,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Phase {
    phase_type: String,
    #[serde(default)]
    contexts: Vec<Message>,
}

#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Logs {
    group_name: Option<String>,
    stream_name: Option<String>,
}

impl Build {
    pub fn phase_messages(&self) -> impl Iterator<Item = String> {
        self.phases.iter().flat_map(|phase| {
            let said = phase.contexts.iter().filter(|context| !context.message.is_empty());
            said.map(|context| format!("{}: {}", phase.phase_type, context.message))
        })
    }
}

/// Creates the shared project, or resets it, since an older one may have another role or machine.
pub async fn put_project(aws: &Aws, role: &str, folder: &str) -> Result<(), Error> {
    let project = json!({
        "name": PROJECT,
        "description": "Builds the images of Preflight's sandboxes.",
        "serviceRole": role,
        "source": { "type": "S3", "location": folder },
        "artifacts": { "type": "NO_ARTIFACTS" },
        "environment": {
            "type": "ARM_CONTAINER",
            "image": "aws/codebuild/amazonlinux-aarch64-standard:3.0",
            "computeType": "BUILD_GENERAL1_LARGE",
            "privilegedMode": true,
        },
    });
    match call(aws, "CreateProject", &project).await {
        Err(error) if error.is("ResourceAlreadyExistsException") => call(aws, "UpdateProject", &project).await,
        other => other,
    }
    .map(drop)
}

/// The build's id. The token makes a repeat after a lost reply give the same build.
pub async fn start(aws: &Aws, archive: &str, registry: &str, image: &str) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct Reply {
        build: Build,
    }
    let variables = [("REGISTRY", registry), ("IMAGE", image)];
    let build = json!({
        "projectName": PROJECT,
        "idempotencyToken": Uuid::new_v4().to_string(),
        "sourceTypeOverride": "S3",
        "sourceLocationOverride": archive,
        "buildspecOverride": buildspec(),
        "environmentVariablesOverride": variables.map(|(name, value)| json!({ "name": name, "value": value })),
        "timeoutInMinutesOverride": BUILD_MINUTES,
        "queuedTimeoutInMinutesOverride": QUEUE_MINUTES,
    });
    Ok(call(aws, "StartBuild", &build).await?.json::<Reply>()?.build.id)
}

pub async fn get(aws: &Aws, id: &str) -> Result<Build, Error> {
    #[derive(Deserialize)]
    struct Reply {
        builds: Vec<Build>,
    }
    let reply = call(aws, "BatchGetBuilds", &json!({ "ids": [id] })).await?;
    reply.json::<Reply>()?.builds.pop().ok_or_else(|| reply.malformed(format!("it lacks the build {id}")))
}

pub async fn stop(aws: &Aws, id: &str) -> Result<(), Error> {
    call(aws, "StopBuild", &json!({ "id": id })).await.map(drop)
}

/// The end of the build's log. A build that failed early has none.
pub async fn log_tail(aws: &Aws, build: &Build) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct Reply {
        events: Vec<Message>,
    }
    let Logs { group_name: Some(group), stream_name: Some(stream) } = &build.logs else { return Ok(String::new()) };
    let query = json!({ "logGroupName": group, "logStreamName": stream, "limit": LOG_EVENTS, "startFromHead": false });
    let Reply { events } =
        aws.send(Request::rpc(LOGS, "GetLogEvents", &query).retry(Retry::IDEMPOTENT)).await?.json()?;
    Ok(events.iter().map(|event| event.message.trim_end()).collect::<Vec<_>>().join("\n"))
}

async fn call(aws: &Aws, operation: &'static str, body: &Value) -> Result<Response, Error> {
    aws.send(Request::rpc(CODEBUILD, operation, body).retry(Retry::IDEMPOTENT)).await
}
