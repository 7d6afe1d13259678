//! What can go wrong between the flags and ECR.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::MAX_IMAGE_BYTES;

/// Why there is no image. Every caller that waited for one build gets a copy.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what each means")]
pub enum Error {
    #[error("{flag} is {value:?}, but must be {expected}")]
    Setting { flag: &'static str, value: String, expected: &'static str },
    #[error("building with CodeBuild needs --agentcore-codebuild-role")]
    NoCodeBuildRole,
    #[error("{0} describes side services, but an AgentCore sandbox is one container; move it out of the context")]
    Compose(PathBuf),
    #[error("{0} has a name that Preflight needs for a file of its own; rename it")]
    Reserved(PathBuf),
    #[error("{0} is missing; add it, or name an image with --agentcore-image")]
    NoDockerfile(PathBuf),
    #[error("{0} must be a regular file, and not a link")]
    NotRegular(PathBuf),
    #[error("the name of {0} is not UTF-8; rename it, or list it in .dockerignore")]
    Name(PathBuf),
    #[error("{file}, line {line}: {reason}")]
    Pattern { file: PathBuf, line: usize, reason: &'static str },
    #[error(
        "{0} holds more than the {MAX_IMAGE_BYTES} bytes that an image may; list what is not needed in .dockerignore"
    )]
    ContextTooLarge(PathBuf),
    #[error("{0} changed after the image was named for its contents; try again")]
    Changed(PathBuf),
    #[error("{path}: {cause}")]
    File { path: PathBuf, cause: Arc<io::Error> },
    #[error(
        "nothing can build the image: {0}. Start Docker, or set --agentcore-codebuild-role to build with CodeBuild"
    )]
    NoBuilder(Box<Self>),
    #[error("docker {step} failed: {output}")]
    Docker { step: &'static str, output: String },
    #[error("the image is not for linux/arm64, which AgentCore runs; start it from an arm64 image: {0}")]
    Platform(String),
    #[error("the image is {0} bytes, and AgentCore's quota is {MAX_IMAGE_BYTES} (2048 MiB); make it smaller")]
    TooLarge(u64),
    #[error("the CodeBuild build {id} ended as {status}: {details}")]
    CodeBuild { id: String, status: String, details: String },
    #[error("the CodeBuild build {0} took too long")]
    CodeBuildTimeout(String),
    #[error(
        "cannot use the bucket {bucket}, which must be in this account and region (see --agentcore-bucket): {cause}"
    )]
    Bucket { bucket: String, cause: preflight_aws::Error },
    #[error("the build ended, but ECR has no image tagged {0}")]
    NotPushed(String),
    #[error("the build was interrupted")]
    Interrupted,
    #[error(transparent)]
    Aws(#[from] preflight_aws::Error),
}

impl Error {
    pub(crate) fn at<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::File { path: path.into(), cause: Arc::new(cause.into()) }
    }
}
