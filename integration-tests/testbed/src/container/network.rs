//! One loopback-only network for each gang, with `/etc/hosts` in place of DNS.

use std::{
    collections::HashMap,
    fs::{self, File, OpenOptions},
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use crate::{pod::Pod, text, tools};

#[derive(Default)]
pub(crate) struct Networks(Mutex<HashMap<String, Arc<Network>>>);

pub(super) struct Network {
    /// The user namespace, and the network namespace that it owns. Open files keep them alive with no process inside.
    namespaces: [File; 2],
    names: Mutex<Names>,
}

#[derive(Default)]
struct Names {
    published: String,
    hosts_files: Vec<PathBuf>,
}

impl Networks {
    /// A gang is the pods of one preflight, or failing that, of one owner.
    pub(super) fn of(&self, pod: &Pod) -> Arc<Network> {
        let metadata = &pod.object["metadata"];
        let marks =
            [&metadata["labels"]["preflight.internal/run"], &metadata["ownerReferences"][0]["uid"], &metadata["uid"]];
        let gang = format!("{}/{}", pod.namespace(), marks.iter().find_map(|mark| mark.as_str()).unwrap_or_default());
        self.0.lock().unwrap().entry(gang).or_insert_with(|| Arc::new(Network::new())).clone()
    }
}

impl Network {
    fn new() -> Self {
        let mut holder = Command::new(tools::program("bwrap"))
            .args(["--unshare-user", "--uid", "0", "--gid", "0", "--unshare-net", "--dev-bind", "/", "/"])
            .args(["sh", "-c", "echo $$; read -r _"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut pid = String::new();
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut pid).unwrap();
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", pid.trim())).expect("user namespaces");
        let namespaces = ["user", "net"].map(open);
        holder.wait().unwrap();
        Self { namespaces, names: Mutex::default() }
    }

    /// Writes a container's hosts file and keeps it current. Peers learn the pod's name only if it is `published`.
    pub fn join(&self, pod: &Pod, hostname: &str, published: bool, hosts_file: &Path) {
        let mut names = self.names.lock().unwrap();
        let (address, namespace) = (&pod.address, pod.namespace());
        if published {
            let name = format!("{hostname}.{}", text(&pod.object["spec"]["subdomain"]));
            let line = format!(
                "{address} {name}.{namespace}.svc.cluster.local {name}.{namespace}.svc {name}.{namespace} {name}\n"
            );
            // A file that has gone belonged to a pod that has too.
            for mut file in names.hosts_files.iter().flat_map(|path| OpenOptions::new().append(true).open(path)) {
                file.write_all(line.as_bytes()).unwrap();
            }
            names.published.push_str(&line);
        }
        fs::write(hosts_file, format!("127.0.0.1 localhost\n{address} {hostname}\n{}", names.published)).unwrap();
        names.hosts_files.push(hosts_file.to_owned());
    }

    /// Makes the command start inside this network.
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code, reason = "setns is safe between fork and exec")]
    pub fn enter(self: Arc<Self>, command: &mut Command) {
        use std::os::{fd::AsRawFd, unix::process::CommandExt};
        unsafe {
            command.pre_exec(move || {
                let entered = self.namespaces.iter().all(|namespace| libc::setns(namespace.as_raw_fd(), 0) == 0);
                if entered { Ok(()) } else { Err(std::io::Error::last_os_error()) }
            });
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn enter(self: Arc<Self>, _: &mut Command) {
        panic!("really running a pod needs Linux");
    }
}
