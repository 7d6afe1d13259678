//! What stands in for a container image.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::tools;

/// A stand-in for a container image: this machine's shell and utilities, a pinned environment, and a test's own files.
///
/// The root is writable and each container's own. Commands start in `/workspace`, and `/usr/local/bin` leads `PATH`.
/// In a container that holds TPU chips, JAX's CPU devices pose as those chips, and the hosts join over gloo. In
/// `jax-old`, gloo deadlocks unless each host has one chip; a single host may have several.
#[derive(Debug, Clone)]
pub struct Image {
    pub(super) prefix: PathBuf,
    pub(super) files: BTreeMap<String, Vec<u8>>,
    pub(super) folders: BTreeMap<String, PathBuf>,
    pub(super) env: BTreeMap<String, String>,

    pub(super) tpu: bool,
}

impl Image {
    /// An image of the environment `pins/NAME.txt`, such as `python`, `maxtext` or `jax-old`.
    pub fn new(environment: &str) -> Self {
        Self {
            prefix: tools::environment(environment),
            files: BTreeMap::new(),
            folders: BTreeMap::new(),
            env: BTreeMap::new(),

            tpu: true,
        }
    }

    /// The environment's `site-packages`, which has the same path inside and outside.
    pub fn site_packages(&self) -> PathBuf {
        let versions = std::fs::read_dir(self.prefix.join("lib")).unwrap().map(Result::unwrap);
        let real = versions.filter(|entry| !entry.path().is_symlink());
        real.map(|entry| entry.path().join("site-packages")).find(|path| path.exists()).expect("an image with Python")
    }

    /// Adds an executable file at an absolute path, such as a trainer, or a stand-in `/usr/local/bin/gsutil`.
    pub fn file(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.insert(path.to_owned(), content.into());
        self
    }

    /// Shows a folder or file of this machine at an absolute path, read-only.
    pub fn folder(mut self, path: &str, source: impl AsRef<Path>) -> Self {
        self.folders.insert(path.to_owned(), source.as_ref().to_owned());
        self
    }

    /// Sets a variable, as `ENV` does: the pod's own wins.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.to_owned(), value.to_owned());
        self
    }

    /// The same image where no TPU can be found: JAX is left as it is.
    pub fn without_tpu(self) -> Self {
        Self { tpu: false, ..self }
    }
}
