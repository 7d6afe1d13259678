//! The image that the Docker backend's tests run, and their containers.

use std::{
    process::{Command, Output},
    sync::{Arc, Mutex, Weak},
};

use preflight_testbed::tools;

use super::rig::{Backend, marker, outside};

const PROGRAMS: &str = "bash sh cat chmod cmp cut env grep head ln ls mkdir mkfifo nohup perl prlimit renice rm seq \
    setsid sleep sort stty tail taskset tr true truncate unshare yes";

/// An image made of this machine's own programs, since none can be assumed. It is removed when dropped.
pub struct Image(pub String);

impl Image {
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Image>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap();
        let image = shared.upgrade().unwrap_or_else(|| Arc::new(Self::build("", "")));
        *shared = Arc::downgrade(&image);
        image
    }

    /// With a further program, if any, in /usr/bin, and these flags of `docker import`.
    pub fn build(program: &str, flags: &str) -> Self {
        let tag = format!("preflight-test-{}", marker());
        // The test of a pod mounts these, and they need the system's libraries.
        let mounted = format!("{} {}", env!("CARGO_BIN_EXE_preflight"), tools::program("jq").display());
        outside(&format!(
            "set -eo pipefail; root=$(mktemp -d); trap 'rm -rf $root' EXIT; chmod 755 $root; umask 022
             files=\"$(PATH=/usr/bin:/bin type -P {PROGRAMS}) {program}\"
             mkdir -p $root/usr/bin $root/tmp; ln -s usr/bin $root/bin; install $files /usr/bin/ldd $root/usr/bin
             ldd $files {mounted} | grep -Eo '[[:space:]]/(usr/)?lib[^ ]*' | sort -u | xargs cp --parents -t $root
             tar -cC $root . | docker import {flags} - {tag}"
        ));
        Self(tag)
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        docker(&["rmi", "--force", &self.0]);
    }
}

pub fn docker(arguments: &[&str]) -> Output {
    Command::new("docker").args(arguments).output().unwrap()
}

/// The containers of one test's executors.
pub fn containers(backend: &Backend) -> Vec<String> {
    let filter = format!("label=preflight.internal/sandbox={}", backend.namespace);
    let listed = backend.image.as_ref().map(|_| outside(&format!("docker ps --all --quiet --filter {filter}")));
    listed.unwrap_or_default().lines().map(Into::into).collect()
}
