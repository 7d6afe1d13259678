//! A clock on which waiting takes no time.

use std::{sync::Mutex, time::Duration};

use futures::future::BoxFuture;
use jiff::Timestamp;
use preflight_aws::Clock;

/// Starts at the present, and moves only when slept on or advanced.
pub struct FakeClock {
    now: Mutex<Timestamp>,
    pauses: Mutex<Vec<Duration>>,
}

impl Default for FakeClock {
    fn default() -> Self {
        let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
        Self { now: now.into(), pauses: Mutex::default() }
    }
}

impl FakeClock {
    /// Moves it on.
    pub fn advance(&self, duration: Duration) {
        *self.now.lock().unwrap() += duration;
    }

    /// Every sleep asked for, in order.
    pub fn pauses(&self) -> Vec<Duration> {
        self.pauses.lock().unwrap().clone()
    }
}

impl Clock for FakeClock {
    fn now(&self) -> Timestamp {
        *self.now.lock().unwrap()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.pauses.lock().unwrap().push(duration);
        self.advance(duration);
        Box::pin(tokio::task::yield_now())
    }
}
