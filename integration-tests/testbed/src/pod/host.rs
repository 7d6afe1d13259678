//! What a script's closure knows of a container, and what a healthy one would print.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Script, accelerator_chips, is_sidecar};
use crate::{
    hardware::{self, GPU_ACCELERATOR, TPU_ACCELERATOR, TPU_TOPOLOGY},
    items, text,
};

/// One container of a pod that has reached a node. Alter a clone to get other evidence from it.
#[derive(Debug, Clone)]
pub struct Host {
    /// The whole Pod.
    pub pod: Value,
    /// The container's name.
    pub container: String,
    /// The node's name.
    pub node: String,
    /// The node's labels.
    pub node_labels: Value,
    /// The pod's completion index, or 0.
    pub index: u32,
    /// The parallelism of the pod's Job, or 1.
    pub hosts: u32,
    /// The TPU chips or GPUs that the container holds.
    pub chips: u32,
    /// The container's environment, references resolved.
    pub env: BTreeMap<String, String>,
}

impl Host {
    /// The pod's name.
    pub fn name(&self) -> &str {
        text(&self.pod["metadata"]["name"])
    }

    /// What this container does in a good run. One that holds chips logs a MaxText step and its evidence, and then
    /// ends; an init container just ends; any other serves until it is stopped.
    pub fn healthy(&self) -> Script {
        let mut init = items(&self.pod["spec"]["initContainers"]).iter();
        if self.chips > 0 {
            Script::new().log(Self::step_line(0)).evidence(&self.evidence())
        } else if init.any(|spec| spec["name"] == self.container && !is_sidecar(spec)) {
            Script::new()
        } else {
            Script::new().hang()
        }
    }

    /// MaxText's line for a finished step, counted from 0.
    pub fn step_line(step: u32) -> String {
        format!(
            "completed step: {step}, seconds: 0.412, TFLOP/s/device: 118.204, Tokens/s/device: 4970.874, \
             total_weights: 524288, loss: 10.871"
        )
    }

    /// Right evidence for one process that drives all of the container's chips.
    pub fn evidence(&self) -> Value {
        let trainers: Vec<_> =
            items(&self.pod["spec"]["containers"]).iter().filter(|spec| accelerator_chips(spec) > 0).collect();
        let place = trainers.iter().position(|spec| spec["name"] == self.container).unwrap_or(0) as u32;
        let process = self.index * trainers.len() as u32 + place;

        let topology = self.node_labels[TPU_TOPOLOGY].as_str();
        let (kind, devices_per_chip) = self.device();
        let chips = topology.map_or(self.hosts * trainers.len() as u32 * self.chips, hardware::chips);
        let global = i64::from(chips * devices_per_chip);
        let local = i64::from(self.chips * devices_per_chip).max(1);
        let salt: i64 = self.env.get("PREFLIGHT_SALT").map_or(0, |salt| salt.parse().expect("a numeric salt"));

        json!({
            "v": 1,
            "nonce": self.env.get("PREFLIGHT_NONCE").map_or("", String::as_str),
            "ok": true,
            "engaged": true,
            "stage": "done",
            "platform": if topology.is_some() { "tpu" } else { "gpu" },
            "device_kind": [kind],
            "local_devices": local,
            "global_devices": global,
            "process_index": process,
            "process_count": global / local,
            "sum": [global * (global + 1) / 2 + global * salt],
        })
    }

    pub(crate) fn device(&self) -> (&'static str, u32) {
        let labels = &self.node_labels;
        hardware::device(labels[TPU_ACCELERATOR].as_str().unwrap_or(text(&labels[GPU_ACCELERATOR])))
    }
}
