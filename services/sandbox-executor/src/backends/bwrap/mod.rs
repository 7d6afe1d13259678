//! A warm bubblewrap jail for each sandbox.

mod arguments;

use std::{
    io::{self, Write},
    os::fd::{AsRawFd, RawFd},
    sync::OnceLock,
};

use async_trait::async_trait;
use tokio::sync::OnceCell;

use self::arguments::{Plan, Proc, System, UID};
use crate::{
    backend::{Backend, Context, Error, Sandbox, Spec, Sweep},
    jail::{
        layout::{self, HOME, HOSTNAME, NOBODY},
        programs::Generated,
        scratch,
        session::Session,
        staging::{self, Kit, Needs},
    },
};

const KIND: &str = "jail";
const INSTALL: &str = "Install bubblewrap 0.8 or later (Linux only), or choose another backend with --sandbox";
const ALLOW: &str = "bubblewrap 0.8 or later needs unprivileged user namespaces: set user.max_user_namespaces above \
    0, and allow them in AppArmor; in a container, use seccomp and AppArmor profiles that allow namespaces and mounts. \
    Or choose another backend with --sandbox";

const LOAD: &str = "Raise the limit on open files, or lower --max-sandboxes";

pub struct Bubblewrap {
    context: Context,
    host: OnceCell<Host>,
    /// What worked for the first jail.
    proc: OnceLock<Proc>,
}

struct Host {
    /// The words that start bubblewrap.
    bwrap: Vec<String>,
    /// The kernel does not hold root to a process limit.
    drop_root: bool,
    system: Vec<System>,
    kit: Kit,
}

impl Bubblewrap {
    pub fn new(context: Context) -> Self {
        Self { context, host: OnceCell::new(), proc: OnceLock::new() }
    }

    async fn start(&self, host: &Host, proc: Proc, spec: &Spec) -> Result<Session, Error> {
        let mut command = tokio::process::Command::new(&host.bwrap[0]);
        let files = pass(&mut command, &host.kit.generated).map_err(|error| Error::cannot_start(error, LOAD))?;
        let settings = &self.context.settings;
        let disk_mib = settings.sandbox_disk_mib;
        let Kit { binds, agent, .. } = &host.kit;
        let plan = Plan { proc, system: &host.system, binds, files: &files, disk_mib, agent };
        command.args(&host.bwrap[1..]).args(plan.arguments()).current_dir("/");
        if host.drop_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        let setup = layout::setup(&self.context, Some(settings.sandbox_processes.into()));
        Session::spawn(command, setup, spec.proxy.clone(), ()).await.map_err(|cause| Error::cannot_start(cause, ALLOW))
    }
}

/// Hands each file to bubblewrap in a pipe, so that a jail needs no writable folder on the host.
#[allow(unsafe_code, reason = "only between fork and exec can a descriptor be passed to this child alone")]
fn pass<'a>(command: &mut tokio::process::Command, files: &'a [Generated]) -> io::Result<Vec<(RawFd, &'a str)>> {
    let mut passed = Vec::new();
    for file in files {
        let (reader, mut writer) = io::pipe()?;
        // Each is a line or two, which a pipe holds with no reader.
        writer.write_all(file.text.as_bytes())?;
        passed.push((reader.as_raw_fd(), file.target.as_str()));
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(move || Ok(rustix::io::fcntl_setfd(&reader, rustix::io::FdFlags::empty())?)) };
    }
    Ok(passed)
}

impl Host {
    fn survey(context: &Context) -> Result<Self, Error> {
        let path = which::which("bwrap").ok().filter(|_| cfg!(target_os = "linux"));
        let path = path.ok_or_else(|| Error::cannot_start("bwrap is not on PATH", INSTALL))?;
        let drop_root = rustix::process::geteuid().is_root();
        let failed = |error| Error::cannot_start(error, staging::REMEDY);

        let needs = Needs { kind: KIND, as_nobody: drop_root, has_system: true };
        let mut kit = Kit::gather(&context.settings, needs).map_err(failed)?;
        let files = [
            ("/etc/passwd", format!("sandbox:x:{UID}:{UID}::{HOME}:/bin/bash\n")),
            ("/etc/group", format!("sandbox:x:{UID}:\n")),
            ("/etc/hosts", format!("127.0.0.1 localhost {HOSTNAME}\n")),
        ];
        kit.generated.extend(files.map(|(target, text)| Generated { target: target.into(), text }));
        let bwrap = match drop_root {
            true => kit.runnable_by_nobody(&path, KIND).map_err(failed)?,
            false => vec![path.to_string_lossy().into()],
        };
        Ok(Self { bwrap, drop_root, system: System::survey(), kit })
    }
}

#[async_trait]
impl Backend for Bubblewrap {
    async fn open(&self, spec: Spec) -> Result<Box<dyn Sandbox>, Error> {
        let host = self.host.get_or_try_init(|| self.context.blocking(Host::survey)).await?;
        if let Some(proc) = self.proc.get() {
            return Ok(Box::new(self.start(host, *proc, &spec).await?));
        }
        let (proc, session) = match self.start(host, Proc::Fresh, &spec).await {
            Ok(session) => (Proc::Fresh, session),
            Err(error) if Proc::is_masked() => {
                let session = self.start(host, Proc::Absent, &spec).await?;
                tracing::info!(%error, "this container's /proc is masked, so jails will have none");
                (Proc::Absent, session)
            }
            Err(error) => return Err(error),
        };
        self.proc.get_or_init(|| proc);
        Ok(Box::new(session))
    }

    async fn cleanup(&self, sweep: &mut Sweep) {
        scratch::sweep(KIND, sweep).await;
    }
}
