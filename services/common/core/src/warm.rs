//! The work that only the first job of a process waits for.

use crate::{command, launcher, mask, recipe::select, storage};

/// Compiles the patterns and reads the recipes that nearly every job needs, in the order of that need. It is a fifth of a
/// short command's time, and another core can do it while the command starts.
pub fn warm_up() {
    mask::mask("a=b");
    select::shipped();
    let _ = (&*storage::BUCKET, &*command::MEETING_PLACE, &*launcher::AS_JSON, &*launcher::AS_YAML);
}
