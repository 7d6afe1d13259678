//! The process inside a sandbox that runs its commands. It holds no secret, and the executor does not trust it.
//!
//! It has one thread, so it can fork safely and a command that has used up the process limit cannot starve it.

mod files;
#[cfg(target_os = "linux")]
mod guard;
mod job;
mod process;
#[cfg(target_os = "linux")]
mod seccomp;
mod spare;
mod usage;

use std::{
    fs, io,
    net::Ipv4Addr,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
    process::ExitCode,
};

use bytes::Bytes;
use tokio::{
    net::{TcpListener, unix::pipe},
    signal::unix::{Signal, SignalKind, signal},
};

use self::spare::Spare;
use crate::{
    jail::layout::KUBECONFIG,
    wire::{AGENT_ARGUMENT, Frame, JAILED_ARGUMENT, Link, Setup},
};

/// Acts as a sandbox's agent if this process was started as one. `main` calls it before anything else.
pub fn run_if_agent() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != AGENT_ARGUMENT {
        return None;
    }
    let jail = arguments.next().is_some_and(|argument| argument == JAILED_ARGUMENT).then(Jailed::enter).transpose();
    let served =
        jail.and_then(|jail| tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(jail)));
    Some(match served {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    })
}

/// Proof that this process is the first of its own process namespace, where killing everything kills only the jail.
#[derive(Clone, Copy)]
struct Jailed(());

impl Jailed {
    #[cfg(target_os = "linux")]
    fn enter() -> io::Result<Self> {
        guard::raise().map(Self)
    }

    #[cfg(not(target_os = "linux"))]
    fn enter() -> io::Result<Self> {
        Err(io::Error::other("a jail needs Linux"))
    }
}

struct Agent {
    link: Link,
    setup: Setup,
    bash: PathBuf,
    jailed: Option<Jailed>,
    child_ended: Signal,
    cluster: Option<TcpListener>,
    connections: u64,
    spare: Option<Spare>,
}

async fn serve(jailed: Option<Jailed>) -> io::Result<()> {
    let mut link = Link::new(reader(io::stdin().as_fd())?, writer(io::stdout().as_fd())?);
    let Frame::Setup(setup) = link.receive().await? else { return Err(io::ErrorKind::InvalidData.into()) };
    let cluster = match &setup.jail {
        Some(jail) => {
            process::limit(jail)?;
            Some(listen_for_kubectl(&jail.namespace).await?)
        }
        None => None,
    };
    let bash = which::which_in("bash", setup.env.get("PATH"), ".").map_err(|_| io::Error::other("there is no bash"))?;
    let child_ended = signal(SignalKind::child())?;
    let mut agent = Agent { link, setup, bash, jailed, child_ended, cluster, connections: 0, spare: None };
    agent.link.send(Frame::Done(Bytes::new())).await;

    loop {
        // Only in a jail: elsewhere bash may be too old for the spare's script, as it is on macOS.
        if agent.jailed.is_some() && agent.spare.is_none() {
            // The last answer goes out first.
            tokio::task::yield_now().await;
            agent.spare = Spare::start(&agent).ok();
        }
        let answer = |result: io::Result<Bytes>, path: &str| {
            result.map_or_else(|error| Frame::Refused(format!("{path:?}: {error}")), Frame::Done)
        };
        let reply = match agent.link.receive().await? {
            Frame::Start(start) => job::run(&mut agent, start).await?,
            Frame::Upload(upload) => answer(files::write(&upload).map(|()| Bytes::new()), &upload.path),
            Frame::Download(download) => answer(files::read(&download), &download.path),
            // Meant for a command that ended while it was on its way.
            _ => continue,
        };
        agent.link.send(reply).await;
    }
}

/// Listens on the jail's own loopback, and writes a kubeconfig that names the port and no user.
async fn listen_for_kubectl(namespace: &str) -> io::Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let config = serde_json::json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "preflight", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        "contexts": [{"name": "preflight", "context": {"cluster": "preflight", "namespace": namespace}}],
        "current-context": "preflight",
    });
    Path::new(KUBECONFIG).parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(KUBECONFIG, config.to_string())?;
    Ok(listener)
}

fn nonblocking(fd: impl AsFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    fd.as_fd().try_clone_to_owned()
}

// Unchecked, because a terminal or a socket reads and writes as a pipe does.
fn reader(fd: impl AsFd) -> io::Result<pipe::Receiver> {
    pipe::Receiver::from_owned_fd_unchecked(nonblocking(fd)?)
}

fn writer(fd: impl AsFd) -> io::Result<pipe::Sender> {
    pipe::Sender::from_owned_fd_unchecked(nonblocking(fd)?)
}
