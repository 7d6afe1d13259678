//! A real git repository, and what people do to it by hand.

use std::{fs, path::Path, process::Command};

use preflight_testbed::process::{run, scratch};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Outcome, Preflight};

/// A bare repository, whose default branch does not exist yet.
pub struct Remote(TempDir);

#[track_caller]
pub fn git(folder: &Path, arguments: &[&str]) -> String {
    let mut git = Command::new("git");
    git.env_clear().env("PATH", "/usr/bin:/bin").current_dir(folder);
    run(git.args(["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]).args(arguments))
}

/// What `-o json` listed, as `ACTION kind name`.
pub fn items(outcome: &Outcome) -> Vec<String> {
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let line = |item: &Value| ["action", "kind", "name"].map(|field| item[field].as_str().unwrap()).join(" ");
    report["items"].as_array().unwrap().iter().map(line).collect()
}

impl Remote {
    pub fn new() -> Self {
        let remote = Self(scratch());
        remote.git(&["init", "--bare", "--initial-branch=trunk"]);
        remote
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.0.path().display())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        git(self.0.path(), arguments)
    }

    pub fn commits(&self) -> usize {
        self.git(&["rev-list", "--all"]).lines().count()
    }

    pub fn files(&self) -> Vec<String> {
        self.git(&["ls-tree", "-r", "--name-only", "trunk"]).lines().map(str::to_owned).collect()
    }

    pub fn read(&self, path: &str) -> String {
        self.git(&["show", &format!("trunk:{path}")])
    }

    /// Changes a working copy, and pushes all of it.
    pub fn edit(&self, change: impl FnOnce(&Path)) {
        let copy = scratch();
        git(copy.path(), &["clone", &self.url(), "."]);
        change(copy.path());
        git(copy.path(), &["add", "--all"]);
        git(copy.path(), &["commit", "--message=By hand"]);
        git(copy.path(), &["push", "origin", "HEAD:trunk"]);
    }

    pub fn write(&self, path: &str, text: &str) {
        self.edit(|copy| fs::write(copy.join(path), text).unwrap());
    }

    pub fn try_sync(&self, preflight: &Preflight, flags: &[&str]) -> Outcome {
        preflight.run(&[&["library", "sync", &self.url(), "-o", "json"], flags].concat())
    }

    /// Syncs, which must go well, and gives the [`items`].
    #[track_caller]
    pub fn sync(&self, preflight: &Preflight) -> Vec<String> {
        items(&self.try_sync(preflight, &[]).exits(0))
    }
}
