//! Failures that the library does not know of yet. Until it does, it would offer an earlier pass for reuse.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use tonic::Status;

/// How long an answer waits for the library. A command's process ends with its answer.
const PATIENCE: Duration = Duration::from_secs(5);

/// By fingerprint.
#[derive(Default)]
pub(crate) struct Unrecorded(Mutex<HashMap<String, Weak<()>>>);

/// While it lives, no pass of its fingerprint is reused.
pub(crate) struct Bar {
    _held: Arc<()>,
}

impl Unrecorded {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Weak<()>>> {
        let mut bars = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        bars.retain(|_, bar| bar.strong_count() > 0);
        bars
    }

    pub(crate) fn bar(&self, fingerprint: &str) -> Bar {
        let mut bars = self.lock();
        let slot = bars.entry(fingerprint.to_owned()).or_default();
        let held = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&held);
        Bar { _held: held }
    }

    pub(crate) fn bars(&self, fingerprint: &str) -> bool {
        self.lock().contains_key(fingerprint)
    }
}

impl Bar {
    /// Records the failure. If that does not succeed soon it says why, and keeps trying with the bar in place.
    pub(crate) async fn lift_by<T, F>(self, mut record: impl FnMut() -> F + Send + 'static) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>> + Send,
        T: Send,
    {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).without_max_times();
        let recorded = (&mut record).retry(backoff.with_total_delay(Some(PATIENCE))).await;
        if recorded.is_err() {
            tokio::spawn(async move {
                record.retry(backoff).await.ok();
                drop(self);
            });
        }
        recorded
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    async fn record(unrecorded: &Unrecorded, outage: Duration) -> Result<(), Status> {
        let back = Instant::now() + outage;
        let library =
            move || async move { if Instant::now() < back { Err(Status::unavailable("down")) } else { Ok(()) } };
        unrecorded.bar("a").lift_by(library).await
    }

    #[tokio::test(start_paused = true)]
    async fn reuse_is_barred_until_every_failure_is_recorded() {
        let unrecorded = Unrecorded::default();
        assert!(record(&unrecorded, Duration::from_secs(1)).await.is_ok() && !unrecorded.bars("a"));

        assert!(record(&unrecorded, Duration::from_mins(30)).await.is_err());
        assert!(record(&unrecorded, Duration::ZERO).await.is_ok());
        sleep(Duration::from_mins(29)).await;
        assert!(unrecorded.bars("a") && !unrecorded.bars("b"));
        sleep(Duration::from_mins(3)).await;
        assert!(!unrecorded.bars("a"));
    }
}
