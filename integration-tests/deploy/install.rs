//! `cargo install`, in the three ways that people use it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use preflight_proto::v1::{Derivation, Outcome};
use preflight_testbed::process::{run, scratch};
use serde_json::json;

use crate::support::{repository, testdata};

/// A Cargo home whose only source is one folder of crates, and one target folder, so that each dependency builds once.
struct Installer<'a>(&'a Path);

impl Installer<'_> {
    fn prepare(&self) {
        run(cargo().args(["vendor", "--locked"]).arg(self.0.join("crates")));
        let sources =
            format!("source.crates-io.replace-with = 'here'\nsource.here.directory = {:?}\n", self.0.join("crates"));
        fs::create_dir(self.0.join("home")).unwrap();
        fs::write(self.0.join("home/config.toml"), sources).unwrap();
    }

    /// Adds the workspace's crates to the source, as publishing them would.
    fn publish(&self) {
        let mut package = cargo();
        package.args(["package", "--workspace", "--locked", "--no-verify", "--allow-dirty"]);
        run(package.args(["--exclude=preflight-testbed", "--exclude=preflight-fake-aws", "--target-dir"]).arg(self.0));
        let files = fs::read_dir(self.0.join("package")).unwrap().map(|entry| entry.unwrap().path());
        for archive in files.filter(|file| file.extension().is_some_and(|extension| extension == "crate")) {
            let crates = self.0.join("crates");
            run(Command::new("tar").args(["--extract", "--file"]).arg(&archive).current_dir(&crates));
            let sums = json!({"files": {}, "package": run(Command::new("sha256sum").arg(&archive))[..64]});
            fs::write(crates.join(archive.file_stem().unwrap()).join(".cargo-checksum.json"), sums.to_string())
                .unwrap();
        }
    }

    fn install(&self, name: &str, source: &[&str]) -> PathBuf {
        let root = self.0.join(name);
        let mut install = cargo();
        install.current_dir(self.0).env("CARGO_HOME", self.0.join("home")).env("CARGO_INCREMENTAL", "0");
        install.args(["install", "--locked", "--debug", "--target-dir=target", "--root"]).arg(&root);
        run(install.args(source));
        root.join("bin/preflight")
    }
}

/// At the lowest priority, since a build takes every core from the tests beside it.
fn cargo() -> Command {
    let mut cargo = Command::new("nice");
    cargo.args(["-n", "19", env!("CARGO")]).current_dir(repository("."));
    cargo
}

/// Copies what the Dockerfile's build is given, which is the least that a checkout could hold.
fn copy_sources(to: &Path) {
    fs::create_dir(to).unwrap();
    let ignore = fs::read_to_string(repository(".dockerignore")).unwrap();
    let kept = ignore.lines().filter_map(|line| line.strip_prefix('!'));
    run(Command::new("cp").arg("--recursive").args(kept.map(repository)).arg(to));
}

#[test]
#[ignore = "slow"]
fn a_path_a_git_url_and_the_packaged_crates_each_give_a_binary_that_needs_no_checkout() {
    let folder = scratch();
    let installer = Installer(folder.path());
    installer.prepare();

    let checkout = folder.path().join("checkout");
    copy_sources(&checkout);
    let from_path = installer.install("path", &["--path", checkout.to_str().unwrap()]);

    let commit = "git init && git add . && git -c user.name=test -c user.email=test@example.com commit --message=all";
    run(Command::new("sh").args(["-c", commit]).env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(&checkout));
    let from_git = installer.install("git", &["--git", &format!("file://{}", checkout.display()), "preflight"]);

    installer.publish();
    let from_crates = installer.install("packaged", &["preflight"]);

    for sources in ["checkout", "crates", "home", "target"] {
        fs::remove_dir_all(folder.path().join(sources)).unwrap();
    }
    for binary in [from_path, from_git, from_crates] {
        let home = scratch();
        fs::write(home.path().join("job.yaml"), testdata("maxtext-jobset.yaml")).unwrap();
        let mut derive = Command::new(&binary);
        derive.env_clear().env("HOME", home.path()).current_dir(&home).args(["derive", "job.yaml", "--output=json"]);
        let derivation: Derivation = serde_json::from_str(&run(&mut derive)).unwrap();
        assert_eq!(derivation.verdict.unwrap().outcome(), Outcome::Pass, "{}", binary.display());
    }
}
