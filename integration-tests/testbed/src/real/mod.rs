//! A cluster whose nodes are real: kubelets, containerd, runc, kube-proxy and CoreDNS, on a machine with no way out.
//!
//! ```ignore
//! require!(RealNodes, Docker);
//! let images = Images::default();
//! let cluster = RealCluster::start(&[Pool::cpu("system", 1)], &images);
//! cluster.load("system", &images.environment("python"), "registry.example.com/python:3");
//! cluster.shell(folder, "kubectl run hello --image registry.example.com/python:3 -- python3 --version");
//! ```

mod images;
mod machine;
mod node;

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

pub use images::Images;
use machine::Machine;
use node::Node;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    Pool, Request,
    cluster::{audit, certificates, control_plane},
    process::{self, Daemon, PATIENCE, eventually},
    tools,
};

/// Of the API server, DNS and every node. It exists only inside the machine.
const ADDRESS: &str = "10.200.0.1";
const PAUSE_IMAGE: &str = "registry.example.com/pause:1";
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Whether this machine has what [`RealCluster`] and [`Images`] cannot fetch.
pub(crate) fn is_possible() -> bool {
    let has = |program: &&str| SYSTEM_PATH.split(':').any(|folder| Path::new(folder).join(program).exists());
    let programs = ["apt-get", "containerd", "ctr", "ip", "nft", "nsenter", "runc", "unshare"];
    programs.iter().all(has) && Path::new("/sys/fs/cgroup/memory").is_dir()
}

/// Everything of it is gone once it is dropped. If that is by a panic, it first prints what its pods were doing.
pub struct RealCluster {
    // First, since its end is that of the daemons.
    machine: Machine,
    daemons: Vec<Daemon>,
    nodes: Vec<Node>,
    folder: TempDir,
}

