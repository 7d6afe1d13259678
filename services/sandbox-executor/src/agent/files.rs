//! Uploads and downloads, from the agent's working folder. Every step of a path is opened without following links.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::OwnedFd,
};

use bytes::Bytes;
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags},
    io::Errno,
};

use crate::{
    backend::WorkspacePath,
    wire::{Download, Upload},
};

const NOT_REGULAR: &str = "not a regular file";

pub fn read(download: &Download) -> io::Result<Bytes> {
    let (folder, name) = descend(&download.path, false)?;
    // Without NONBLOCK, opening a FIFO would wait for a writer for ever.
    let file = File::from(open(&folder, &name, OFlags::RDONLY | OFlags::NONBLOCK)?);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other(NOT_REGULAR));
    }
    if metadata.len() > download.max_bytes {
        return Err(io::Error::other(format!("{} bytes, over the limit of {}", metadata.len(), download.max_bytes)));
    }
    let mut data = Vec::with_capacity(metadata.len() as usize);
    file.take(download.max_bytes).read_to_end(&mut data)?;
    Ok(data.into())
}

/// Writes beside the target and then renames, so that a full disk leaves the old file whole.
pub fn write(upload: &Upload) -> io::Result<()> {
    let (folder, name) = descend(&upload.path, true)?;
    let existing = fs::statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW);
    if existing.is_ok_and(|stat| !FileType::from_raw_mode(stat.st_mode).is_file()) {
        return Err(io::Error::other(NOT_REGULAR));
    }
    let temporary = format!(".upload-{}", uuid::Uuid::new_v4());
    let mut file = File::from(open(&folder, &temporary, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?);
    let written = file.write_all(&upload.data).and_then(|()| {
        fs::fchmod(&file, Mode::from_raw_mode(if upload.executable { 0o755 } else { 0o644 }))?;
        Ok(fs::renameat(&folder, &temporary, &folder, &name)?)
    });
    if written.is_err() {
        fs::unlinkat(&folder, &temporary, AtFlags::empty())?;
    }
    written
}

/// The folder that holds the path's last part, and that part.
fn descend(path: &str, create: bool) -> io::Result<(OwnedFd, String)> {
    let path = WorkspacePath::parse(path).map_err(io::Error::other)?;
    let mut folder = open(fs::CWD, ".", OFlags::DIRECTORY)?;
    for name in &path.folders {
        if create
            && let Err(error) = fs::mkdirat(&folder, name, Mode::from_raw_mode(0o755))
            && error != Errno::EXIST
        {
            return Err(error.into());
        }
        folder = open(&folder, name, OFlags::DIRECTORY)?;
    }
    Ok((folder, path.name))
}

fn open(folder: impl std::os::fd::AsFd, name: &str, flags: OFlags) -> io::Result<OwnedFd> {
    fs::openat(folder, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR).map_err(|error| {
        match error {
            Errno::LOOP => io::Error::other("a link, and links are not followed"),
            Errno::NOTDIR => io::Error::other("part of the path is a link or a file, not a folder"),
            other => other.into(),
        }
    })
}
