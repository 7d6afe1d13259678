//! When a call is sent again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::Error;

/// Which failures of a call lead to another try, after a pause that doubles.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// Whether this failure is one.
    pub when: fn(&Error) -> bool,
    /// Tries after the first.
    pub times: usize,
    /// The first pause. Each is moved by up to half, either way.
    pub pause: Duration,
}

impl Retry {
    /// Again only if the call certainly did nothing. The default, since it is safe for any call.
    pub const UNLESS_RUN: Self = Self { when: Error::was_turned_away, times: 5, pause: Duration::from_millis(250) };
    /// Again after a lost reply or a server's fault too.
    pub const IDEMPOTENT: Self = Self { when: Error::is_transient, ..Self::UNLESS_RUN };

    pub(crate) fn pauses(self) -> impl Iterator<Item = Duration> {
        let doubling = ExponentialBuilder::new().with_min_delay(self.pause).with_max_times(self.times).build();
        doubling.map(|pause| pause.mul_f64(0.5 + fastrand::f64()))
    }
}
