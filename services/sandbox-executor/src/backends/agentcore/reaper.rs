//! Deletes runtimes that no session can be using. Any doubt spares a runtime.

use preflight_aws::{
    Aws, Error,
    agentcore::{Status, Summary},
};

use super::{lease, provision::NAME_PREFIX};
use crate::backend::{Found, Sweep};

pub async fn sweep(aws: &Aws, sweep: &mut Sweep) -> Result<(), Error> {
    for runtime in aws.runtimes().await? {
        match examine(aws, &runtime).await {
            Ok(found) => sweep.consider(&runtime.name, found, aws.delete_runtime(&runtime.id)).await,
            Err(error) => {
                sweep.report.scanned += 1;
                sweep.report.errors.push(format!("{}: {error}", runtime.name));
            }
        }
    }
    Ok(())
}

async fn examine(aws: &Aws, summary: &Summary) -> Result<Found, Error> {
    // The caller may have no right to read anyone else's.
    if !summary.name.starts_with(NAME_PREFIX) {
        return Ok(Found::Unmanaged);
    }
    let runtime = aws.runtime(&summary.id).await?;
    // Last, so that a lease taken while we looked at the others is seen.
    let (tags, now) = (aws.runtime_tags(&summary.arn).await?, aws.clock().now());
    if !lease::is_managed(&tags) {
        return Ok(Found::Unmanaged);
    }
    if !lease::has_expired(&tags, now) || runtime.status == Status::Deleting {
        return Ok(Found::Active);
    }
    let born = runtime.created_at.or(runtime.last_updated_at);
    Ok(Found::Abandoned { age: born.and_then(|born| now.duration_since(born).try_into().ok()) })
}
