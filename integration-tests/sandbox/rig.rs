//! A real `preflight serve` on any backend, and blocking calls to it.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use preflight_fake_aws::FakeAws;
use preflight_proto::v1::{SandboxCapabilities, SandboxCommand, SandboxSpec};
use preflight_rpc::Channel;
use preflight_sandbox_executor::{
    client::{self, Error, Finished},
    registry::{self, BACKENDS, Entry},
};
use preflight_testbed::{
    process::{PATIENCE, try_run},
    skip::{self, Need},
    tools,
};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tonic::{Code, Status};

use super::engine::Image;
use crate::support::{Preflight, Server};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn wait<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, future).await.expect("an answer") })
}

/// A backend, and what it needs in order to run here.
pub struct Backend {
    entry: &'static Entry,
    pub image: Option<Arc<Image>>,
    aws: Option<FakeAws>,
    /// Its executors' TMPDIR.
    pub temporary: TempDir,
    /// No other test's containers carry it.
    pub namespace: String,
}

impl Backend {
    /// None, and a reported skip, if this machine cannot run it.
    pub fn find(name: &str) -> Option<Self> {
        let needs = [("bwrap", Need::UserNamespaces), ("docker", Need::Docker), ("agentcore", Need::UserNamespaces)];
        let need = needs.into_iter().find(|it| it.0 == name);
        if let Some((_, need)) = need.filter(|(_, need)| !need.is_met()) {
            skip::report(need.description());
            return None;
        }
        let entry = BACKENDS.iter().find(|entry| entry.name == name).unwrap();
        Some(Self {
            entry,
            image: (name == "docker").then(Image::shared),
            aws: (name == "agentcore").then(FakeAws::start),
            temporary: public_folder(),
            namespace: marker(),
        })
    }

    /// Whether it has these capabilities. If not, it must refuse to pretend.
    pub fn has(&self, required: SandboxCapabilities) -> bool {
        let mut pairs = registry::named(required).into_iter().zip(registry::named(self.entry.capabilities));
        let Some(((lacking, _), _)) = pairs.find(|((_, wanted), (_, has))| *wanted && !has) else { return true };
        let refusal = fault(self.serve(&[]).try_open(SandboxSpec { required: Some(required), ..Default::default() }));
        assert_eq!(refusal.code(), Code::FailedPrecondition);
        assert!(refusal.message().contains(&format!("lacks {lacking}; use --sandbox ")), "{refusal}");
        false
    }

    pub fn preflight(&self) -> Preflight {
        let mut preflight = Preflight::new()
            .env("PATH", tools::path_with(&["bwrap", "kubectl"]))
            .env("TMPDIR", self.temporary.path())
            .env("PREFLIGHT_NAMESPACE", &self.namespace)
            .env("PREFLIGHT_SANDBOX", self.entry.name);
        if let Some(host) = std::env::var_os("DOCKER_HOST") {
            preflight = preflight.env("DOCKER_HOST", host);
        }
        preflight = self.aws.iter().fold(preflight, crate::agentcore::on);
        self.image.iter().fold(preflight, |preflight, image| preflight.env("PREFLIGHT_SANDBOX_IMAGE", &image.0))
    }

    pub fn serve(&self, flags: &[&str]) -> Executor {
        Executor::start(self.preflight(), flags)
    }

    /// A sandbox on an executor of its own.
    pub fn open(&self, flags: &[&str]) -> (Executor, Sandbox) {
        let executor = self.serve(flags);
        let sandbox = executor.open();
        (executor, sandbox)
    }

    pub fn temporary_files(&self) -> Vec<String> {
        fs::read_dir(self.temporary.path()).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
    }
}

impl Drop for Backend {
    /// The image can go only after its containers, which the engine removes once their executor is killed.
    fn drop(&mut self) {
        if self.image.is_some() && !std::thread::panicking() {
            preflight_testbed::process::eventually("its containers are gone", || {
                super::engine::containers(self).is_empty()
            });
        }
    }
}

pub struct Executor {
    pub server: Server,
    channel: Channel,
}

