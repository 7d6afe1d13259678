//! The limits that rlimits cannot express: the memory of all processes together, and the number of files.
//!
//! They are sampled, so a command can be past one for an instant before it is killed.

use std::{fs, path::Path, time::Duration};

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
        // Shares are slow to read, and add up to too much if processes exit meanwhile, so two readings must agree.
        if [resident, share, share].into_iter().all(|measure| memory(measure) > self.memory_bytes) {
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
fn memory(measure: fn(&Path) -> Option<u64>) -> u64 {
    let is_command =
        |entry: &fs::DirEntry| entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok()) > Some(1);
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().filter(is_command);
    processes.filter_map(|entry| measure(&entry.path())).sum()
}

/// Counts in full the pages that a process shares with its forks. Mapped files are left out: the kernel can drop them.
fn resident(process: &Path) -> Option<u64> {
    bytes(&process.join("status"), ["RssAnon:", "RssShmem:"])
}

/// Divides each page among the processes that share it. A process can hide its shares, and is then charged in full.
fn share(process: &Path) -> Option<u64> {
    bytes(&process.join("smaps_rollup"), ["Pss_Anon:", "Pss_Shmem:"]).or_else(|| resident(process))
}

fn bytes(file: &Path, fields: [&str; 2]) -> Option<u64> {
    let text = fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&text);
    let field = |name| {
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        Some(value.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
    };
    fields.into_iter().map(field).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_whose_shares_cannot_be_read_is_charged_in_full() {
        let process = tempfile::tempdir().unwrap();
        fs::write(process.path().join("status"), "RssAnon:\t 90 kB\nRssFile:\t 500 kB\nRssShmem:\t 10 kB\n").unwrap();
        assert_eq!(share(process.path()), Some(100 << 10));
        for (rollup, kibibytes) in [("Pss: 60 kB\n", 100), ("Pss: 60 kB\nPss_Anon: 9 kB\nPss_Shmem: 1 kB\n", 10)] {
            fs::write(process.path().join("smaps_rollup"), rollup).unwrap();
            assert_eq!(share(process.path()), Some(kibibytes << 10));
        }
    }
}
