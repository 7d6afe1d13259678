//! A pod's status, as a kubelet would word it.

use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Exit, is_sidecar};
use crate::{items, text};

pub(crate) struct Status {
    pub arrived: Instant,
    pub ended: Option<Instant>,
    pub(super) containers: Vec<Container>,
    pub(super) conditions: Vec<Value>,
    /// The reason and message of a pod that the kubelet itself failed.
    pub(super) failure: Option<(String, String)>,
    pub(super) rejected: bool,
    address: String,
    start_time: String,
}

pub(super) struct Container {
    pub name: String,
    pub waiting: (String, String),
    pub started: Option<String>,
    pub exit: Option<(Exit, String)>,
    id: String,
    image: String,
    image_id: String,
    init: bool,
    sidecar: bool,
}

/// The time, to the second, as Kubernetes keeps it.
pub(super) fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

impl Status {
    pub(super) fn new(pod: &Value, address: &str) -> Self {
        let (init, main) = (items(&pod["spec"]["initContainers"]), items(&pod["spec"]["containers"]));
        let reason = if init.is_empty() { "ContainerCreating" } else { "PodInitializing" };
        let container = |(index, spec): (usize, &Value)| Container {
            name: text(&spec["name"]).to_owned(),
            id: format!("containerd://{}", sha256(&format!("{}{index}", pod["metadata"]["uid"]))),
            image: text(&spec["image"]).to_owned(),
            image_id: image_id(text(&spec["image"])),
            init: index < init.len(),
            sidecar: is_sidecar(spec),
            waiting: (reason.to_owned(), String::new()),
            started: None,
            exit: None,
        };
        Self {
            arrived: Instant::now(),
            ended: None,
            containers: init.iter().chain(main).enumerate().map(container).collect(),
            conditions: Vec::new(),
            failure: None,
            rejected: false,
            address: address.to_owned(),
            start_time: now(),
        }
    }

    pub(super) fn container(&mut self, name: &str) -> &mut Container {
        self.containers.iter_mut().find(|container| container.name == name).unwrap()
    }

    pub fn why_not_started(&self, name: &str) -> Option<&str> {
        let container = self.containers.iter().find(|container| container.name == name)?;
        container.started.is_none().then_some(&container.waiting.0)
    }

    pub fn has_exited(&self, name: &str) -> bool {
        self.containers.iter().any(|container| container.name == name && container.exit.is_some())
    }

    pub(super) fn phase(&self) -> &'static str {
        let succeeded = |container: &Container| container.exit.as_ref().is_some_and(|(exit, _)| exit.code == 0);
        match self.ended {
            Some(_) if self.failure.is_none() && self.containers.iter().all(|c| c.sidecar || succeeded(c)) => {
                "Succeeded"
            }
            Some(_) => "Failed",
            None if self.containers.iter().all(|container| container.started.is_some()) => "Running",
            None => "Pending",
        }
    }

    pub fn to_json(&self) -> Value {
        let mut status = json!({"phase": self.phase(), "startTime": self.start_time});
        if let (Some((reason, message)), Some(_)) = (&self.failure, self.ended) {
            status["reason"] = json!(reason);
            status["message"] = json!(message);
        }
        if self.rejected {
            return status;
        }
        let ready = self.containers.iter().all(|c| c.is_running() || (c.init && !c.sidecar));
        let initialized = self.containers.iter().all(|c| !c.init || c.exit.is_some() || (c.sidecar && c.is_running()));
        let standard = [("Initialized", initialized), ("ContainersReady", ready), ("Ready", ready)]
            .map(|(kind, holds)| json!({"type": kind, "status": if holds { "True" } else { "False" }}));
        status["conditions"] = standard.iter().chain(&self.conditions).cloned().collect();
        status["hostIP"] = json!("127.0.0.1");
        status["podIP"] = json!(self.address);
        for (key, init) in [("initContainerStatuses", true), ("containerStatuses", false)] {
            status[key] = self.containers.iter().filter(|c| c.init == init).map(Container::to_json).collect();
        }
        status
    }
}

impl Container {
    fn is_running(&self) -> bool {
        self.started.is_some() && self.exit.is_none()
    }

    fn to_json(&self) -> Value {
        let state = match (&self.exit, &self.started) {
            (Some((exit, finished)), started) => json!({"terminated": {
                "exitCode": exit.code,
                "reason": exit.reason,
                "message": exit.message,
                "startedAt": started,
                "finishedAt": finished,
            }}),
            (None, Some(started)) => json!({"running": {"startedAt": started}}),
            (None, None) => json!({"waiting": {"reason": self.waiting.0, "message": self.waiting.1}}),
        };
        json!({
            "name": self.name,
            "image": self.image,
            "imageID": self.started.as_ref().map_or("", |_| &self.image_id),
            "containerID": self.started.as_ref().map_or("", |_| &self.id),
            "ready": self.is_running(),
            "started": self.is_running(),
            "restartCount": 0,
            "state": state,
        })
    }
}

fn image_id(image: &str) -> String {
    let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest.to_owned())));
    let repository = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(untagged, _)| untagged);
    format!("{repository}@{}", digest.unwrap_or_else(|| format!("sha256:{}", sha256(image))))
}

fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
