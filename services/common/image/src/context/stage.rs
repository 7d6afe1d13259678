//! A private copy of a context, for one build.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use tempfile::TempDir;
use zip::{ZipWriter, write::SimpleFileOptions};

use super::{Context, copy_hashed};
use crate::Error;

const GENERATED_MODE: u32 = 0o644;

/// The filtered tree and the generated files, in a folder that is removed on drop.
#[derive(Debug)]
pub struct Staged {
    context: Arc<Context>,
    private: TempDir,
}

impl Staged {
    pub(crate) fn new(context: Arc<Context>, parent: &Path) -> Result<Self, Error> {
        let mut builder = tempfile::Builder::new();
        let private = builder.prefix("preflight-image-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent);
        let staged = Self { context, private: private.map_err(Error::at(parent))? };
        let (context, tree) = (&staged.context, staged.path());
        fs::create_dir(&tree).map_err(Error::at(&tree))?;
        for (name, text) in context.generated() {
            fs::write(tree.join(name), text).map_err(Error::at(&tree))?;
            set_mode(&tree.join(name), GENERATED_MODE)?;
        }
        for entry in &context.entries {
            let (source, target) = (context.root.join(&entry.path), tree.join(&entry.path));
            match entry.content {
                None => fs::create_dir(&target).map_err(Error::at(&target))?,
                Some(planned) => {
                    if copy_hashed(&source, File::create_new(&target).map_err(Error::at(&target))?)? != planned {
                        return Err(Error::Changed(source));
                    }
                }
            }
        }
        // Modes go on last and from the inside out, since a directory's may forbid writing to it.
        for entry in context.entries.iter().rev() {
            set_mode(&tree.join(&entry.path), entry.mode)?;
        }
        Ok(staged)
    }

    /// The folder to build from.
    pub fn path(&self) -> PathBuf {
        self.private.path().join("context")
    }

    /// For files that belong to the build, and not in its context.
    pub(crate) fn private(&self) -> &Path {
        self.private.path()
    }

    /// Packs the folder into a ZIP beside it, the only archive that CodeBuild unpacks. It blocks.
    pub fn zip(&self) -> Result<PathBuf, Error> {
        let archive = self.private.path().join("context.zip");
        self.write_zip(&archive).map_err(Error::at(&archive))?;
        Ok(archive)
    }

    fn write_zip(&self, archive: &Path) -> io::Result<()> {
        let mut zip = ZipWriter::new(BufWriter::new(File::create(archive)?));
        let generated = self.context.generated().map(|(name, _)| (name, GENERATED_MODE, true));
        let entries = self.context.entries.iter().map(|entry| (&*entry.path, entry.mode, entry.content.is_some()));
        for (path, mode, is_file) in generated.into_iter().chain(entries) {
            // `unix_permissions` would drop the set-id and sticky bits.
            let kind = if is_file { 0o100_000 } else { 0o040_000 };
            let options = SimpleFileOptions::default().external_attributes((kind | mode) << 16);
            if is_file {
                zip.start_file(path, options)?;
                io::copy(&mut File::open(self.path().join(path))?, &mut zip)?;
            } else {
                zip.add_directory(path, options)?;
            }
        }
        zip.finish()?.flush()
    }
}

impl Drop for Staged {
    /// Opens up read-only directories, which could not be emptied otherwise.
    fn drop(&mut self) {
        for directory in self.context.entries.iter().filter(|entry| entry.content.is_none()) {
            let _ = set_mode(&self.path().join(&directory.path), 0o700);
        }
    }
}

fn set_mode(path: &Path, mode: u32) -> Result<(), Error> {
    fs::set_permissions(path, Permissions::from_mode(mode)).map_err(Error::at(path))
}
