//! The limits that rlimits cannot express: the memory of all processes together, and the number of files.
//!
//! They are sampled, so a command can be past one for an instant before it is killed.

use std::{fs, time::Duration};

use crate::jail::layout::WRITABLE;

pub const SAMPLE_EVERY: Duration = Duration::from_millis(100);

/// An empty file takes no space on a tmpfs, but about 1 KiB of the kernel's memory.
const MAX_FILES: u64 = 100_000;

/// Watches one command.
pub struct Usage {
    memory_bytes: u64,
    files_before: u64,
}

impl Usage {
    pub fn new(memory_bytes: u64) -> Self {
        Self { memory_bytes, files_before: files() }
    }

    /// Why the command must be killed, if it must. One that adds no files may always run, so that it can remove some.
    pub fn exceeded(&self) -> Option<String> {
        if memory() > self.memory_bytes {
            return Some(format!("its processes used more than {} MiB of memory", self.memory_bytes >> 20));
        }
        (files() > MAX_FILES.max(self.files_before)).then(|| format!("the sandbox holds more than {MAX_FILES} files"))
    }
}

fn files() -> u64 {
    let mounts = WRITABLE.iter().filter_map(|path| rustix::fs::statvfs(*path).ok());
    mounts.map(|mount| mount.f_files.saturating_sub(mount.f_ffree)).sum()
}

/// Of every process but the agent. Zero where there is no /proc.
fn memory() -> u64 {
    let is_command =
        |entry: &fs::DirEntry| entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok()) > Some(1);
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().filter(is_command);
    processes.filter_map(|entry| fs::read(entry.path().join("status")).ok()).map(|status| resident(&status)).sum()
}

/// Mapped files are left out: the kernel can drop them.
fn resident(status: &[u8]) -> u64 {
    let kibibytes = |line: &str| {
        let value = line.strip_prefix("RssAnon:").or(line.strip_prefix("RssShmem:"))?;
        value.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    };
    String::from_utf8_lossy(status).lines().filter_map(kibibytes).sum::<u64>() << 10
}
