//! bubblewrap's arguments. Nothing is mounted unless it is listed here, and no flag is of the kind that only tries.

use std::{
    ffi::OsString,
    os::fd::RawFd,
    path::{Path, PathBuf},
};

use crate::jail::{
    layout::{self, HOSTNAME, WORKSPACE},
    programs::Bind,
};

/// The user and group that commands see themselves as.
pub const UID: &str = "1000";

/// Programs and their libraries. Not all of /usr: /usr/local/etc and /usr/src often hold an operator's own files.
#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share", "/usr/local/bin", "/usr/local/lib",
    "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache",
];

/// Whether the jail gets a /proc of its own. It never gets the host's.
#[derive(Clone, Copy)]
pub enum Proc {
    Fresh,
    Absent,
}

impl Proc {
    /// Container runtimes mount over parts of /proc, and the kernel then refuses a fresh one.
    pub fn is_masked() -> bool {
        let mounts = std::fs::read("/proc/self/mounts").unwrap_or_default();
        String::from_utf8_lossy(&mounts)
            .lines()
            .filter_map(|line| line.split(' ').nth(1))
            .any(|at| at.starts_with("/proc/"))
    }
}

/// One of the host's system paths, as it is there.
pub enum System {
    Mount(&'static str),
    Link(&'static str, PathBuf),
}

impl System {
    pub fn survey() -> Vec<Self> {
        let present = SYSTEM.iter().filter(|path| Path::new(path).exists());
        present.map(|path| std::fs::read_link(path).map_or(Self::Mount(path), |to| Self::Link(path, to))).collect()
    }
}

pub struct Plan<'a> {
    pub proc: Proc,
    pub system: &'a [System],
    pub binds: &'a [Bind],
    /// Each is read from a descriptor, and put at a path.
    pub files: &'a [(RawFd, &'a str)],
    pub disk_mib: u32,
    pub agent: &'a [String],
}

impl Plan<'_> {
    pub fn arguments(&self) -> Vec<OsString> {
        let mut all = Vec::new();
        macro_rules! push {
            ($($word:expr),*) => { all.extend([$(OsString::from($word)),*]) };
        }
        push!("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-net", "--unshare-uts", "--unshare-cgroup");
        push!("--cap-drop", "ALL", "--die-with-parent", "--new-session", "--as-pid-1", "--clearenv");
        push!("--uid", UID, "--gid", UID, "--hostname", HOSTNAME);
        // --disable-userns writes to /proc/sys, which is read-only wherever /proc is masked. The seccomp filter
        // refuses new namespaces either way.
        if let Proc::Fresh = self.proc {
            push!("--disable-userns", "--proc", "/proc");
        }
        push!("--dev", "/dev");
        // Before the programs, one of which may have been installed under /tmp.
        for (path, bytes) in layout::writable(self.disk_mib) {
            push!("--size", bytes.to_string(), "--tmpfs", path);
        }
        for entry in self.system {
            match entry {
                System::Mount(path) => push!("--ro-bind", path, path),
                System::Link(path, to) => push!("--symlink", to, path),
            }
        }
        for Bind { source, target } in self.binds {
            push!("--ro-bind", source, target);
        }
        for (descriptor, target) in self.files {
            push!("--perms", "0555", "--file", descriptor.to_string(), target);
        }
        // Otherwise each is a writable tmpfs as large as half the machine's memory.
        push!("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", WORKSPACE, "--");
        all.extend(self.agent.iter().map(OsString::from));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(proc: Proc) -> Vec<OsString> {
        let system = [System::Mount("/usr/bin"), System::Link("/bin", "usr/bin".into())];
        let binds = [Bind { source: "/host/jq".into(), target: "/opt/preflight/jq/jq".into() }];
        Plan {
            proc,
            system: &system,
            binds: &binds,
            files: &[(9, "/etc/passwd")],
            disk_mib: 4,
            agent: &["/agent".into(), "go".into()],
        }
        .arguments()
    }

    const FRESH: &str = "--unshare-user --unshare-pid --unshare-ipc --unshare-net --unshare-uts --unshare-cgroup \
        --cap-drop ALL --die-with-parent --new-session --as-pid-1 --clearenv --uid 1000 --gid 1000 --hostname sandbox \
        --disable-userns --proc /proc --dev /dev \
        --size 4194304 --tmpfs /workspace --size 1048576 --tmpfs /tmp --size 1048576 --tmpfs /dev/shm \
        --size 1048576 --tmpfs /home/sandbox \
        --ro-bind /usr/bin /usr/bin --symlink usr/bin /bin --ro-bind /host/jq /opt/preflight/jq/jq \
        --perms 0555 --file 9 /etc/passwd --remount-ro /dev --remount-ro / --chdir /workspace -- /agent go";

    #[test]
    fn the_arguments_are_exactly_these() {
        assert_eq!(arguments(Proc::Fresh), FRESH.split(' ').collect::<Vec<_>>());
    }

    #[test]
    fn where_proc_is_masked_the_jail_has_none_and_never_the_outer_one() {
        let expected = FRESH.replace("--disable-userns --proc /proc ", "");
        assert_eq!(arguments(Proc::Absent), expected.split(' ').collect::<Vec<_>>());
    }
}
