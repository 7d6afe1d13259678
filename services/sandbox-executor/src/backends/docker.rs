//! A container for each sandbox, with the agent as its first process.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
    time::{Duration, UNIX_EPOCH},
};

use async_trait::async_trait;
use bollard::{
    container::LogOutput,
    errors::Error as EngineError,
    models::{
        ContainerCreateBody, ContainerSummaryStateEnum as State, HealthConfig, HostConfig, HostConfigLogConfig, Mount,
        MountType,
    },
    query_parameters::{
        AttachContainerOptions, CreateContainerOptions, InspectImageOptions, ListContainersOptions,
        RemoveContainerOptions,
    },
};
use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use tokio::{
    sync::OnceCell,
    time::{sleep, timeout},
};
use tokio_util::io::StreamReader;

use crate::{
    backend::{Backend, Context, Error, Found, Sandbox, Spec, Sweep},
    jail::{
        layout::{self, HOSTNAME, NOBODY, WORKSPACE},
        programs::Bind,
        scratch,
        session::{MAX_COMPLAINT, Session},
        staging::{self, Kit, Needs},
    },
    wire::Link,
};

const KIND: &str = "container";
const DEFAULT_IMAGE: &str = "debian:stable-slim";
/// On every container of ours. Its value is the test namespace.
const LABEL: &str = "preflight.internal/sandbox";
/// For the agent, which holds a whole file while it moves one.
const AGENT_MEMORY_BYTES: u64 = 128 << 20;
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

const START_ENGINE: &str = "Start Docker or set DOCKER_HOST, or choose another backend with --sandbox";
const GET_IMAGE: &str = "Fetch it with `docker pull`, or name another with --sandbox-image";
const FIX_IMAGE: &str = "Use an image that has bash and declares no volume. If the engine cannot see this machine's \
    files, use one that also has preflight, with --sandbox-self-contained";

pub struct Docker {
    context: Context,
    engine: OnceCell<bollard::Docker>,
    kit: OnceCell<Kit>,
}

impl Docker {
    pub fn new(context: Context) -> Self {
        Self { context, engine: OnceCell::new(), kit: OnceCell::new() }
    }

    async fn engine(&self) -> Result<&bollard::Docker, EngineError> {
        self.engine
            .get_or_try_init(|| async { bollard::Docker::connect_with_defaults()?.negotiate_version().await })
            .await
    }

    /// The image's id, so that what runs is what was inspected.
    async fn image(&self, engine: &bollard::Docker) -> Result<String, Error> {
        let name = self.context.settings.sandbox_image.as_deref().unwrap_or(DEFAULT_IMAGE);
        let image = engine.inspect_image(name, None::<InspectImageOptions>).await;
        let image = image.map_err(|error| Error::cannot_start(format!("image {name}: {error}"), GET_IMAGE))?;
        if image.config.and_then(|config| config.volumes).is_some_and(|volumes| !volumes.is_empty()) {
            let cause = format!("image {name} declares a volume, which would let commands fill the host's disk");
            return Err(Error::cannot_start(cause, FIX_IMAGE));
        }
        Ok(image.id.unwrap_or_else(|| name.into()))
    }

    async fn sweep_containers(&self, engine: &bollard::Docker, sweep: &mut Sweep) -> Result<(), EngineError> {
        let filters = HashMap::from([("label".into(), vec![format!("{LABEL}={}", self.context.namespace)])]);
        let options = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        for container in engine.list_containers(Some(options)).await? {
            // A running container has an executor, since the agent exits when its input closes.
            let found = if matches!(container.state, Some(State::CREATED | State::EXITED | State::DEAD)) {
                let created = container.created.and_then(|seconds| u64::try_from(seconds).ok());
                Found::Abandoned { age: created.and_then(|at| (UNIX_EPOCH + Duration::from_secs(at)).elapsed().ok()) }
            } else {
                Found::Active
            };
            let id = container.id.unwrap_or_default();
            sweep.consider(&id, found, remove(engine, &id)).await;
        }
        Ok(())
    }
}

fn gather(context: &Context) -> Result<Kit, Error> {
    // Another system's programs would not run in a Linux container.
    if context.settings.sandbox_self_contained || !cfg!(target_os = "linux") {
        return Ok(Kit::empty());
    }
    let needs = Needs { kind: KIND, as_nobody: true, has_system: false };
    Kit::gather(&context.settings, needs).map_err(|error| Error::cannot_start(error, staging::REMEDY))
}

