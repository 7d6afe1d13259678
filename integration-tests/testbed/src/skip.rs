//! Skipping a test that needs what cannot be fetched.
//!
//! ```ignore
//! #[test]
//! fn containers_are_removed() {
//!     preflight_testbed::require!(Docker);
//! }
//! ```

use std::{
    env,
    fs::OpenOptions,
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    process::Command,
    thread,
};

use crate::tools;

/// Returns from the test, reporting it as skipped, unless the machine has every [`Need`] named.
#[macro_export]
macro_rules! require {
    ($($need:ident),+) => {
        $(if !$crate::skip::Need::$need.is_met() {
            return $crate::skip::report($crate::skip::Need::$need.description());
        })+
    };
}

/// Something that a test cannot fetch.
#[derive(Debug, Clone, Copy)]
pub enum Need {
    /// Running as root.
    Root,
    /// A Docker engine on the socket of `DOCKER_HOST`, or on the usual one.
    Docker,
    /// User namespaces, which bubblewrap needs, and so every pod that really runs.
    UserNamespaces,
    /// Chromium or Chrome, which neither conda-forge nor PyPI has.
    Chromium,
    /// What [`real`](crate::real) needs beside a Docker engine.
    RealNodes,
}

impl Need {
    /// Whether this machine has it.
    pub fn is_met(self) -> bool {
        match self {
            Need::Root => Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n"),
            Need::RealNodes => Need::Root.is_met() && crate::real::is_possible(),
            Need::Docker => docker_answers().unwrap_or(false),
            Need::Chromium => chromium().is_some(),
            Need::UserNamespaces => {
                cfg!(target_os = "linux")
                    && Command::new(tools::program("bwrap"))
                        .args(["--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc", "true"])
                        .output()
                        .is_ok_and(|output| output.status.success())
            }
        }
    }

    /// Words that complete "needs ...".
    pub fn description(self) -> &'static str {
        match self {
            Need::Root => "root",
            Need::Docker => "a Docker engine",
            Need::UserNamespaces => "user namespaces",
            Need::Chromium => "Chromium, such as Debian's chromium-headless-shell",
            Need::RealNodes => "root on Debian with cgroup v1, containerd, runc, iproute2 and nftables",
        }
    }
}

/// Reports the current test as skipped for want of `need`; the caller then returns. With `CI=true` it fails instead.
pub fn report(need: &str) {
    let line = format!("{} (needs {need})\n", thread::current().name().unwrap_or("a test"));
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "CI allows no skip: {line}");
    // Past the harness, which would capture eprint.
    io::stderr().write_all(format!("SKIPPED {line}").as_bytes()).unwrap();
    if let Some(list) = env::var_os("TESTBED_SKIP_LIST") {
        OpenOptions::new().create(true).append(true).open(list).unwrap().write_all(line.as_bytes()).unwrap();
    }
}

/// The name of this machine's Chromium.
pub fn chromium() -> Option<&'static str> {
    let runs = |name: &&str| Command::new(name).arg("--version").output().is_ok_and(|output| output.status.success());
    ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"].into_iter().find(runs)
}

fn docker_answers() -> io::Result<bool> {
    let host = env::var("DOCKER_HOST").unwrap_or_default();
    let mut socket = UnixStream::connect(host.strip_prefix("unix://").unwrap_or("/var/run/docker.sock"))?;
    socket.write_all(b"GET /_ping HTTP/1.0\r\n\r\n")?;
    let mut reply = String::new();
    socket.read_to_string(&mut reply)?;
    Ok(reply.ends_with("OK"))
}
