//! Runs `preflight`.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use preflight_proto::v1::{Derivation, ListDerivationsResponse, Verdict};
use preflight_testbed::{
    Cluster,
    process::{self, Daemon, eventually},
};
use tempfile::TempDir;

/// Longer than any run of a test, real trainers on a busy machine included.
const LIMIT: Duration = Duration::from_secs(900);

/// A benchmark can time a release build without building the tests that way too.
pub fn binary() -> PathBuf {
    std::env::var_os("PREFLIGHT_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_preflight").into()).into()
}

/// An example that was built beside the binary.
pub fn example(name: &str) -> PathBuf {
    binary().with_file_name("examples").join(name)
}

/// One user's `preflight`: an empty environment, and a temporary home and state folder, which clones share.
#[derive(Clone)]
pub struct Preflight {
    home: Arc<TempDir>,
    env: BTreeMap<String, OsString>,
}

impl Preflight {
    pub fn new() -> Self {
        let preflight = Self { home: Arc::new(process::scratch()), env: BTreeMap::new() };
        let (home, state) = (preflight.home().to_owned(), preflight.state_dir());
        preflight.env("HOME", home).env("PREFLIGHT_STATE_DIR", state).env("PATH", "/usr/bin:/bin")
    }

    /// Names the cluster and its namespace in every command.
    pub fn on(self, cluster: &Cluster) -> Self {
        self.env("PREFLIGHT_KUBECONFIG", cluster.kubeconfig()).env("PREFLIGHT_NAMESPACE", cluster.namespace())
    }

    /// Sets a variable for every command.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    /// The home folder, in which commands also start.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.home().join("state")
    }

    /// Writes a file in the home folder, and returns its path for use as an argument.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.home().join(name);
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// The names of the files in the library's mirror, sorted.
    pub fn library_files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.state_dir().join("library")).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// What `derivations list` gives, newest first.
    #[track_caller]
    pub fn derivations(&self) -> Vec<Derivation> {
        let listed = self.run(&["derivations", "list", "-o", "json"]).exits(0).stdout;
        serde_json::from_str::<ListDerivationsResponse>(&listed).unwrap().derivations
    }

    /// The bare command, for a test that must wire it up itself.
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.program(binary(), arguments)
    }

    fn program(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(self.home()).args(arguments);
        command
    }

    /// Runs a command to its end.
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.spawn(arguments).wait()
    }

    /// Runs a command to its end, with this standard input.
    pub fn run_with_input(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Outcome {
        self.spawn_with_input(arguments, input.as_ref()).wait()
    }

    /// Has many callers send a manifest to this user's server, and returns the line that gives their rate.
    pub fn load(&self, manifest: &str, level: &str, calls: usize, callers: usize) -> String {
        let arguments = [&self.file("load.yaml", manifest), level, &calls.to_string(), &callers.to_string()];
        self.start(self.program(example("load"), &arguments), b"").wait().exits(0).stdout.trim().to_owned()
    }

    /// Runs a script, which stops at its first failure, with `preflight` before the rest of this `PATH`.
    pub fn shell(&self, script: &str, path: &OsStr) -> Outcome {
        let mut shell = self.program("/bin/bash", &["-eo", "pipefail", "-c", script]);
        shell.env("PATH", format!("{}:{}", binary().parent().unwrap().display(), path.display()));
        self.start(shell, b"").wait()
    }

    /// Runs `derive - -o json FLAGS` on a manifest.
    pub fn derive(&self, manifest: &str, flags: &[&str]) -> Outcome {
        self.start_derive(manifest, flags).wait()
    }

    /// Starts `derive - -o json FLAGS` on a manifest.
    pub fn start_derive(&self, manifest: &str, flags: &[&str]) -> Running {
        self.spawn_with_input(&[&["derive", "-", "-o", "json"], flags].concat(), manifest.as_bytes())
    }

    /// Starts a command.
    pub fn spawn(&self, arguments: &[&str]) -> Running {
        self.spawn_with_input(arguments, b"")
    }

    fn spawn_with_input(&self, arguments: &[&str], input: &[u8]) -> Running {
        self.start(self.command(arguments), input)
    }

    fn start(&self, mut command: Command, input: &[u8]) -> Running {
        let streams = process::scratch();
        let path = |name| streams.path().join(name);
        fs::write(path("stdin"), input).unwrap();
        command.stdin(File::open(path("stdin")).unwrap());
        command.stdout(File::create(path("stdout")).unwrap()).stderr(File::create(path("stderr")).unwrap());
        Running { child: Daemon::spawn(command), streams, _home: self.home.clone() }
    }
}

/// A command that has started. It is killed when dropped.
pub struct Running {
    child: Daemon,
    streams: TempDir,
    _home: Arc<TempDir>,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }

    /// A field of its /proc status as a number, until it ends.
    pub fn status(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).ok()?;
        status.lines().find(|line| line.starts_with(field))?.split_whitespace().nth(1)?.parse().ok()
    }

    /// A measure of its memory, such as `VmRSS`.
    pub fn megabytes(&self, field: &str) -> Option<u64> {
        Some(self.status(field)? * 1024 / 1_000_000)
    }

    /// Sends a signal, such as `libc::SIGINT`.
    pub fn signal(&self, number: i32) {
        self.child.signal(number);
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.0.try_wait().unwrap().is_some()
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// Waits for a whole line of standard error that holds the phrase, and returns its last word.
    pub fn await_address(&mut self, phrase: &str) -> String {
        let mut found = None;
        eventually(&format!("it says {phrase:?}"), || {
            assert!(!self.has_ended(), "it ended:\n{}", self.stderr());
            let said = self.stderr();
            let line = said.split_inclusive('\n').find(|line| line.contains(phrase) && line.ends_with('\n'));
            found = line.and_then(|line| line.split_whitespace().last()).map(str::to_owned);
            found.is_some()
        });
        found.unwrap()
    }

    pub fn wait(mut self) -> Outcome {
        let start = Instant::now();
        while !self.has_ended() {
            assert!(start.elapsed() < LIMIT, "preflight never ended:\n{}", self.stderr());
            thread::sleep(Duration::from_millis(5));
        }
        Outcome { code: self.child.0.wait().unwrap().code(), stdout: self.read("stdout"), stderr: self.stderr() }
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.streams.path().join(stream)).unwrap()).into_owned()
    }
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts the exit code, showing all output if it differs.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    /// What `-o json` printed.
    #[track_caller]
    pub fn derivation(&self) -> Derivation {
        match serde_json::from_str(&self.stdout) {
            Ok(derivation) => derivation,
            Err(error) => panic!("no Derivation: {error}\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr),
        }
    }

    /// The verdict in what `-o json` printed.
    #[track_caller]
    pub fn verdict(&self) -> Verdict {
        self.derivation().verdict.expect("a verdict")
    }
}
