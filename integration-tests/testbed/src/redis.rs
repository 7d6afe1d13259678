//! A real Redis: as a process on loopback, or as an image for Docker.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
};

use tempfile::TempDir;

use crate::{
    cluster::certificates,
    process::{Daemon, eventually, free_ports, run, scratch},
    tools,
};

/// With these, a write is on the disk before it is acknowledged.
pub const DURABLE: [&str; 6] = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""];
/// What the server logs once it has loaded its data.
pub const READY: &str = "Ready to accept connections";

/// A server of one test's own, with [`DURABLE`] settings. It is killed when dropped.
pub struct Redis {
    daemon: Option<Daemon>,
    settings: Vec<String>,
    ports: [u16; 2],
    folder: TempDir,
}

impl Redis {
    /// An empty server with no password.
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// With more of `redis-server`'s arguments.
    pub fn with(settings: &[&str]) -> Self {
        let settings = settings.iter().map(|setting| setting.to_string()).collect();
        let mut redis = Self { daemon: None, settings, ports: free_ports(), folder: scratch() };
        certificates::write(redis.folder.path(), &["127.0.0.1"]);
        // Another process may take a port between its being found free and being bound.
        let started = (0..5).any(|_| {
            redis.ports = free_ports();
            redis.launch()
        });
        assert!(started, "redis-server did not start:\n{}", redis.log());
        redis
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.ports[0])
    }

    /// `rediss://127.0.0.1:PORT`, with a certificate from [`Self::authority`].
    pub fn tls_url(&self) -> String {
        format!("rediss://127.0.0.1:{}", self.ports[1])
    }

    /// The PEM file of an authority that no system trusts.
    pub fn authority(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    /// Sends a signal, such as `libc::SIGSTOP`.
    pub fn signal(&self, number: i32) {
        self.daemon.as_ref().expect("a running server").signal(number);
    }

    /// Kills it with no warning.
    pub fn kill(&mut self) {
        self.daemon = None;
    }

    /// Starts a killed server again, with its data and its ports.
    pub fn revive(&mut self) {
        assert!(self.launch(), "redis-server did not start again:\n{}", self.log());
    }

    fn launch(&mut self) -> bool {
        let [port, tls_port] = self.ports.map(|port| port.to_string());
        let mut command = Command::new(tools::program("redis-server"));
        command.current_dir(&self.folder).args(["--bind", "127.0.0.1", "--port", &port, "--tls-port", &tls_port]);
        command.args(["--tls-cert-file", "server.crt", "--tls-key-file", "server.key", "--tls-auth-clients", "no"]);
        let log = File::create(self.folder.path().join("log")).unwrap();
        command.args(DURABLE).args(&self.settings).stdout(log.try_clone().unwrap()).stderr(log);
        let mut daemon = Daemon::spawn(command);
        eventually("Redis is ready or has ended", || {
            self.log().contains(READY) || daemon.0.try_wait().unwrap().is_some()
        });
        self.daemon = Some(daemon);
        self.log().contains(READY)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

/// A Docker image that holds only the pinned server, as its entry point. It is removed when dropped.
pub struct Image {
    /// Its name. The tag is `latest`.
    pub name: String,
}

impl Image {
    /// Builds it from this machine's files.
    pub fn build() -> Self {
        // The server finds its libraries from its own place, so every file keeps its path.
        let script = r#"set -eo pipefail; mkdir data
            { echo "$0"; ldd "$0" | grep -Eo '/[^ ]+'; } | xargs -d '\n' cp --parents -t .
            tar -c . | docker import --change "ENTRYPOINT [\"$0\"]" --change 'WORKDIR /data' \
                --change "ENV LD_LIBRARY_PATH=${0%/bin/*}/lib" - "$1""#;
        let (root, name) = (scratch(), format!("preflight-test-redis-{}", uuid::Uuid::new_v4().simple()));
        run(Command::new("bash")
            .args(["-c", script])
            .arg(tools::program("redis-server"))
            .arg(&name)
            .current_dir(&root));
        Self { name }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rmi", "--force", &self.name]).output();
    }
}
