//! Temporary folders that can be told from abandoned ones: each is locked for as long as its executor lives.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use crate::backend::{Found, Sweep};

/// Removed when dropped.
pub struct Scratch {
    folder: PathBuf,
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
        Ok(Self { folder: folder.keep(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }
}

impl AsRef<Path> for Scratch {
    fn as_ref(&self) -> &Path {
        self.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = remove(&self.folder) {
            tracing::warn!(%error, "could not remove {}", self.folder.display());
        }
    }
}

fn remove(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            open_up(folder).and_then(|()| fs::remove_dir_all(folder))
        }
        other => other,
    }
}

/// Only root can empty a read-only folder. Follows no link.
fn open_up(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        let entries = fs::read_dir(&folder)?.flatten();
        folders.extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
    }
    Ok(())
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
        let removal = async { tokio::task::spawn_blocking(move || remove(&entry.path())).await? };
        sweep.consider(&path.to_string_lossy(), found, removal).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn read_only_folders_are_opened_up_and_removed_but_not_through_a_link() {
        let (ours, other) = (Scratch::new("test", 0o700).unwrap(), Scratch::new("test", 0o555).unwrap());
        let (top, inner) = (ours.path().to_owned(), ours.path().join("outer/inner"));
        fs::create_dir_all(&inner).unwrap();
        std::os::unix::fs::symlink(other.path(), inner.join("link")).unwrap();
        let close = || {
            fs::set_permissions(&inner, fs::Permissions::from_mode(0o555)).unwrap();
            fs::set_permissions(top.join("outer"), fs::Permissions::from_mode(0o000)).unwrap();
        };
        close();
        open_up(&top).unwrap();
        assert_eq!([&*inner, other.path()].map(|path| path.metadata().unwrap().mode() & 0o777), [0o700, 0o555]);
        close();
        drop(ours);
        assert!(!top.exists() && other.path().exists());
    }
}