#[async_trait]
impl Backend for Docker {
    async fn open(&self, spec: Spec) -> Result<Box<dyn Sandbox>, Error> {
        let engine = self.engine().await.map_err(|error| Error::cannot_start(error, START_ENGINE))?;
        let image = self.image(engine).await?;
        let kit = self.kit.get_or_try_init(|| self.context.blocking(gather)).await?;
        let (_staged, binds) = kit.stage(KIND)?;

        let name = format!("preflight-sandbox-{}", spec.id);
        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        let body = container(&self.context, image, kit.agent.clone(), &binds);
        let complaint = Arc::new(Mutex::new(String::new()));
        let link = async {
            engine.create_container(Some(options), body).await?;
            attach_and_start(engine, &name, complaint.clone()).await
        };
        let link = link.await;

        let engine = engine.clone();
        let teardown = async move {
            if let Err(error) = remove(&engine, &name).await {
                tracing::warn!(%error, "could not remove container {name}");
            }
            complaint.lock().map_or_default(|text| text.clone())
        };
        let session = match link {
            // The cgroup counts processes. An rlimit would count those of every container with the same user.
            Ok(link) => Session::start(link, layout::setup(&self.context, None), spec.proxy, teardown.boxed()).await,
            Err(error) => {
                teardown.await;
                Err(error.to_string())
            }
        };
        Ok(Box::new(session.map_err(|cause| Error::cannot_start(cause, FIX_IMAGE))?))
    }

    async fn cleanup(&self, sweep: &mut Sweep) {
        scratch::sweep(KIND, sweep).await;
        let failure = match self.engine().await {
            Ok(engine) => self.sweep_containers(engine, sweep).await.err().map(|error| error.to_string()),
            Err(error) => sweep.selected.then(|| format!("cannot reach Docker: {error}. {START_ENGINE}")),
        };
        sweep.report.errors.extend(failure);
    }
}

async fn attach_and_start(
    engine: &bollard::Docker,
    name: &str,
    complaint: Arc<Mutex<String>>,
) -> Result<Link, EngineError> {
    let options =
        AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..Default::default() };
    let attached = engine.attach_container(name, Some(options)).await?;
    engine.start_container(name, None).await?;
    let stdout = attached.output.map_err(io::Error::other).map_ok(move |output| match output {
        LogOutput::StdErr { message } => {
            if let Ok(mut text) = complaint.lock()
                && text.len() < MAX_COMPLAINT
            {
                text.push_str(&String::from_utf8_lossy(&message));
            }
            Bytes::new()
        }
        other => other.into_bytes(),
    });
    Ok(Link::new(StreamReader::new(stdout), attached.input))
}

/// Returns once the container is gone, even if the engine had already begun to remove it by itself.
async fn remove(engine: &bollard::Docker, name: &str) -> Result<(), EngineError> {
    let removal = async {
        loop {
            let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
            match engine.remove_container(name, Some(options)).await {
                Err(EngineError::DockerResponseServerError { status_code: 404, .. }) => return Ok(()),
                Err(EngineError::DockerResponseServerError { status_code: 409, .. }) => {
                    sleep(Duration::from_millis(20)).await;
                }
                other => return other,
            }
        }
    };
    timeout(REMOVAL_TIMEOUT, removal).await.unwrap_or(Err(EngineError::RequestTimeoutError))
}

fn container(context: &Context, image: String, agent: Vec<String>, binds: &[Bind]) -> ContainerCreateBody {
    let settings = &context.settings;
    let writable = layout::writable(settings.sandbox_disk_mib);
    // What is written to a tmpfs counts as the container's memory.
    let memory = settings.memory_bytes() + AGENT_MEMORY_BYTES + writable.iter().map(|(_, bytes)| bytes).sum::<u64>();
    let tmpfs = |(path, bytes): (&str, u64)| {
        (path.to_owned(), format!("rw,exec,nosuid,nodev,size={bytes},uid={NOBODY},gid={NOBODY},mode=0755"))
    };
    let mount = |bind: &Bind| Mount {
        typ: Some(MountType::BIND),
        source: Some(bind.source.to_string_lossy().into()),
        target: Some(bind.target.to_string_lossy().into()),
        read_only: Some(true),
        ..Default::default()
    };
    let host_config = HostConfig {
        network_mode: Some("none".into()),
        ipc_mode: Some("private".into()),
        readonly_rootfs: Some(true),
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        pids_limit: Some(settings.sandbox_processes.into()),
        memory: Some(memory as i64),
        memory_swap: Some(memory as i64),
        tmpfs: Some(writable.into_iter().map(tmpfs).collect()),
        mounts: Some(binds.iter().map(mount).collect()),
        init: Some(false),
        auto_remove: Some(true),
        // The engine would otherwise copy every byte of the link to its disk.
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        ..Default::default()
    };
    ContainerCreateBody {
        image: Some(image),
        entrypoint: Some(agent),
        hostname: Some(HOSTNAME.into()),
        user: Some(format!("{NOBODY}:{NOBODY}")),
        working_dir: Some(WORKSPACE.into()),
        labels: Some(HashMap::from([(LABEL.into(), context.namespace.clone())])),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        attach_stdin: Some(true),
        open_stdin: Some(true),
        // If the executor dies the agent's input closes, so it exits and the engine removes the container.
        stdin_once: Some(true),
        host_config: Some(host_config),
        ..Default::default()
    }
}
