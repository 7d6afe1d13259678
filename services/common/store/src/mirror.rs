//! The library as plain files: `NAME.yaml`, the manifest verified, and `NAME.json`, its provenance.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use preflight_proto::v1::Entry;

use crate::{Error, Result, entry, provenance};

/// The folder of files. Its writers must take turns.
pub(crate) struct Mirror(pub PathBuf);

impl Mirror {
    fn paths(&self, name: &str) -> [PathBuf; 2] {
        ["yaml", "json"].map(|extension| self.0.join(format!("{name}.{extension}")))
    }

    pub(crate) fn has_both(&self, name: &str) -> bool {
        self.paths(name).iter().all(|path| path.metadata().is_ok_and(|file| file.len() > 0))
    }

    pub(crate) fn has_either(&self, name: &str) -> bool {
        self.paths(name).iter().any(|path| path.exists())
    }

    pub(crate) fn write(&self, entry: &Entry) -> Result<()> {
        create_private_folder(&self.0)?;
        let [yaml, json] = self.paths(entry::name(entry));
        let manifest = entry.preflight.as_ref().map_or("", |preflight| &preflight.manifest);
        // An import does not wait for the disk twice an entry. A file that a power cut empties counts as gone.
        let sync = !entry.unverified;
        self.replace(&yaml, manifest, sync).map_err(Error::at(&yaml))?;
        self.replace(&json, &format!("{:#}\n", provenance::write(entry)), sync).map_err(Error::at(&json))
    }

    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        self.paths(name).iter().try_for_each(|path| match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::at(path)(error)),
            _ => Ok(()),
        })
    }

    /// A reader sees the old file or the new. The draft has one fixed name, so killed writers leave no litter.
    fn replace(&self, path: &Path, text: &str, sync: bool) -> io::Result<()> {
        let draft = self.0.join(".draft");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(text.as_bytes())?;
        if sync {
            file.sync_all()?;
        }
        fs::rename(draft, path)
    }
}

pub(crate) fn create_private_folder(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::at(path))
}
