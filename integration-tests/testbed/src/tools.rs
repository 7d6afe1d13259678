//! Pinned programs and Python environments, fetched on first use.
//!
//! Each file `pins/NAME.txt` describes one environment, so adding one is adding a file:
//!
//! ```text
//! [programs]       what `program` finds here (optional)
//! redis-server
//! [conda]          match specs for conda-forge
//! python ==3.12.12
//! [pypi]           requirements, installed into that Python (optional)
//! numpy==2.3.0
//! ```
//!
//! All checkouts share `$XDG_CACHE_HOME/preflight-testbed`, by default under `~/.cache`. An environment's folder is
//! named for a hash of its pins, so changing a pin fetches it anew.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
};

use sha2::{Digest, Sha256};

use crate::process::run;

const PINS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/pins");
const INSTALLERS: [&str; 2] = ["py-rattler==0.30.2", "uv==0.14.1"];

/// The path of a pinned program, such as `kubectl`, `bwrap`, `jq`, `yq` or `grpcurl`.
pub fn program(name: &str) -> PathBuf {
    let provider = fs::read_dir(PINS)
        .unwrap()
        .filter_map(|entry| Some(entry.ok()?.path().file_stem()?.to_str()?.to_owned()))
        .find(|pins| section(&read_pins(pins), "programs").contains(&name))
        .unwrap_or_else(|| panic!("no file in {PINS} lists {name} under [programs]"));
    environment(&provider).join("bin").join(name)
}

/// A value for `PATH` that has the folders of these pinned programs, and then the system's.
pub fn path_with(programs: &[&str]) -> std::ffi::OsString {
    let folders = programs.iter().map(|name| program(name).parent().unwrap().to_owned());
    env::join_paths(folders.chain(["/usr/bin".into(), "/bin".into()])).unwrap()
}

/// The prefix of the environment that `pins/NAME.txt` describes. Its programs are in `bin`.
pub fn environment(name: &str) -> PathBuf {
    let pins = read_pins(name);
    let (conda, pypi) = (section(&pins, "conda"), section(&pins, "pypi"));
    build_once(name, &[&conda[..], &pypi[..]].concat(), |prefix| {
        let installers = installers();
        let script = include_str!("../python/conda_install.py");
        let mut rattler = Command::new("python3");
        rattler.env("PYTHONPATH", &installers).args(["-c", script]).arg(prefix).arg(cache().join("conda"));
        run(rattler.args(&conda));
        if !pypi.is_empty() {
            let mut uv = Command::new(installers.join("bin/uv"));
            uv.args(["pip", "install", "--system-certs", "--python"]).arg(prefix.join("bin/python"));
            run(uv.arg("--cache-dir").arg(cache().join("uv")).args(&pypi));
        }
    })
}

/// The folder that all checkouts share.
pub(crate) fn cache() -> PathBuf {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    base.unwrap_or_else(|| env::home_dir().expect("a home folder").join(".cache")).join("preflight-testbed")
}

fn installers() -> PathBuf {
    build_once("installers", &INSTALLERS, |folder| {
        run(Command::new("python3").args(["-m", "pip", "install", "--target"]).arg(folder).args(INSTALLERS));
    })
}

/// An environment holds its own path and cannot be moved into place, so a marker written last says that it is whole.
pub(crate) fn build_once(name: &str, pins: &[&str], build: impl FnOnce(&Path)) -> PathBuf {
    let hash = hex::encode(&Sha256::digest(pins.join("\n"))[..6]);
    let folder = cache().join(format!("{name}-{hash}"));
    let marker = folder.join(".complete");
    if marker.exists() {
        return folder;
    }
    fs::create_dir_all(cache()).unwrap();
    let lock = File::create(cache().join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    if !marker.exists() {
        // Past the test harness's capture: a long download should not look like a hang.
        io::stderr().write_all(format!("fetching {name} into {}\n", folder.display()).as_bytes()).unwrap();
        if folder.exists() {
            fs::remove_dir_all(&folder).unwrap();
        }
        build(&folder);
        File::create(marker).unwrap();
    }
    folder
}

fn read_pins(name: &str) -> String {
    let path = format!("{PINS}/{name}.txt");
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
}

fn section<'a>(pins: &'a str, name: &str) -> Vec<&'a str> {
    let heading = format!("[{name}]");
    pins.lines()
        .map(str::trim)
        .skip_while(|line| *line != heading)
        .skip(1)
        .take_while(|line| !line.starts_with('['))
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect()
}
