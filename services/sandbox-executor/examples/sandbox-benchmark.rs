//! Times a command through `preflight serve` against a fresh bubblewrap for each, then opens 50 sandboxes at once
//! and counts what they leave behind. Linux only, with `bwrap` on PATH.
//!
//! ```sh
//! cargo build --release --bin preflight --example sandbox-benchmark
//! target/release/examples/sandbox-benchmark target/release/preflight
//! ```

use std::{
    error::Error,
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use clap::Parser;
use futures::future::try_join_all;
use preflight_proto::v1::{SandboxCommand, SandboxSpec};
use preflight_rpc::{Channel, Credentials, Token};
use preflight_sandbox_executor::client::Sandbox;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const TOKEN: &str = "the-token-of-the-sandbox-benchmark";
/// As in a sandbox: loading the locale is part of what bash costs.
const ENV: [(&str, &str); 2] = [("LANG", "C.UTF-8"), ("HOME", "/tmp")];
const SANDBOXES: usize = 50;
const PAUSE: Duration = Duration::from_millis(5);

/// The namespaces and the kinds of mount that the service uses, less its tools and its seccomp filter.
const COMPARABLE: &str = "--unshare-user --unshare-pid --unshare-ipc --unshare-net --unshare-uts --unshare-cgroup \
    --disable-userns --cap-drop ALL --die-with-parent --new-session --as-pid-1 --proc /proc --dev /dev \
    --tmpfs /workspace --tmpfs /tmp --tmpfs /dev/shm --ro-bind /usr /usr --ro-bind /bin /bin --ro-bind /lib /lib \
    --ro-bind-try /lib64 /lib64 --remount-ro /dev --remount-ro / --chdir /workspace";

#[derive(Parser)]
struct Args {
    /// The preflight binary.
    binary: PathBuf,
    /// Times that each way is run, in turns.
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let args = Args::parse();
    let (state, temporary) = (tempfile::tempdir()?, tempfile::tempdir()?);
    // Started as root, the jails run as another user, who must be able to pass through.
    fs::set_permissions(temporary.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    fs::write(state.path().join("token"), TOKEN)?;
    let mut serve = Command::new(&args.binary);
    serve.args(["serve", "--role", "sandbox-executor", "--listen", &address.to_string(), "--token-file"]);
    serve.arg(state.path().join("token")).env_clear().env("PATH", std::env::var("PATH")?);
    serve.env("PREFLIGHT_STATE_DIR", state.path()).env("TMPDIR", temporary.path()).env("PREFLIGHT_LOG", "off");
    let mut server = Server(serve.stdin(Stdio::null()).spawn()?);
    while tokio::net::TcpStream::connect(address).await.is_err() {
        server.0.try_wait()?.map_or(Ok(()), |status| Err(format!("the server ended: {status}")))?;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let credentials = Credentials { token: Token::parse(TOKEN)?, authority: None, allow_plaintext: false };
    let channel = Channel::remote(&format!("http://{address}"), &credentials)?;

    latency(&channel, args.rounds).await?;
    crowd(&channel, server.0.id(), temporary.path()).await
}

fn command(script: impl Into<String>) -> SandboxCommand {
    SandboxCommand { command: script.into(), ..Default::default() }
}

async fn latency(channel: &Channel, rounds: u32) -> Result {
    let mut sandbox = Sandbox::open(channel.clone(), SandboxSpec::default()).await?;
    let mut fresh = Command::new(which::which("bwrap")?);
    fresh.args(COMPARABLE.split(' ')).args(["/bin/bash", "-c", "echo hello"]).env_clear().envs(ENV);
    let mut bare = Command::new("/bin/bash");
    bare.args(["-c", "echo hello"]).env_clear().envs(ENV);

    // A jail starts its next bash while it waits. So the first way, which follows another command with no pause, is the
    // worst case, and the second is what a caller that thinks between commands sees.
    let mut times = [const { Vec::new() }; 4];
    for _ in 0..rounds {
        for way in [1, 0, 2, 3] {
            if way != 0 {
                tokio::time::sleep(PAUSE).await;
            }
            let start = Instant::now();
            let output = match way {
                0 | 1 => sandbox.run(command("echo hello")).await?.stdout.into_bytes(),
                2 => fresh.output()?.stdout,
                _ => bare.output()?.stdout,
            };
            times[way].push(start.elapsed().as_secs_f64() * 1e3);
            if output != b"hello\n" {
                return Err("a command did not run".into());
            }
        }
    }
    sandbox.close().await?;

    println!("`echo hello` in bash, {rounds} rounds    median ms    p95 ms");
    let names = ["over gRPC, back to back", "over gRPC, after a pause", "a fresh bubblewrap", "no jail"];
    let mut medians = Vec::new();
    for (name, mut times) in names.into_iter().zip(times) {
        times.sort_by(f64::total_cmp);
        medians.push(times[times.len() / 2]);
        println!("  {name:<33} {:>9.2} {:>9.2}", times[times.len() / 2], times[times.len() * 95 / 100]);
    }
    let (busy, rested) = (medians[2] / medians[0], medians[2] / medians[1]);
    println!(
        "Against a fresh bubblewrap the service is {busy:.1}x as fast back to back, and {rested:.1}x after a pause."
    );
    Ok(())
}

async fn crowd(channel: &Channel, server: u32, temporary: &Path) -> Result {
    let marker = format!("sandbox-benchmark-{server}");
    let count = |path: &Path| fs::read_dir(path).map(Iterator::count);
    let held = || -> Result<[usize; 4]> {
        let proc = PathBuf::from(format!("/proc/{server}"));
        let mounts = fs::read_to_string(proc.join("mounts"))?.lines().count();
        Ok([processes(server, &marker)?, count(&proc.join("fd"))?, mounts, count(temporary)?])
    };
    let before = held()?;

    let start = Instant::now();
    let opening = (0..SANDBOXES).map(|_| Sandbox::open(channel.clone(), SandboxSpec::default()));
    let mut sandboxes = try_join_all(opening).await?;
    let opened = start.elapsed();
    let script = format!("ls; echo x > mine; setsid bash -c 'exec -a {marker} sleep 60' & sleep 0.2");
    let ran = try_join_all(sandboxes.iter_mut().map(|sandbox| sandbox.run(command(&*script)))).await?;
    if ran.iter().any(|finished| finished.exit.exit_code != 0 || !finished.stdout.is_empty()) {
        return Err("a command failed, or saw another sandbox's file".into());
    }
    let during = held()?;
    try_join_all(sandboxes.into_iter().map(Sandbox::close)).await?;
    let after = held()?;

    println!("\n{SANDBOXES} sandboxes opened at once in {opened:.0?}   before  while open  after");
    for (index, name) in ["processes", "descriptors", "mounts", "temporary files"].into_iter().enumerate() {
        println!("  {name:<35} {:>6} {:>11} {:>6}", before[index], during[index], after[index]);
    }
    if after.iter().zip(before).any(|(after, before)| *after > before) {
        return Err("something was left behind".into());
    }
    Ok(())
}

/// The server's children, zombies included, and anything that a command started.
fn processes(server: u32, marker: &str) -> Result<usize> {
    let counts = |entry: &fs::DirEntry| {
        let read = |name| fs::read_to_string(entry.path().join(name)).unwrap_or_default();
        read("status").contains(&format!("\nPPid:\t{server}\n")) || read("cmdline").contains(marker)
    };
    Ok(fs::read_dir("/proc")?.flatten().filter(counts).count())
}
