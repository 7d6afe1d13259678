//! Lists what a context sends to a build.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    Entry, IGNORE_FILES, copy_hashed,
    ignore::{Matches, Rules},
};
use crate::{Error, MAX_IMAGE_BYTES};

/// The entries, and the names of the links and special files that were left out.
pub(super) fn walk(root: &Path, rules: &Rules) -> Result<(Vec<Entry>, Vec<String>), Error> {
    let mut walk = Walk { root, rules, kept: Vec::new(), skipped: Vec::new(), bytes: 0 };
    walk.visit(Path::new(""), &Matches::default())?;
    // Hashing comes second, so that a context past the limit is refused at once.
    let entries = walk.kept.into_iter().map(|(path, metadata)| {
        let full = root.join(&path);
        let path = path.into_os_string().into_string().map_err(|_| Error::Name(full.clone()))?;
        let content = metadata.is_file().then(|| copy_hashed(&full, io::sink())).transpose()?;
        Ok(Entry { path, mode: metadata.mode() & 0o7777, content })
    });
    Ok((entries.collect::<Result<_, Error>>()?, walk.skipped))
}

struct Walk<'a> {
    root: &'a Path,
    rules: &'a Rules,
    kept: Vec<(PathBuf, fs::Metadata)>,
    skipped: Vec<String>,
    bytes: u64,
}

impl Walk<'_> {
    fn visit(&mut self, directory: &Path, inherited: &Matches) -> Result<(), Error> {
        let full = self.root.join(directory);
        let names = fs::read_dir(&full).and_then(|listing| listing.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> = names.map_err(Error::at(&full))?;
        names.sort();
        for name in names {
            let path = directory.join(name);
            let text = path.to_string_lossy();
            let matches = self.rules.check(&text, inherited);
            if IGNORE_FILES.contains(&&*text) || (matches.ignored && !self.rules.may_keep_below(&text)) {
                continue;
            }
            let full = self.root.join(&path);
            let metadata = fs::symlink_metadata(&full).map_err(Error::at(&full))?;
            if metadata.is_dir() {
                self.kept.push((path.clone(), metadata));
                let before = self.kept.len();
                self.visit(&path, &matches)?;
                // An ignored directory stays only as the way to something that is kept.
                if matches.ignored && self.kept.len() == before {
                    self.kept.pop();
                }
            } else if matches.ignored {
                continue;
            } else if metadata.is_file() {
                self.bytes += metadata.len();
                if self.bytes > MAX_IMAGE_BYTES {
                    return Err(Error::ContextTooLarge(self.root.into()));
                }
                self.kept.push((path, metadata));
            } else {
                self.skipped.push(text.into());
            }
        }
        Ok(())
    }
}
