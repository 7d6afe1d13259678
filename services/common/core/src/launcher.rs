//! The files that every preflight mounts, each with its name.

/// Runs the trainer, and prints the evidence.
pub const LAUNCHER_FILE: (&str, &str) = ("launcher.py", include_str!(concat!(env!("OUT_DIR"), "/launcher.py")));
/// Makes the trainer's failure its container's.
pub const GUARD_FILE: (&str, &str) = ("guard.sh", include_str!("../launcher/guard.sh"));

/// The name of the file that tells the launcher what to expect.
pub const PLAN_FILE: &str = "plan.json";
/// The name of the file that holds a recipe's harness, if it has one.
pub(crate) const HARNESS_FILE: &str = "harness.py";
