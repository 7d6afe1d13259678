//! What a jail looks like from inside, whichever backend made it.

use crate::{
    backend::{Context, Env},
    wire::{Confinement, Setup},
};

pub const HOSTNAME: &str = "sandbox";
pub const WORKSPACE: &str = "/workspace";
pub const HOME: &str = "/home/sandbox";
pub const KUBECONFIG: &str = "/home/sandbox/.kube/config";
/// Holds the programs borrowed from the host.
pub const PROGRAMS: &str = "/opt/preflight";
/// Each is a tmpfs, so nothing written reaches the host's disk.
pub const WRITABLE: [&str; 4] = [WORKSPACE, "/tmp", "/dev/shm", HOME];
/// The user `nobody`, whom jails run as when it would otherwise be root.
pub const NOBODY: u32 = 65534;

/// Each writable folder, with its size in bytes.
pub fn writable(disk_mib: u32) -> [(&'static str, u64); 4] {
    let bytes = u64::from(disk_mib) << 20;
    WRITABLE.map(|path| (path, if path == WORKSPACE { bytes } else { bytes / 4 }))
}

pub fn setup(context: &Context, processes: Option<u64>) -> Setup {
    let path = format!("{PROGRAMS}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    let memory_bytes = context.settings.memory_bytes();
    Setup {
        env: env(&path, HOME, KUBECONFIG),
        jail: Some(Confinement { processes, memory_bytes, namespace: context.namespace.clone() }),
    }
}

/// The whole environment of a command.
pub fn env(path: &str, home: &str, kubeconfig: &str) -> Env {
    let variables = [("PATH", path), ("HOME", home), ("LANG", "C.UTF-8"), ("KUBECONFIG", kubeconfig)];
    variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}
