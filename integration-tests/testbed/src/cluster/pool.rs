//! Node pools, labelled and tainted as GKE's are.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::hardware::{self, GPU, GPU_ACCELERATOR, TPU, TPU_ACCELERATOR, TPU_TOPOLOGY};

/// Nodes that are alike.
#[derive(Debug, Clone)]
pub struct Pool {
    pub(crate) name: String,
    pub(crate) hosts: u32,
    resource: Option<&'static str>,
    chips: u32,
    labels: BTreeMap<String, String>,
}

impl Pool {
    /// One TPU slice of 4-chip hosts, such as `Pool::tpu("a", "tpu-v5-lite-podslice", "16x16")`.
    pub fn tpu(name: &str, accelerator: &str, topology: &str) -> Self {
        let chips = hardware::chips(topology);
        let pool = Self { resource: Some(TPU), chips: chips.min(4), ..Self::cpu(name, chips.div_ceil(4)) };
        pool.label(TPU_ACCELERATOR, accelerator).label(TPU_TOPOLOGY, topology)
    }

    /// GPU hosts, such as `Pool::gpu("a3", "nvidia-h100-80gb", 2, 8)`.
    pub fn gpu(name: &str, accelerator: &str, hosts: u32, gpus_per_host: u32) -> Self {
        Self { resource: Some(GPU), chips: gpus_per_host, ..Self::cpu(name, hosts) }.label(GPU_ACCELERATOR, accelerator)
    }

    /// Hosts with no accelerator, for heads and launchers.
    pub fn cpu(name: &str, hosts: u32) -> Self {
        Self { name: name.to_owned(), hosts, resource: None, chips: 0, labels: BTreeMap::new() }
    }

    /// Overrides the number of nodes, as for a slice with one missing.
    pub fn hosts(self, hosts: u32) -> Self {
        Self { hosts, ..self }
    }

    /// Adds a node label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    pub(crate) fn node(&self, index: u32, kubelet_port: u16) -> Value {
        let name = format!("{}-{index}", self.name);
        let mut labels = json!(self.labels);
        labels["cloud.google.com/gke-nodepool"] = json!(self.name);
        labels["kubernetes.io/hostname"] = json!(name);
        labels["kubernetes.io/os"] = json!("linux");
        let mut capacity = json!({"cpu": "256", "memory": "4Ti", "ephemeral-storage": "16Ti", "pods": "110"});
        let mut taints = Vec::new();
        if let Some(resource) = self.resource {
            capacity[resource] = json!(self.chips.to_string());
            labels["cloud.google.com/gke-accelerator-count"] = json!(self.chips.to_string());
            taints.push(json!({"key": resource, "value": "present", "effect": "NoSchedule"}));
        }
        json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": taints},
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
                "nodeInfo": {"kubeletVersion": "v1.34.3", "operatingSystem": "linux", "architecture": "amd64"},
            },
        })
    }
}
