//! Instants and durations.

use std::time::Duration;

use jiff::Timestamp;

/// An instant as the contracts hold it.
pub fn timestamp(time: Timestamp) -> pbjson_types::Timestamp {
    pbjson_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

/// The present, as the contracts hold it.
pub fn now() -> pbjson_types::Timestamp {
    timestamp(Timestamp::now())
}

/// The instant, unless it is out of range.
pub fn from_timestamp(time: pbjson_types::Timestamp) -> Option<Timestamp> {
    Timestamp::new(time.seconds, time.nanos).ok()
}

/// A duration as the contracts hold it.
pub fn duration(duration: Duration) -> pbjson_types::Duration {
    pbjson_types::Duration {
        seconds: duration.as_secs().try_into().unwrap_or(i64::MAX),
        nanos: super::count(duration.subsec_nanos()),
    }
}

/// The duration, unless it is negative.
pub fn from_duration(duration: pbjson_types::Duration) -> Option<Duration> {
    Some(Duration::new(duration.seconds.try_into().ok()?, duration.nanos.try_into().ok()?))
}
