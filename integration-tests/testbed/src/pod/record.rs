//! What a pod has done so far, for a test to look at.

use std::{fmt, path::PathBuf, sync::Arc, time::Instant};

use serde_json::Value;

use super::{Pod, Query};
use crate::text;

/// What a pod has done so far. Its `Debug` form holds the end of each log.
#[derive(Debug, Clone)]
pub struct PodRecord {
    /// The pod's name.
    pub name: String,
    /// Its node.
    pub node: String,
    /// `Pending`, `Running`, `Succeeded` or `Failed`.
    pub phase: &'static str,
    /// When it reached its node.
    pub arrived: Instant,
    /// When it gave its chips back.
    pub ended: Option<Instant>,
    /// Its containers, init containers first.
    pub containers: Vec<ContainerRecord>,
}

/// What a container has done so far.
#[derive(Clone)]
pub struct ContainerRecord {
    /// The container's name.
    pub name: String,
    /// Its exit code, once it has one.
    pub exit_code: Option<i32>,
    pod: Arc<Pod>,
}

impl PodRecord {
    pub(crate) fn of(pod: &Arc<Pod>) -> Self {
        let status = pod.status.borrow();
        let containers = status.containers.iter().map(|container| ContainerRecord {
            name: container.name.clone(),
            exit_code: container.exit.as_ref().map(|(exit, _)| exit.code),
            pod: pod.clone(),
        });
        Self {
            name: pod.name().to_owned(),
            node: text(&pod.object["spec"]["nodeName"]).to_owned(),
            phase: status.phase(),
            arrived: status.arrived,
            ended: status.ended,
            containers: containers.collect(),
        }
    }

    /// The Pod as it reached its node.
    pub fn object(&self) -> &Value {
        &self.containers[0].pod.object
    }

    /// The container of this name.
    #[track_caller]
    pub fn container(&self, name: &str) -> &ContainerRecord {
        self.containers.iter().find(|container| container.name == name).expect("a container of that name")
    }

    /// The first container that holds chips, or else the first that is no init container.
    pub fn trainer(&self) -> &ContainerRecord {
        self.container(self.containers[0].pod.trainers()[0])
    }
}

impl ContainerRecord {
    /// Its standard output and error, interleaved.
    pub fn log(&self) -> String {
        self.pod.log(&self.name).read(Query::default())
    }

    /// Where on this machine to find an absolute path of a container that really ran, such as a file that it wrote.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.pod.folder().locate(&self.pod.object, &self.name, inside)
    }
}

impl fmt::Debug for ContainerRecord {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tail = Query { tail_lines: Some(60), limit_bytes: Some(20_000), ..Query::default() };
        write!(out, "{} (exit {:?}):\n{}", self.name, self.exit_code, self.pod.log(&self.name).read(tail))
    }
}
