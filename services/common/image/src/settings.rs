//! The operator's choices.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use regex::Regex;

use crate::Error;

const REPOSITORY: &str = "preflight-sandbox";

/// Where an image is built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Builder {
    /// Docker if its daemon answers, and otherwise CodeBuild.
    #[default]
    Auto,
    /// The local Docker daemon.
    Docker,
    /// AWS CodeBuild.
    Codebuild,
}

/// The flags that say what the image is, and how it gets to ECR.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "agentcore-image-settings")]
pub struct Settings {
    /// A folder with a Dockerfile, to build the sandbox's image from. The image needs bash and python3.
    #[arg(long, global = true, env = "PREFLIGHT_AGENTCORE_CONTEXT", value_name = "FOLDER")]
    pub agentcore_context: Option<PathBuf>,

    /// An arm64 image to start from. It needs bash and python3 [default: Debian with Python, jq and yq]
    #[arg(long, global = true, env = "PREFLIGHT_AGENTCORE_IMAGE", value_name = "IMAGE")]
    pub agentcore_image: Option<String>,

    /// Build again with no cache, even if ECR has the image.
    #[arg(long, global = true, env = "PREFLIGHT_AGENTCORE_FORCE_BUILD", value_parser = BoolishValueParser::new())]
    pub agentcore_force_build: bool,

    /// Where the image is built.
    #[arg(long, global = true, env = "PREFLIGHT_AGENTCORE_BUILDER", value_name = "BUILDER")]
    #[arg(value_enum, default_value_t)]
    pub agentcore_builder: Builder,

    /// The ECR repository, which is created if missing [default: preflight-sandbox]
    #[arg(long, global = true, env = "PREFLIGHT_AGENTCORE_REPOSITORY", value_name = "NAME")]
    pub agentcore_repository: Option<String>,

    /// The S3 bucket that carries the context to CodeBuild [default: preflight-build-ACCOUNT-REGION]
    #[arg(long, global = true, env = "PREFLIGHT_AGENTCORE_BUCKET", value_name = "NAME")]
    pub agentcore_bucket: Option<String>,

    /// The role that CodeBuild builds with.
    #[arg(long, global = true, env = "PREFLIGHT_AGENTCORE_CODEBUILD_ROLE", value_name = "ARN")]
    pub agentcore_codebuild_role: Option<String>,
}

impl Settings {
    /// One of these flags, if any is not at its default.
    pub fn operator_flag(&self) -> Option<&'static str> {
        let changed = [
            ("--agentcore-context", self.agentcore_context.is_some()),
            ("--agentcore-image", self.agentcore_image.is_some()),
            ("--agentcore-force-build", self.agentcore_force_build),
            ("--agentcore-builder", self.agentcore_builder != Builder::Auto),
            ("--agentcore-repository", self.agentcore_repository.is_some()),
            ("--agentcore-bucket", self.agentcore_bucket.is_some()),
            ("--agentcore-codebuild-role", self.agentcore_codebuild_role.is_some()),
        ];
        changed.into_iter().find_map(|(flag, changed)| changed.then_some(flag))
    }

    pub(crate) fn repository(&self) -> &str {
        self.agentcore_repository.as_deref().unwrap_or(REPOSITORY)
    }

    pub(crate) fn codebuild_role(&self) -> Result<&str, Error> {
        self.agentcore_codebuild_role.as_deref().ok_or(Error::NoCodeBuildRole)
    }

    /// These values go into a Dockerfile, a host name and paths, so each must be what it claims to be.
    pub(crate) fn validate(&self) -> Result<(), Error> {
        let rules = [
            (
                "--agentcore-image",
                &self.agentcore_image,
                r"[a-zA-Z0-9][a-zA-Z0-9._:/-]*(@sha256:[0-9a-f]{64})?",
                "an image, such as python:3.13-slim",
            ),
            (
                "--agentcore-repository",
                &self.agentcore_repository,
                r"[a-z0-9]+([._/-][a-z0-9]+)*",
                "a repository's name in lower case, without its registry",
            ),
            (
                "--agentcore-bucket",
                &self.agentcore_bucket,
                r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]",
                "a bucket's name, without s3://",
            ),
            (
                "--agentcore-codebuild-role",
                &self.agentcore_codebuild_role,
                r"arn:aws[a-z-]*:iam::[0-9]{12}:role/[!-~]+",
                "a role's ARN, such as arn:aws:iam::123456789012:role/NAME",
            ),
        ];
        for (flag, value, pattern, expected) in rules {
            if let Some(value) = value
                && !Regex::new(&format!("^{pattern}$")).expect("a valid pattern").is_match(value)
            {
                return Err(Error::Setting { flag, value: value.clone(), expected });
            }
        }
        if self.agentcore_builder == Builder::Codebuild {
            self.codebuild_role()?;
        }
        Ok(())
    }
}
