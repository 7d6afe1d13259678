//! Child processes and folders that end with the test process, however it ends.

use std::{
    future::Future,
    io,
    net::Ipv4Addr,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use tokio::{
    net::TcpSocket,
    runtime::{Builder, Runtime},
};

/// How long the rig waits for what must happen. Generous, since no test may depend on speed.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// A shared cluster outlives any one test's runtime. These threads also never end, which matters because the
/// parent-death signal follows the thread that forked.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).thread_name("testbed").enable_all().build().unwrap()
});

/// Statics are never dropped, so a shell removes the folder once our end of its input closes.
static SCRATCH: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let folder = tempfile::Builder::new().prefix("testbed-").tempdir().unwrap().keep();
    let mut sweeper = Command::new("sh");
    sweeper.args(["-c", r#"read -r _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }"#]).arg(&folder).process_group(0);
    (folder, sweeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
});

/// A temporary folder that goes when dropped, or else when this process ends.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(&SCRATCH.0).unwrap()
}

/// A child that is killed when dropped, or else when this process ends.
#[derive(Debug)]
pub struct Daemon(pub Child);

impl Daemon {
    /// Starts the command.
    pub fn spawn(mut command: Command) -> Self {
        #[cfg(target_os = "linux")]
        #[allow(unsafe_code, reason = "prctl is safe between fork and exec")]
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        let program = command.get_program().to_owned();
        Self(block_on(async move { command.spawn() }).unwrap_or_else(|error| panic!("cannot run {program:?}: {error}")))
    }

    /// Sends a signal, such as `libc::SIGINT`.
    pub fn signal(&self, number: i32) {
        signal(self.0.id(), number);
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[allow(unsafe_code, reason = "kill touches no memory")]
pub(crate) fn signal(pid: u32, number: i32) {
    unsafe { libc::kill(pid as i32, number) };
}

/// Runs a command to its end. Returns its output, or else all that it said.
pub fn try_run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| error.to_string())?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stdout) + &text(&output.stderr)) }
}

/// Runs a command that must succeed, and returns its output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    match try_run(command) {
        Ok(output) => output,
        Err(complaint) => panic!("{:?} failed:\n{complaint}", command.get_program()),
    }
}

/// Loopback ports that were free a moment ago, and that this process has not been given before.
///
/// They lie below the kernel's ephemeral range, where an outgoing connection could take one before its server starts.
pub fn free_ports<const N: usize>() -> [u16; N] {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(uuid::Uuid::new_v4().as_fields().0 >> 8));
    let mut candidates = std::iter::repeat_with(|| 11_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 18_000) as u16);
    [(); N].map(|()| candidates.find(|port| probe(*port).is_ok()).unwrap())
}

/// Binds the port without listening. A child that another thread has just forked holds a copy of the socket until its
/// exec, and a listener would answer, meanwhile, in the place of the server that a test is waiting for.
fn probe(port: u16) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    Ok(socket)
}

/// Polls until `condition` holds, and panics, naming `what`, if it has not within [`PATIENCE`].
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// Runs a future on the rig's own runtime, and waits for it. Not for use inside a script's closure.
pub fn block_on<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    RUNTIME.spawn(async move { sender.send(future.await).ok() });
    receiver.recv().expect("a task of the testbed panicked")
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_probe_that_lingers_neither_answers_for_a_server_nor_keeps_it_out() {
        let [port] = free_ports();
        let (_lingering, address) = (probe(port).unwrap(), (Ipv4Addr::LOCALHOST, port));
        assert!(TcpStream::connect(address).is_err());
        let _server = TcpListener::bind(address).unwrap();
        assert!(TcpStream::connect(address).is_ok());
        assert!(probe(port).is_err());
    }
}