impl Executor {
    pub fn start(preflight: Preflight, flags: &[&str]) -> Self {
        let server = preflight.serve(&[&["--role", "sandbox-executor"], flags].concat());
        Self { channel: server.channel(), server }
    }

    pub fn try_open(&self, spec: SandboxSpec) -> Result<Sandbox, Error> {
        wait(client::Sandbox::open(self.channel.clone(), spec)).map(Sandbox)
    }

    #[track_caller]
    pub fn open(&self) -> Sandbox {
        self.try_open(SandboxSpec::default()).unwrap()
    }

    /// A field of its /proc status, such as `VmHWM`, as a number.
    pub fn status(&self, field: &str) -> u64 {
        self.server.process.status(field).unwrap()
    }

    pub fn children(&self) -> Vec<u32> {
        let parent = format!("\nPPid:\t{}\n", self.server.process.pid());
        processes("status", &parent)
    }
}

#[derive(Debug)]
pub struct Sandbox(pub client::Sandbox);

impl Sandbox {
    #[track_caller]
    pub fn run(&mut self, script: &str) -> Finished {
        self.try_run(command(script)).unwrap()
    }

    pub fn try_run(&mut self, command: SandboxCommand) -> Result<Finished, Error> {
        wait(self.0.run(command))
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&mut self, script: &str) -> String {
        let finished = self.run(script);
        assert_eq!(finished.exit.exit_code, 0, "{script}: {finished:#?}");
        finished.stdout
    }

    /// The complaint of a command that must fail.
    #[track_caller]
    pub fn fails(&mut self, script: &str) -> String {
        let finished = self.run(script);
        assert!(![0, 127].contains(&finished.exit.exit_code), "{script}: {finished:#?}");
        finished.stderr
    }

    /// Starts a command, and returns once it has written something, leaving it running.
    pub fn start(&mut self, script: &str) {
        let (sender, mut written) = tokio::sync::mpsc::unbounded_channel();
        wait(async {
            tokio::select! {
                ended = self.0.stream(command(script), |_| sender.send(()).unwrap()) => panic!("it ended: {ended:?}"),
                _ = written.recv() => {}
            }
        });
    }
}

pub fn command(script: &str) -> SandboxCommand {
    SandboxCommand { command: script.into(), ..Default::default() }
}

pub fn timed(script: &str, milliseconds: u64) -> SandboxCommand {
    let timeout = preflight_rpc::convert::duration(std::time::Duration::from_millis(milliseconds));
    SandboxCommand { timeout: Some(timeout), ..command(script) }
}

#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    let Err(Error::Refused(reason)) = result else { panic!("not a refusal: {result:?}") };
    reason
}

#[track_caller]
pub fn fault<T: std::fmt::Debug>(result: Result<T, Error>) -> Status {
    let Err(Error::Fault(status)) = result else { panic!("not a fault: {result:?}") };
    status
}

/// The control for a probe: the same script with no jail, which must succeed.
#[track_caller]
pub fn outside(script: &str) -> String {
    try_run(Command::new("bash").args(["-c", script]).stdin(Stdio::null()))
        .unwrap_or_else(|said| panic!("{script}: {said}"))
}

/// A word that nothing else on the machine holds.
pub fn marker() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("marker-{}-{}-x", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

/// The host's processes that are named for this marker.
pub fn named(marker: &str) -> Vec<u32> {
    processes("cmdline", &format!("{marker}\0"))
}

/// A command that sleeps under a marker's name.
pub fn sleeper(marker: &str) -> String {
    format!("bash -c 'exec -a {marker} sleep 600'")
}

fn processes(file: &str, holding: &str) -> Vec<u32> {
    let holds = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/{file}")).is_ok_and(|text| text.contains(holding));
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(holds)
        .collect()
}

/// A folder that any user can read, so that only the jail can be what hides it.
pub fn public_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    set_mode(folder.path(), 0o755);
    folder
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

pub fn write(folder: &Path, name: &str, text: &str, mode: u32) -> String {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    set_mode(&path, mode);
    path.into_os_string().into_string().unwrap()
}
