//! Temporary folders that can be told from abandoned ones: each is locked for as long as its executor lives.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use crate::backend::{Found, Sweep};

/// Removed when dropped.
pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

fn prefix(kind: &str) -> String {
    format!("preflight-sandbox-{kind}-")
}

pub fn others_may(path: &Path, bits: u32) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & bits == bits)
}

pub fn others_may_enter(folder: &Path) -> bool {
    folder.ancestors().all(|folder| others_may(folder, 0o001))
}

/// Root's jails run as another user, who could not reach into a private TMPDIR.
fn parent() -> PathBuf {
    let usual = std::env::temp_dir();
    if rustix::process::geteuid().is_root() && !others_may_enter(&usual) { "/tmp".into() } else { usual }
}

impl Scratch {
    pub fn new(kind: &str, mode: u32) -> io::Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(&prefix(kind)).permissions(private).tempdir_in(parent())?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        lock.set_permissions(fs::Permissions::from_mode(mode))?;
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes the abandoned folders of one kind.
pub async fn sweep(kind: &str, sweep: &mut Sweep) {
    let parent = parent();
    let entries = match fs::read_dir(&parent) {
        Ok(entries) => entries,
        Err(error) => return sweep.report.errors.push(format!("{}: {error}", parent.display())),
    };
    for entry in entries.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix(kind))) {
        let path = entry.path();
        let ours = entry.metadata().ok().filter(|it| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw());
        let found = match ours {
            None => Found::Unmanaged,
            Some(_) if !File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) => Found::Active,
            Some(metadata) => Found::Abandoned { age: metadata.modified().ok().and_then(|time| time.elapsed().ok()) },
        };
        sweep.consider(&path.to_string_lossy(), found, tokio::fs::remove_dir_all(&path)).await;
    }
}
