//! The services called, and how each is named.

/// An AWS service.
#[derive(Clone, Copy, Debug)]
pub struct Service {
    /// Its SDK id, from which the name of its `AWS_ENDPOINT_URL_*` variable follows.
    pub(crate) id: &'static str,
    /// Its name in a signature's scope.
    pub(crate) signing_name: &'static str,
    /// What its host has before the region.
    pub(crate) host: &'static str,
    /// What `X-Amz-Target` has before the operation, if it speaks JSON 1.1.
    pub(crate) target: &'static str,
}

/// AgentCore's data plane. REST-JSON.
pub const AGENTCORE: Service =
    Service { id: "Bedrock AgentCore", signing_name: "bedrock-agentcore", host: "bedrock-agentcore", target: "" };
/// AgentCore's control plane. REST-JSON.
pub const AGENTCORE_CONTROL: Service =
    Service { id: "Bedrock AgentCore Control", host: "bedrock-agentcore-control", ..AGENTCORE };
/// JSON 1.1.
pub const CODEBUILD: Service =
    Service { id: "CodeBuild", signing_name: "codebuild", host: "codebuild", target: "CodeBuild_20161006" };
/// JSON 1.1.
pub const ECR: Service =
    Service { id: "ECR", signing_name: "ecr", host: "api.ecr", target: "AmazonEC2ContainerRegistry_V20150921" };
/// CloudWatch Logs. JSON 1.1.
pub const LOGS: Service =
    Service { id: "CloudWatch Logs", signing_name: "logs", host: "logs", target: "Logs_20140328" };
/// REST-XML, with the bucket first in the path.
pub const S3: Service = Service { id: "S3", signing_name: "s3", host: "s3", target: "" };
/// The query protocol.
pub const STS: Service = Service { id: "STS", signing_name: "sts", host: "sts", target: "" };
