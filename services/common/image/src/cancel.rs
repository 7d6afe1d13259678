//! Gives up a step of a build.

use tokio_util::sync::CancellationToken;

use crate::Error;

/// For work that leaves nothing behind when it is dropped part-way.
pub async fn unless_cancelled<T, E: Into<Error>>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Error> {
    cancel.run_until_cancelled(work).await.ok_or(Error::Interrupted)?.map_err(Into::into)
}
