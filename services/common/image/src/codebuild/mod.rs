//! Builds and pushes with CodeBuild, from an archive that is in S3 only as long as the build needs it.

mod api;
mod bucket;
mod buildspec;

use std::{path::Path, time::Duration};

use preflight_aws::Aws;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use self::{
    api::{BUILD_MINUTES, Build, QUEUE_MINUTES},
    bucket::Bucket,
};
use crate::{Error, Plan, cancel::unless_cancelled, ecr};

const POLL: Duration = Duration::from_secs(10);
/// CodeBuild enforces both limits itself. This one is for when it does not.
const LIMIT: Duration = Duration::from_mins(QUEUE_MINUTES + BUILD_MINUTES + 5);

/// The future must run to its end. Cancelling through the token stops the build and deletes the archive.
pub async fn publish(aws: &Aws, plan: &Plan, archive: &Path, cancel: &CancellationToken) -> Result<(), Error> {
    let bucket = unless_cancelled(cancel, prepare(aws, plan)).await?;
    let key = format!("{}{}.zip", bucket::PREFIX, Uuid::new_v4());
    let outcome = async {
        // An upload or a start that is abandoned may still take effect, after the cleaning up.
        bucket.put(&key, archive).await?;
        if cancel.is_cancelled() {
            return Err(Error::Interrupted);
        }
        let registry = ecr::registry(&bucket.owner, aws.region());
        let image = format!("{registry}/{}:{}", plan.settings.repository(), plan.tag());
        let id = api::start(aws, &format!("{}/{key}", bucket.name), &registry, &image).await?;
        tracing::info!(id, "started CodeBuild");
        match unless_cancelled(cancel, wait(aws, &id)).await {
            Ok(build) => conclude(aws, id, build).await,
            Err(first) => {
                if let Err(error) = api::stop(aws, &id).await {
                    tracing::warn!(%error, "cannot stop the CodeBuild build {id}");
                }
                Err(first)
            }
        }
    }
    .await;
    if let Err(error) = bucket.delete(&key).await {
        tracing::warn!(%error, "cannot delete s3://{}/{key}; it expires in a day", bucket.name);
    }
    outcome
}

async fn prepare<'a>(aws: &'a Aws, plan: &Plan) -> Result<Bucket<'a>, Error> {
    let owner = aws.account().await?;
    let name = plan.settings.agentcore_bucket.clone();
    let bucket =
        Bucket { aws, name: name.unwrap_or_else(|| format!("preflight-build-{owner}-{}", aws.region())), owner };
    bucket.prepare().await.map_err(|cause| Error::Bucket { bucket: bucket.name.clone(), cause })?;
    api::put_project(aws, plan.settings.codebuild_role()?, &format!("{}/{}", bucket.name, bucket::PREFIX)).await?;
    Ok(bucket)
}

async fn wait(aws: &Aws, id: &str) -> Result<Build, Error> {
    let deadline = aws.clock().now() + LIMIT;
    while aws.clock().now() < deadline {
        let build = api::get(aws, id).await?;
        if build.build_status != "IN_PROGRESS" {
            return Ok(build);
        }
        aws.clock().sleep(POLL).await;
    }
    Err(Error::CodeBuildTimeout(id.into()))
}

async fn conclude(aws: &Aws, id: String, build: Build) -> Result<(), Error> {
    if build.build_status == "SUCCEEDED" {
        return Ok(());
    }
    let log = api::log_tail(aws, &build).await.unwrap_or_else(|error| format!("its log cannot be read: {error}"));
    if let Some(size) = buildspec::refused_size(&log) {
        return Err(Error::TooLarge(size));
    }
    let details = build.phase_messages().chain([log]).collect::<Vec<_>>().join("\n").trim().into();
    Err(Error::CodeBuild { id, status: build.build_status, details })
}
