//! A folder of the repository that holds pairs of files, `NAME.yaml` and `NAME.json`. Anyone may have written it.

use std::collections::{BTreeSet, HashSet};

use preflight_core::{slug, yaml};

use super::{
    Checked,
    git::{Changes, Reader, Tree},
};
use crate::failure::{Failure, Result};

/// Of one file. A pair must fit in one message to the library.
const MAX_BYTES: usize = 6 << 20;
const MAX_NAME_BYTES: usize = 80;
const EXTENSIONS: [&str; 2] = ["yaml", "json"];

/// The two texts.
pub struct Pair {
    pub yaml: String,
    pub json: String,
}

pub struct Shelf<'a> {
    tree: &'a Tree,
    /// Ends with a slash.
    folder: String,
    /// In lower case, since some file systems know no other.
    taken: HashSet<String>,
}

/// Refuses a folder that is something else in the repository, since writing in it would replace that.
pub fn check_folder(tree: &Tree, folder: &str) -> Result<()> {
    match folder.match_indices('/').map(|(at, _)| &folder[..at]).find(|path| tree.contains_key(*path)) {
        Some(path) => {
            Err(Failure::usage(format!("{path} is not a folder in the repository; remove it, or use --folder")))
        }
        None => Ok(()),
    }
}

/// A text with the line ends that git or an editor may have changed made alike.
pub fn with_plain_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n")
}

/// The file's text, or what is wrong with it.
pub async fn read(tree: &Tree, reader: &mut Reader, path: &str) -> Result<Checked<String>> {
    let Some(leaf) = tree.get(path) else { return Ok(Err("is missing".to_owned())) };
    Ok(match leaf.size {
        None => Err("is not a plain file".to_owned()),
        Some(size) if size > MAX_BYTES => Err(format!("is larger than {} MiB", MAX_BYTES >> 20)),
        Some(_) => yaml::decode(&reader.read(leaf).await?)
            .map(|text| with_plain_line_ends(&text))
            .map_err(|_| "is not text".to_owned()),
    })
}

impl<'a> Shelf<'a> {
    pub fn new(tree: &'a Tree, folder: String) -> Result<Self> {
        check_folder(tree, &folder)?;
        let mut shelf = Self { tree, folder, taken: HashSet::new() };
        shelf.taken = shelf.files().filter_map(|file| file.split(['.', '/']).next()).map(str::to_lowercase).collect();
        Ok(shelf)
    }

    fn files(&self) -> impl Iterator<Item = &'a str> {
        self.tree.range(self.folder.clone()..).map_while(|(path, _)| path.strip_prefix(&self.folder))
    }

    /// Those of the pairs, whole or not. Other files, such as a README, are left alone.
    pub fn names(&self) -> BTreeSet<&'a str> {
        let stem = |file: &'a str| file.rsplit_once('.').filter(|(_, extension)| EXTENSIONS.contains(extension));
        self.files().filter_map(stem).map(|(name, _)| name).collect()
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}{name}", self.folder)
    }

    /// The pair, or what is wrong with it.
    pub async fn read(&self, reader: &mut Reader, name: &str) -> Result<Checked<Pair>> {
        if name.is_empty() || slug(name, MAX_NAME_BYTES) != name {
            return Ok(Err(
                "its name must be lower-case letters and digits, with single dashes between them".to_owned()
            ));
        }
        let mut text = async |extension| {
            let text = read(self.tree, reader, &format!("{}.{extension}", self.path(name))).await?;
            Ok::<_, Failure>(text.map_err(|fault| format!("the .{extension} file {fault}")))
        };
        let (yaml, json) = (text("yaml").await?, text("json").await?);
        Ok(yaml.and_then(|yaml| Ok(Pair { yaml, json: json? })))
    }

    /// Takes the first of the names that is free. They must be slugs, and never run out.
    pub fn claim(&mut self, mut names: impl Iterator<Item = String>) -> String {
        names.find(|name| self.taken.insert(name.clone())).unwrap_or_default()
    }

    /// Says what is wrong, if it could not be read back.
    pub fn write(&self, changes: &mut Changes, name: &str, pair: &Pair) -> Result<Checked<()>> {
        if pair.yaml.len().max(pair.json.len()) > MAX_BYTES {
            return Ok(Err(format!("a file would be larger than {} MiB", MAX_BYTES >> 20)));
        }
        changes.write(&format!("{}.yaml", self.path(name)), &pair.yaml)?;
        changes.write(&format!("{}.json", self.path(name)), &pair.json).map(Ok)
    }

    pub fn delete(&self, changes: &mut Changes, name: &str) -> Result<()> {
        EXTENSIONS.iter().try_for_each(|extension| changes.delete(&format!("{}.{extension}", self.path(name))))
    }
}
