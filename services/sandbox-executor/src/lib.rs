//! The sandbox-executor service: jailed shells.

/// Acts as a jail's agent if this process was started as one. `main` calls it before anything else.
pub fn run_if_agent() -> Option<std::process::ExitCode> {
    None
}
