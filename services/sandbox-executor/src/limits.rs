//! What a request may hold, on any backend.

use std::{ops::RangeInclusive, time::Duration};

pub const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
pub const OUTPUT_BYTES: RangeInclusive<u32> = 256..=1 << 20;
pub const MAX_FILE_BYTES: usize = 32 << 20;
/// Well under gRPC's 4 MiB a message.
pub const FILE_PART_BYTES: usize = 1 << 20;
pub const MAX_OWNER_BYTES: usize = 200;
/// Linux takes at most 128 KiB in one argument or variable.
pub const MAX_TEXT_BYTES: usize = 100_000;
