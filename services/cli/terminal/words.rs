//! Values as people say them.

use jiff::Timestamp;
use preflight_proto::v1::{Shape, Verdict};
use preflight_rpc::convert;

/// `LEVEL_STATIC` as `static`.
pub fn of_enum(name: &str) -> String {
    name.rsplit('_').next().unwrap_or(name).to_lowercase()
}

pub fn count(number: impl TryInto<i32>, noun: &str) -> String {
    let number = convert::count(number);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn hardware(shape: &Shape) -> String {
    let accelerator = if shape.accelerator.is_empty() { "GPU" } else { &shape.accelerator };
    format!("{accelerator} {}", shape.topology).trim_end().to_owned()
}

pub fn shape(shape: &Shape) -> String {
    let (slices, hosts) = (count(shape.slices, "slice"), count(shape.hosts_per_slice, "host"));
    format!("{}: {slices} of {hosts}, {} a host", hardware(shape), count(shape.chips_per_host, "chip"))
}

pub fn outcome(verdict: &Verdict) -> String {
    of_enum(verdict.outcome().as_str_name())
}

/// Such as `45s`, `3m07s` or `2h05m`.
pub fn span(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..172_800 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d", seconds / 86_400),
    }
}

pub fn ago(time: Option<pbjson_types::Timestamp>) -> String {
    let seconds = time.map(|time| Timestamp::now().as_second().saturating_sub(time.seconds));
    seconds.map_or_default(|seconds| span(seconds.try_into().unwrap_or_default()) + " ago")
}
