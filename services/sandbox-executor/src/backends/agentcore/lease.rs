//! A runtime's lease: a tag that says until when a session of it may be running.
//!
//! AWS lists no sessions, and their traffic does not change the runtime, so nothing else can show that it is in use.

use std::time::Duration;

use jiff::Timestamp;
use preflight_aws::{
    Aws, Error,
    agentcore::{Lifecycle, Tags, parse_instant},
};
use tokio::sync::Mutex;

const MANAGED: (&str, &str) = ("preflight:managed", "true");
const LEASED_UNTIL: &str = "preflight:leased-until";

pub struct Lease {
    lifecycle: Lifecycle,
    /// When the last write that landed was made.
    written: Mutex<Timestamp>,
}

fn longest_session(lifecycle: Lifecycle) -> Duration {
    Duration::from_secs(lifecycle.idle_runtime_session_timeout.max(lifecycle.max_lifetime))
}

fn renewal_interval(lifecycle: Lifecycle) -> Duration {
    (longest_session(lifecycle) / 4).max(Duration::from_secs(60))
}

/// The lease covers a session that begins just before the next renewal.
pub fn tags(lifecycle: Lifecycle, now: Timestamp) -> Tags {
    let until = now + longest_session(lifecycle) + renewal_interval(lifecycle);
    [(MANAGED.0.into(), MANAGED.1.into()), (LEASED_UNTIL.into(), until.to_string())].into()
}

pub fn is_managed(tags: &Tags) -> bool {
    tags.get(MANAGED.0).is_some_and(|value| value == MANAGED.1)
}

/// A lease that is missing or cannot be read has not expired.
pub fn has_expired(tags: &Tags, now: Timestamp) -> bool {
    tags.get(LEASED_UNTIL).and_then(|text| parse_instant(text)).is_some_and(|until| until < now)
}

impl Lease {
    /// For a runtime that was given [`tags`] at this time.
    pub fn new(lifecycle: Lifecycle, written: Timestamp) -> Self {
        Self { lifecycle, written: written.into() }
    }

    /// Makes sure that the lease covers a session that begins now. Callers share one write.
    pub async fn renew(&self, aws: &Aws, arn: &str) -> Result<(), Error> {
        let mut written = self.written.lock().await;
        let now = aws.clock().now();
        if now >= *written + renewal_interval(self.lifecycle) {
            aws.tag_runtime(arn, &tags(self.lifecycle, now)).await?;
            *written = now;
        }
        Ok(())
    }
}
