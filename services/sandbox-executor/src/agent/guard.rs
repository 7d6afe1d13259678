//! Protects the agent from the commands that share its user, and refuses to go on in a jail that is not one.

use std::io;

use rustix::{
    fs::{StatVfsMountFlags, statvfs},
    process::{self, DumpableBehavior, Resource},
};

use super::seccomp;

pub fn raise() -> io::Result<()> {
    // The first process also ignores every signal from inside for which it has no handler, KILL and STOP included.
    if !process::getpid().is_init() {
        return Err(io::Error::other("the agent runs only as the first process of a jail"));
    }
    if process::geteuid().is_root() {
        return Err(io::Error::other("the agent does not run as root"));
    }
    if !statvfs("/")?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Err(io::Error::other("the jail's root is writable"));
    }
    close_inherited();
    remove_handlers();
    // If the machine runs short of memory, a jail should go before its executor. There may be no /proc.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    // Closes this process's memory, environment and descriptors in /proc.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    seccomp::install().map_err(|error| io::Error::other(format!("cannot install the seccomp filter: {error}")))
}

/// Rust's runtime handles these two, to report a stack overflow, and that would let a command deliver them.
#[allow(unsafe_code, reason = "no safe call resets a signal")]
fn remove_handlers() {
    for signal in [libc::SIGSEGV, libc::SIGBUS] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Whatever started the executor may have left it descriptors, and bubblewrap passes them on.
#[allow(unsafe_code, reason = "no safe call closes descriptors that nothing owns")]
fn close_inherited() {
    // SAFETY: this runs first in `main`, on the only thread, so nothing in this process owns a descriptor above 2.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) != 0 {
            // Linux before 5.9.
            for fd in 3..process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20) {
                libc::close(fd as i32);
            }
        }
    }
}
