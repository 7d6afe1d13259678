//! What the holders of the library's leases have in common.

use std::time::Duration;

use tonic::Status;

/// How long a renewal of a lease of this length may take.
///
/// One library may have frozen, and the next answer at once. If that is slow too, they all are.
pub fn renewal_limit(lease: Duration, last_failed: bool) -> Duration {
    if last_failed { lease * 2 } else { lease / 2 }
}

/// Gives up on a call to the library that hangs, as on a broken link.
pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    tokio::time::timeout(limit, call).await.map_err(|_| Status::unavailable("the library did not answer in time"))?
}
