//! A build context: one walk, which feeds the digest, the staged copy and the archive.

mod ignore;
mod stage;
mod walk;

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};
pub use stage::Staged;

use crate::{Error, dockerfile};

const COMPOSE_FILES: [&str; 4] = ["docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml"];
/// The first that exists applies. None is staged, or Docker would filter again and could drop the shim.
const IGNORE_FILES: [&str; 3] = ["Dockerfile.preflight.dockerignore", "Dockerfile.dockerignore", ".dockerignore"];

#[derive(Clone, Debug)]
struct Entry {
    /// Below the root, with `/` between names.
    path: String,
    mode: u32,
    /// A directory has none.
    content: Option<[u8; 32]>,
}

#[derive(Clone, Debug, Default)]
pub struct Context {
    root: PathBuf,
    /// The generated one.
    pub dockerfile: String,
    /// Sorted, with a directory before what it holds.
    entries: Vec<Entry>,
    /// Links and special files that no rule ignores.
    pub skipped: Vec<String>,
}

impl Context {
    /// A context with no files of the user's.
    pub fn bare(base: &str) -> Self {
        Self { dockerfile: dockerfile::generate(base), ..Self::default() }
    }

    pub fn read(root: &Path) -> Result<Self, Error> {
        if !has(root, "Dockerfile")? {
            return Err(Error::NoDockerfile(root.join("Dockerfile")));
        }
        let dockerfile = dockerfile::generate(&read_text(&root.join("Dockerfile"))?);
        let rules = match first_of(root, &IGNORE_FILES)? {
            Some(file) => ignore::Rules::parse(&read_text(&file)?).map_err(|(line, reason)| Error::Pattern {
                file,
                line,
                reason,
            })?,
            None => ignore::Rules::default(),
        };
        let (entries, skipped) = walk::walk(root, &rules)?;
        Ok(Self { root: root.into(), dockerfile, entries, skipped })
    }

    fn generated(&self) -> [(&'static str, &str); 2] {
        [(dockerfile::NAME, &self.dockerfile), (dockerfile::SHIM_NAME, dockerfile::SHIM)]
    }

    pub fn digest(&self) -> String {
        digest(self.generated(), &self.entries)
    }
}

fn digest(generated: [(&str, &str); 2], entries: &[Entry]) -> String {
    let mut hash = Sha256::new();
    let mut field = |label: &str, value: &[u8]| {
        for part in [label.as_bytes(), value] {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
    };
    for (name, text) in generated {
        field(name, text.as_bytes());
    }
    for entry in entries {
        field("path", entry.path.as_bytes());
        field("mode", &entry.mode.to_be_bytes());
        match &entry.content {
            Some(content) => field("file", content),
            None => field("directory", &[]),
        }
    }
    hex::encode(hash.finalize())
}

/// The folder's real path, unless it holds something that rules it out, ignored or not.
pub fn admit(folder: &Path) -> Result<PathBuf, Error> {
    let root = folder.canonicalize().map_err(Error::at(folder))?;
    if !root.is_dir() {
        return Err(Error::at(folder)(ErrorKind::NotADirectory));
    }
    if let Some(file) = first_of(&root, &COMPOSE_FILES)? {
        return Err(Error::Compose(file));
    }
    match first_of(&root, &[dockerfile::NAME, dockerfile::SHIM_NAME])? {
        Some(file) => Err(Error::Reserved(file)),
        None => Ok(root),
    }
}

/// Whether anything has this name, a dangling link included.
pub fn has(root: &Path, name: &str) -> Result<bool, Error> {
    let path = root.join(name);
    match fs::symlink_metadata(&path) {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(Error::at(&path)(error)),
    }
}

fn first_of(root: &Path, names: &[&str]) -> Result<Option<PathBuf>, Error> {
    for name in names {
        if has(root, name)? {
            return Ok(Some(root.join(name)));
        }
    }
    Ok(None)
}

/// Opens a regular file. It follows no link, and does not wait on a pipe.
fn open(path: &Path) -> Result<File, Error> {
    match File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path) {
        Ok(file) if file.metadata().map_err(Error::at(path))?.is_file() => Ok(file),
        Err(error) if error.raw_os_error() != Some(libc::ELOOP) => Err(Error::at(path)(error)),
        _ => Err(Error::NotRegular(path.into())),
    }
}

fn read_text(path: &Path) -> Result<String, Error> {
    io::read_to_string(open(path)?).map_err(Error::at(path))
}

/// Copies a file, and returns the hash of the very bytes that were written.
fn copy_hashed(path: &Path, mut target: impl Write) -> Result<[u8; 32], Error> {
    let (mut file, mut hash, mut buffer) = (open(path)?, Sha256::new(), [0; 1 << 16]);
    loop {
        let count = file.read(&mut buffer).map_err(Error::at(path))?;
        if count == 0 {
            return Ok(hash.finalize().into());
        }
        hash.update(&buffer[..count]);
        target.write_all(&buffer[..count]).map_err(Error::at(path))?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shim_and_the_boundary_between_fields_move_the_digest() {
        let of = |dockerfile, shim| digest([("", dockerfile), ("", shim)], &[]);
        assert_ne!(of("ab", "c"), of("ab", "d"));
        assert_ne!(of("ab", "c"), of("a", "bc"));
    }

    #[test]
    fn the_first_ignore_file_is_the_generated_dockerfiles() {
        assert_eq!(IGNORE_FILES[0], format!("{}.dockerignore", dockerfile::NAME));
    }
}
