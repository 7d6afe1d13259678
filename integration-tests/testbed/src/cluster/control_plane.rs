//! etcd, the API server, the controller manager and the scheduler, as child processes.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Options, api::Api, audit, certificates};
use crate::{
    kubelet::Kubelet,
    process::{self, Daemon, block_on, eventually},
    tools,
};

/// The API server reads its tokens once, so every tester's is made ahead.
const TESTERS: usize = 2000;
const CONTROLLERS: &str =
    "job,ttl-after-finished,garbagecollector,podgc,namespace,serviceaccount,resourcequota,root-ca-cert-publisher";

pub(crate) const ETCD_FLAGS: &str = "--unsafe-no-fsync --heartbeat-interval=10 --election-timeout=100 --data-dir=etcd";
/// Without TaintNodesByCondition a new node needs no controller to become schedulable. PodNodeSelector keeps each
/// namespace of a shared control plane to its own nodes. A mutating policy stands in for a webhook.
pub(crate) const API_SERVER_FLAGS: &str = "
    --tls-cert-file=server.crt --tls-private-key-file=server.key --allow-privileged=true
    --authorization-mode=RBAC --token-auth-file=tokens.csv
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=server.crt
    --service-account-signing-key-file=server.key --kubelet-preferred-address-types=InternalIP
    --enable-admission-plugins=ExtendedResourceToleration,PodNodeSelector
    --disable-admission-plugins=TaintNodesByCondition
    --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true
    --audit-policy-file=audit.json --audit-log-path=audit.log";

pub(super) struct ControlPlane {
    pub kubelet: Kubelet,
    pub api: Api,
    api_server: Mutex<Option<Daemon>>,
    _others: [Daemon; 3],
    testers: AtomicUsize,
    pub files: Files,
}

/// The folder and the ports, from which every command line follows.
pub(super) struct Files {
    folder: TempDir,
    secret: String,
    etcd_port: u16,
    pub api_port: u16,
}

impl ControlPlane {
    pub fn start(options: &Options) -> Arc<Self> {
        // Fetch first: the ports stay free for only a moment.
        tools::program("etcd");
        let [etcd_port, peer_port, api_port] = process::free_ports();
        let secret = uuid::Uuid::new_v4().simple().to_string();
        let files = Files { folder: process::scratch(), secret, etcd_port, api_port };
        let tls = certificates::write(files.folder.path(), &["127.0.0.1"]);
        let users = (0..TESTERS).map(tester).chain(["rig".to_owned()]);
        let tokens: String =
            users.map(|user| format!("{},{user},{user},system:masters\n", files.token(&user))).collect();
        fs::write(files.path("tokens.csv"), tokens).unwrap();
        fs::write(files.path("audit.json"), audit::policy().to_string()).unwrap();
        let kubeconfig = files.kubeconfig("rig", &files.token("rig"), "default");

        let etcd = files.spawn(
            "etcd",
            &format!(
                "{ETCD_FLAGS}
                 --listen-client-urls=http://127.0.0.1:{etcd_port} --advertise-client-urls=http://127.0.0.1:{etcd_port}
                 --listen-peer-urls=http://127.0.0.1:{peer_port}"
            ),
        );
        let api_server = files.start_api_server();
        let limits = if options.fast { "--kube-api-qps=1000 --kube-api-burst=1000" } else { "" };
        let common = format!("--kubeconfig=rig.kubeconfig --leader-elect=false --secure-port=0 {limits}");
        let manager = files
            .spawn("kube-controller-manager", &format!("{common} --root-ca-file=ca.crt --controllers={CONTROLLERS}"));
        let scheduler = files.spawn("kube-scheduler", &common);

        let api = Api(client(&kubeconfig));
        Arc::new(Self {
            kubelet: Kubelet::start(api.clone(), tls),
            api,
            api_server: Mutex::new(Some(api_server)),
            _others: [scheduler, manager, etcd],
            testers: AtomicUsize::new(0),
            files,
        })
    }

    /// An administrator that no other test of this control plane has.
    pub fn next_tester(&self) -> String {
        tester(self.testers.fetch_add(1, Ordering::Relaxed))
    }

    pub fn stop_api_server(&self) {
        self.api_server.lock().unwrap().take();
    }

    pub fn start_api_server(&self) {
        self.api_server.lock().unwrap().get_or_insert_with(|| self.files.start_api_server());
    }
}

impl Files {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn token(&self, user: &str) -> String {
        format!("{user}-{}", self.secret)
    }

    pub fn kubeconfig(&self, name: &str, token: &str, namespace: &str) -> PathBuf {
        let config = kubeconfig(&format!("127.0.0.1:{}", self.api_port), &self.path("ca.crt"), name, token, namespace);
        let path = self.path(&format!("{name}.kubeconfig"));
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    fn start_api_server(&self) -> Daemon {
        let Self { etcd_port, api_port, .. } = self;
        let flags = format!(
            "{API_SERVER_FLAGS} --etcd-servers=http://127.0.0.1:{etcd_port} --bind-address=127.0.0.1
             --secure-port={api_port} --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
             --service-cluster-ip-range=127.96.0.0/16 --kubelet-certificate-authority=ca.crt"
        );
        let mut server = self.spawn("kube-apiserver", &flags);
        let client = client(&self.path("rig.kubeconfig"));
        eventually("the API server is ready", || {
            if let Some(status) = server.0.try_wait().unwrap() {
                let log = fs::read_to_string(self.path("kube-apiserver.log")).unwrap();
                panic!("kube-apiserver ended with {status}:\n{log}");
            }
            let client = client.clone();
            block_on(async move { client.request_text(http::Request::get("/readyz").body(vec![]).unwrap()).await })
                .is_ok()
        });
        server
    }

    fn spawn(&self, program: &str, flags: &str) -> Daemon {
        let log = File::create(self.path(&format!("{program}.log"))).unwrap();
        let mut command = Command::new(tools::program(program));
        command.env_clear().current_dir(&self.folder).args(flags.split_whitespace());
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        Daemon::spawn(command)
    }
}

pub(crate) fn kubeconfig(address: &str, authority: &Path, user: &str, token: &str, namespace: &str) -> Value {
    let cluster = json!({"server": format!("https://{address}"), "certificate-authority": authority});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "testbed", "cluster": cluster}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": user, "namespace": namespace}}],
        "current-context": "testbed",
    })
}

pub(super) fn client(kubeconfig: &Path) -> kube::Client {
    let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
    block_on(async move {
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        config.proxy_url = None;
        kube::Client::try_from(config).unwrap()
    })
}

fn tester(number: usize) -> String {
    format!("tester-{number}")
}
