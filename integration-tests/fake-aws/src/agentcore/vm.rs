//! A stand-in for a microVM: a jail with no network, whose commands share its files and its processes.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    sync::Mutex,
};

use preflight_testbed::tools;
use serde_json::Value;
use tokio::process::Command;

/// It lasts while its first process can read from us, so it ends with the test however that ends.
pub struct Vm {
    bwrap: Mutex<std::process::Child>,
    init: String,
    path: String,
}

impl Vm {
    pub async fn boot() -> Self {
        tokio::task::spawn_blocking(Self::start).await.unwrap()
    }

    /// Its programs are those of the default image: Python, OpenSSL, jq and yq beside a system's own.
    fn start() -> Self {
        let prefixes = ["python", "utilities"].map(|name| tools::environment(name).display().to_string());
        let mut bwrap = std::process::Command::new(tools::program("bwrap"));
        bwrap.args("--unshare-all --unshare-user --uid 0 --gid 0 --new-session --info-fd 1".split(' '));
        bwrap.args("--proc /proc --dev /dev --tmpfs /tmp --dir /workspace".split(' '));
        let system = ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"];
        for folder in system.into_iter().chain(prefixes.iter().map(String::as_str)) {
            bwrap.args(["--ro-bind-try", folder, folder]);
        }
        bwrap.args(["/bin/sh", "-c", "echo ready >&2; read _"]).env_clear();
        let mut bwrap = bwrap.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();

        let mut said = String::new();
        BufReader::new(bwrap.stderr.take().unwrap()).read_line(&mut said).unwrap();
        assert_eq!(said, "ready\n");
        let info = serde_json::Deserializer::from_reader(bwrap.stdout.take().unwrap()).into_iter::<Value>().next();
        let init = info.unwrap().unwrap()["child-pid"].to_string();
        Self { bwrap: bwrap.into(), init, path: format!("{}/bin:{}/bin:/usr/bin:/bin", prefixes[0], prefixes[1]) }
    }

    /// Runs its arguments in the jail.
    pub fn command(&self) -> Command {
        let mut command = Command::new("/usr/bin/nsenter");
        command.args(["--target", &self.init]);
        command.args("--user --preserve-credentials --mount --net --pid --ipc --uts --root --wd --".split(' '));
        command.env_clear().env("PATH", &self.path).env("HOME", "/").env("AWS_REGION", crate::REGION);
        command
    }

    /// Returns once every process in it is gone.
    pub fn power_off(&self) {
        let mut bwrap = self.bwrap.lock().unwrap();
        bwrap.stdin.take();
        bwrap.wait().unwrap();
    }
}
