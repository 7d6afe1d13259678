//! The settings of one real node. Several share a machine, so each has its own folder, ports, cgroup and pod addresses.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{ADDRESS, PAUSE_IMAGE};
use crate::{text, tools};

pub(super) struct Node {
    pub pool: String,
    /// What a simulated node of the same pool would look like.
    pub model: Value,
    pub folder: PathBuf,
    number: usize,
}

impl Node {
    pub fn new(pool: &str, model: Value, number: usize, parent: &Path) -> Self {
        let folder = parent.join(text(&model["metadata"]["name"]));
        let node = Self { pool: pool.to_owned(), model, folder, number };
        fs::create_dir_all(node.folder.join("cni")).unwrap();
        fs::write(node.folder.join("cni/pods.conflist"), node.network().to_string()).unwrap();
        fs::write(node.folder.join("containerd.toml"), node.containerd()).unwrap();
        fs::write(node.folder.join("kubelet.json"), node.kubelet().to_string()).unwrap();
        node
    }

    pub fn name(&self) -> &str {
        text(&self.model["metadata"]["name"])
    }

    pub fn socket(&self) -> String {
        format!("/run/{}/containerd.sock", self.name())
    }

    pub fn kubelet_flags(&self) -> String {
        let labels = self.model["metadata"]["labels"].as_object().unwrap();
        let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={}", text(value))).collect();
        let (name, folder, labels) = (self.name(), self.folder.display(), labels.join(","));
        format!(
            "--config={name}/kubelet.json --root-dir={folder}/kubelet --cert-dir={folder}/pki --kubeconfig=kubeconfig
             --hostname-override={name} --node-ip={ADDRESS} --node-labels={labels}"
        )
    }

    fn network(&self) -> Value {
        let subnet = format!("10.244.{}.0/24", self.number);
        let addresses = json!({"type": "host-local", "subnet": subnet, "routes": [{"dst": "0.0.0.0/0"}]});
        json!({"cniVersion": "1.0.0", "name": self.name(), "plugins": [{"type": "ptp", "ipam": addresses}]})
    }

    fn containerd(&self) -> String {
        let (name, socket, folder) = (self.name(), self.socket(), self.folder.display());
        let plugins = tools::environment("node").join("lib/cni");
        format!(
            r#"
            version = 2
            root = "{folder}/containerd"
            state = "/run/{name}"
            grpc.address = "{socket}"
            plugins."io.containerd.internal.v1.opt".path = "{folder}/opt"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE_IMAGE}"
            # Root in a container may lack CAP_SYS_RESOURCE, without which no score can be lowered.
            restrict_oom_score_adj = true
            cni.bin_dir = {plugins:?}
            cni.conf_dir = "{folder}/cni"
            "#
        )
    }

    fn kubelet(&self) -> Value {
        json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": format!("unix://{}", self.socket()),
            "registerWithTaints": self.model["spec"]["taints"],
            "port": 10300 + self.number,
            "healthzPort": 0,
            // Nothing outside the machine can reach it.
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "cgroupRoot": format!("/{}", self.name()),
            "podLogsDir": self.folder.join("logs"),
            "volumePluginDir": self.folder.join("volume-plugins"),
            // It changes nothing of the real machine's, and takes that machine as it finds it.
            "protectKernelDefaults": true,
            "makeIPTablesUtilChains": false,
            "oomScoreAdj": 0,
            "failSwapOn": false,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"},
        })
    }
}
