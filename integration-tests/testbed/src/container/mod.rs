//! Really runs a container's command, under bubblewrap.

mod folder;
mod image;
mod network;

use std::{
    collections::BTreeMap,
    fs,
    os::fd::OwnedFd,
    path::Path,
    process::{Command, Stdio},
};

pub(crate) use folder::Folder;
use futures::StreamExt;
pub use image::Image;
pub(crate) use network::Networks;
use serde_json::Value;
use tokio::net::unix::pipe;
use tokio_util::io::ReaderStream;

use crate::{
    Host,
    hardware::TPU,
    items,
    pod::{Exit, Pod, Surroundings, expand},
    process, text, tools,
};

/// This machine's programs and libraries. `/usr` itself stays writable, for the test's files and the pod's mounts.
const SYSTEM: [&str; 12] = [
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/share",
    "/etc/alternatives",
    "/etc/ld.so.cache",
];
const USER_BASE: &str = "/opt/testbed";
const BYTECODE: &str = "/var/cache/python";

pub(crate) async fn run(pod: &Pod, spec: &Value, host: &Host, around: &Surroundings, image: &Image) -> Exit {
    let words = items(&spec["command"]).iter().chain(items(&spec["args"]));
    let words: Vec<_> = words.map(|word| expand(text(word), &host.env)).collect();
    if words.is_empty() {
        return Exit::new(128, "StartError", "no command specified");
    }
    let hostname = pod.object["spec"]["hostname"].as_str().unwrap_or(pod.name());
    let root = pod.folder().root(&host.container);
    fill_root(&root, image);
    pod.folder().fill_volumes(&pod.object, around);
    let network = pod.networks.of(pod);
    network.join(pod, hostname, around.named, &root.join("etc/hosts"));

    let (output, input) = std::io::pipe().unwrap();
    let mut command = bubblewrap(pod, spec, &root, image);
    command.args(["--hostname", hostname]);
    for (name, value) in environment(spec, host, hostname, image) {
        command.args(["--setenv", &name, &value]);
    }
    command.arg("--").args(words).stdin(Stdio::null()).stdout(input.try_clone().unwrap()).stderr(input);
    network.enter(&mut command);
    let mut child = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();

    let outer = child.id().unwrap();
    let forward_sigterm = async {
        pod.sigterm.cancelled().await;
        let children = fs::read_to_string(format!("/proc/{outer}/task/{outer}/children")).unwrap_or_default();
        children.split_whitespace().flat_map(str::parse).for_each(|pid| process::signal(pid, libc::SIGTERM));
        std::future::pending().await
    };
    let mut output = ReaderStream::new(pipe::Receiver::from_owned_fd(OwnedFd::from(output)).unwrap());
    let copy_output = async {
        while let Some(Ok(bytes)) = output.next().await {
            pod.log(&host.container).write(&bytes);
        }
    };
    tokio::select! {
        () = copy_output => {}
        () = forward_sigterm => {}
    }
    let code = child.wait().await.unwrap().code().unwrap_or(137);
    let message = fs::read(root.join("termination-log")).unwrap_or_default();
    Exit { message: String::from_utf8_lossy(&message).into_owned(), ..Exit::code(code) }
}

fn fill_root(root: &Path, image: &Image) {
    let site = image.site_packages();
    let hook = Path::new(USER_BASE).join(site.strip_prefix(&image.prefix).unwrap()).join("usercustomize.py");
    let standard = [
        (hook.to_str().unwrap(), include_str!("../../python/tpu_disguise.py")),
        ("/etc/passwd", "root:x:0:0:root:/root:/bin/bash\n"),
        ("/etc/group", "root:x:0:\n"),
        ("/etc/nsswitch.conf", "hosts: files\n"),
        ("/termination-log", ""),
    ];
    for (path, content) in standard {
        folder::write(root, path, content.as_bytes(), 0o644);
    }
    for (path, content) in &image.files {
        folder::write(root, path, content, 0o755);
    }
}

fn bubblewrap(pod: &Pod, spec: &Value, root: &Path, image: &Image) -> Command {
    let mut bwrap = Command::new(tools::program("bwrap"));
    bwrap.env_clear().args(["--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL"]);
    bwrap.args(["--unshare-pid", "--unshare-uts", "--unshare-ipc"]).arg("--bind").arg(root).arg("/");
    for path in SYSTEM {
        bwrap.args(["--ro-bind-try", path, path]);
    }
    bwrap.args(["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp", "--dir", "/root"]);
    bwrap.args(["--ro-bind-try", "/sys/devices/system/cpu", "/sys/devices/system/cpu"]);
    bwrap.arg("--bind").arg(root.join("termination-log"));
    bwrap.arg(spec["terminationMessagePath"].as_str().unwrap_or("/dev/termination-log"));
    bwrap.arg("--ro-bind").args([&image.prefix, &image.prefix]);

    // The environment is read-only, and compiling its modules anew would double each start.
    let bytecode = tools::cache().join("bytecode").join(image.prefix.file_name().unwrap());
    fs::create_dir_all(&bytecode).unwrap();
    bwrap.arg("--bind").arg(bytecode).arg(format!("{BYTECODE}{}", image.prefix.display()));

    for (target, source) in &image.folders {
        bwrap.arg("--ro-bind").arg(source).arg(target);
    }
    for mount in pod.folder().mounts(&pod.object, spec) {
        if !mount.source.exists() {
            fs::create_dir_all(&mount.source).unwrap();
        }
        bwrap.arg(if mount.read_only { "--ro-bind" } else { "--bind" }).arg(mount.source).arg(mount.target);
    }
    let working_dir = spec["workingDir"].as_str().unwrap_or("/workspace");
    bwrap.args(["--dir", working_dir, "--chdir", working_dir]);
    bwrap
}

fn environment(spec: &Value, host: &Host, hostname: &str, image: &Image) -> BTreeMap<String, String> {
    let path = format!("/usr/local/bin:{}/bin:/usr/bin:/bin:/usr/sbin:/sbin", image.prefix.display());
    let (kind, devices_per_chip) = host.device();
    let devices = (host.chips * devices_per_chip).to_string();
    let mut env = vec![
        ("PATH", path.as_str()),
        ("HOME", "/root"),
        ("HOSTNAME", hostname),
        ("LANG", "C.UTF-8"),
        ("PYTHONUSERBASE", USER_BASE),
        ("PYTHONPYCACHEPREFIX", BYTECODE),
        // No metadata server could answer, and the clients would wait for one.
        ("TPU_SKIP_MDS_QUERY", "1"),
        ("NO_GCE_CHECK", "true"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    if image.tpu && spec["resources"]["limits"].get(TPU).is_some() {
        env.extend([("TESTBED_TPU_KIND", kind), ("TESTBED_TPU_DEVICES", &devices)]);
    }
    let standard = env.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
    standard.chain(image.env.clone()).chain(host.env.clone()).collect()
}