impl RealCluster {
    /// Starts a node for each host of the pools. Their chips exist only as a count in each node's status.
    pub fn start(pools: &[Pool], images: &Images) -> Self {
        let folder = process::scratch();
        let models = pools.iter().flat_map(|pool| (0..pool.hosts).map(move |index| (pool, pool.node(index, 0))));
        let nodes = models.zip(0..).map(|((pool, model), number)| Node::new(&pool.name, model, number, folder.path()));
        let mut cluster = Self { nodes: nodes.collect(), machine: Machine::start(), daemons: Vec::new(), folder };
        fs::create_dir(cluster.path("bin")).unwrap();
        cluster.add_program(&tools::program("kubectl"));
        cluster.start_control_plane();

        let pause = images.debian(&[], &[r#"CMD ["/bin/sleep", "infinity"]"#]);
        // One at a time: all kubelets open the same socket for device plugins as they start.
        for number in 0..cluster.nodes.len() {
            let daemons = cluster.start_node(&cluster.nodes[number], &pause);
            cluster.daemons.extend(daemons);
        }
        cluster
    }

    fn start_control_plane(&mut self) {
        self.machine.run(&format!("ip address add {ADDRESS}/32 dev lo"));
        certificates::write(self.folder.path(), &[ADDRESS, "10.96.0.1", "kubernetes.default.svc"]);
        let token = uuid::Uuid::new_v4().simple().to_string();
        let kubeconfig =
            control_plane::kubeconfig(&format!("{ADDRESS}:6443"), &self.path("ca.crt"), "rig", &token, "default");
        let dns =
            format!(".:53 {{\nbind {ADDRESS}\nkubernetes cluster.local {{\nkubeconfig kubeconfig testbed\n}}\n}}\n");
        for (name, text) in [
            ("kubeconfig", kubeconfig.to_string()),
            ("tokens.csv", format!("{token},rig,rig,system:masters\n")),
            ("audit.json", audit::policy().to_string()),
            ("Corefile", dns),
        ] {
            fs::write(self.path(name), text).unwrap();
        }

        let api_server = format!(
            "{} --etcd-servers=http://127.0.0.1:2379 --advertise-address={ADDRESS} --service-cluster-ip-range=10.96.0.0/16",
            control_plane::API_SERVER_FLAGS
        );
        self.start_pinned("etcd", control_plane::ETCD_FLAGS);
        self.start_pinned("kube-apiserver", &api_server);
        eventually("the API server is ready", || self.try_kubectl(&["get", "--raw=/readyz"]).is_ok());

        let client = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0";
        // A node that is slow to report, on a busy machine, must not lose its pods.
        let controllers =
            "--controllers=*,-nodelifecycle --root-ca-file=ca.crt --flex-volume-plugin-dir=volume-plugins";
        self.start_pinned("kube-controller-manager", &format!("{client} {controllers}"));
        self.start_pinned("kube-scheduler", client);
        self.start_pinned("coredns", "-conf Corefile");
        // The nodes share one network, and so one proxy. The zeros keep it from the kernel's connection tracking limits.
        let proxy = format!(
            "--kubeconfig=kubeconfig --hostname-override={} --proxy-mode=nftables --oom-score-adj=0
             --conntrack-max-per-core=0 --conntrack-tcp-timeout-close-wait=0 --conntrack-tcp-timeout-established=0",
            self.nodes[0].name()
        );
        self.start_pinned("kube-proxy", &proxy);
    }

    fn start_node(&self, node: &Node, pause: &str) -> [Daemon; 2] {
        let name = node.name();
        let flags = format!("--config={name}/containerd.toml");
        let containerd = self.spawn(&format!("{name}-containerd"), Path::new("containerd"), &flags);
        eventually("containerd answers", || self.ctr(node).arg("version").output().unwrap().status.success());
        self.load_onto(node, pause, PAUSE_IMAGE);

        self.machine.add_cgroup(name);
        let mut kubelet = self.spawn(&format!("{name}-kubelet"), &tools::program("kubelet"), &node.kubelet_flags());
        let object = format!("node/{name}");
        eventually("the node is ready", || {
            assert_eq!(kubelet.0.try_wait().unwrap(), None, "the kubelet ended");
            self.try_kubectl(&["wait", "--for=condition=Ready", &object]).is_ok()
        });
        let mut chips = node.model["status"]["capacity"].as_object().unwrap().clone();
        chips.retain(|resource, _| resource.contains('/'));
        let patch = json!({"status": {"capacity": chips, "allocatable": chips}}).to_string();
        self.kubectl(&["patch", &object, "--subresource=status", "--patch", &patch]);
        [containerd, kubelet]
    }

    fn start_pinned(&mut self, program: &str, flags: &str) {
        self.daemons.push(self.spawn(program, &tools::program(program), flags));
    }

    fn spawn(&self, name: &str, program: &Path, flags: &str) -> Daemon {
        let log = File::create(self.path(&format!("{name}.log"))).unwrap();
        let mut command = self.machine.command_in(self.folder.path(), program);
        command.args(flags.split_whitespace()).stdout(log.try_clone().unwrap()).stderr(log);
        Daemon::spawn(command)
    }

    /// Gives each node of a pool one of [`Images`], as though it had pulled it by this full name.
    pub fn load(&self, pool: &str, image: &str, name: &str) {
        self.nodes.iter().filter(|node| node.pool == pool).for_each(|node| self.load_onto(node, image, name));
    }

    fn load_onto(&self, node: &Node, image: &str, name: &str) {
        let mut import = self.ctr(node);
        import.args(["images", "import", "--index-name", name, "-"]);
        images::pipe(Command::new("docker").args(["save", image]), &mut import);
    }

    fn ctr(&self, node: &Node) -> Command {
        let mut ctr = self.machine.command("ctr");
        ctr.args(["--namespace=k8s.io", "--address", &node.socket()]);
        ctr
    }

    /// Adds a volume on the first node, for one claim that names no storage class.
    pub fn add_volume(&self, size: &str) {
        let folder = tempfile::tempdir_in(&self.folder).unwrap().keep();
        let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [self.nodes[0].name()]});
        let volume = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"generateName": "local-"},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": size},
                "local": {"path": folder},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            },
        });
        fs::write(self.path("volume.json"), volume.to_string()).unwrap();
        self.kubectl(&["create", "--filename=volume.json"]);
    }

    /// Puts a program of this machine on the `PATH` of [`RealCluster::shell`], where kubectl already is.
    pub fn add_program(&self, program: &Path) {
        symlink(program, self.path("bin").join(program.file_name().unwrap())).unwrap();
    }

    /// Runs a script with bash as the cluster's administrator, stopping at the first failure. Returns its output.
    ///
    /// What it starts in the background runs on, for as long as the cluster does.
    #[track_caller]
    pub fn shell(&self, folder: &Path, script: &str) -> String {
        let streams = process::scratch();
        let mut bash = self.administer(folder, "timeout");
        bash.args(["--foreground", &(2 * PATIENCE).as_secs().to_string(), "bash", "-eo", "pipefail", "-c", script]);
        // Files, since a pipe would stay open until the background jobs end.
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| streams.path().join(name));
        let status =
            bash.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap()).status().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|file| fs::read_to_string(file).unwrap());
        assert!(status.success(), "{status}:\n{script}\n--- stdout\n{stdout}\n--- stderr\n{stderr}");
        stdout
    }

    /// Runs kubectl as the cluster's administrator. Returns its output, or else its complaint.
    pub fn try_kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        process::try_run(self.administer(self.folder.path(), "kubectl").args(arguments))
    }

    /// Runs kubectl, which must succeed, and returns its output.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        process::run(self.administer(self.folder.path(), "kubectl").args(arguments))
    }

    /// The requests that pods have made of the API server.
    pub fn requests(&self) -> Vec<Request> {
        let mut requests = audit::read(&self.path("audit.log"));
        requests.retain(|request| request.user.starts_with("system:serviceaccount:"));
        requests
    }

    fn administer(&self, folder: &Path, program: &str) -> Command {
        let mut command = self.machine.command_in(folder, program);
        command.env("PATH", format!("{}:{SYSTEM_PATH}", self.path("bin").display()));
        command.env("HOME", self.path("home")).env("KUBECONFIG", self.path("kubeconfig"));
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for RealCluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let report = "kubectl get nodes,pods,jobs -A -o wide; kubectl get events -A --field-selector type=Warning; \
                rm audit.log; tail -n 5 *.log; tail -n 30 */logs/*/*/*.log";
            if let Ok(output) = self.administer(self.folder.path(), "bash").args(["-c", report]).output() {
                eprintln!("{}", String::from_utf8_lossy(&output.stdout));
            }
        }
    }
}
