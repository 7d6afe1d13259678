//! What was seen of one run. Times are the observer's, so that no node's clock sets a deadline.

use std::collections::BTreeMap;

use preflight_core::mask::mask;
use serde::{Deserialize, Serialize};

use crate::log::Log;

/// Milliseconds: a length of time, or a moment since the Unix epoch.
pub type Millis = u64;

/// What was seen of one run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Observations {
    /// The run's `PREFLIGHT_NONCE`.
    pub nonce: String,
    /// The run's `PREFLIGHT_SALT`.
    pub salt: u32,
    /// How long each phase may take.
    pub limits: Limits,
    /// The pods with chips must share one node pool, as those of most TPU slices do.
    pub one_pool: bool,
    /// When the run began to wait for capacity.
    pub queued_at: Millis,
    /// The time of these observations.
    pub now: Millis,
    /// By name. A pod that has gone stays here.
    pub pods: BTreeMap<String, Pod>,
    /// Events and conditions, by the name of their object and then by reason.
    pub notices: BTreeMap<String, BTreeMap<String, Notice>>,
    /// The nodes for each role that has a pod unbound. Empty where nodes cannot be read.
    pub supply: BTreeMap<String, Supply>,
    /// The workload's controller has marked it failed.
    pub failed: Option<Remark>,
    /// When the workload was seen to be deleted.
    pub deleted_at: Option<Millis>,
    /// The step times of this preflight's earlier passes.
    pub earlier_step_seconds: Vec<f64>,
}

/// How long each phase may take.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Until a pod with chips is bound.
    pub queue: Millis,
    /// From then until all have started.
    pub start: Millis,
    /// From then until the end.
    pub run: Millis,
    /// With too few matching nodes, and no word from an autoscaler.
    pub no_node: Millis,
}

/// Something that Kubernetes said.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark {
    /// Its `reason`.
    pub reason: String,
    /// Its `message`.
    pub message: String,
    /// When it was first seen.
    pub at: Millis,
}

impl Remark {
    /// As signatures match it.
    pub(crate) fn text(&self) -> String {
        if self.message.is_empty() { self.reason.clone() } else { format!("{}: {}", self.reason, self.message) }
    }
}

/// The events of one object and reason.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// The latest messages that differ, newest last.
    pub messages: Vec<String>,
    /// When the first was seen.
    pub first_at: Millis,
    /// When the latest was seen.
    pub last_at: Millis,
}

/// The nodes that a role's pods could use, busy or not.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Supply {
    /// Nodes that the pods' selectors pick.
    pub matching: u32,
    /// How many of the pods those could hold if empty: in the best pool, for a gang that needs a single one.
    pub room: u32,
    /// Nodes that would do but for chips that they have lost.
    pub short_of_chips: Vec<String>,
    /// Since when this has been so.
    pub since: Millis,
}

/// One pod of the run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Pod {
    /// Its role's name.
    pub role: String,
    /// Empty until it is bound.
    pub node: String,
    /// The node's pool, if known.
    pub pool: String,
    /// The node's kubelet version, if known.
    pub node_version: String,
    /// When it got a node.
    pub bound_at: Option<Millis>,
    /// When it stopped holding that node's resources.
    pub released_at: Option<Millis>,
    /// When it was seen to be deleted.
    pub deleted_at: Option<Millis>,
    /// Why the scheduler has not bound it.
    pub unschedulable: Option<String>,
    /// Its phase is `Failed`.
    pub failed: Option<Remark>,
    /// A true `DisruptionTarget` condition, or the loss of its node.
    pub disrupted: Option<Remark>,
    /// How it differs from its verified template.
    pub altered: Option<String>,
    /// By name, init containers included.
    pub containers: BTreeMap<String, Container>,
}

/// One container of a pod.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Container {
    /// Why it has not started.
    pub waiting: Option<Remark>,
    /// When it was first seen to have started.
    pub started_at: Option<Millis>,
    /// Its first end. A restart does not undo it.
    pub exit: Option<Exit>,
    /// What its log showed.
    pub log: Log,
}

/// How a container ended.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// Its exit code.
    pub code: i32,
    /// The kubelet's reason and termination message.
    pub remark: Remark,
    /// By the node's clock, in whole seconds. It orders ends that were seen together.
    pub finished_at: Option<Millis>,
}

impl Observations {
    /// Records an event or condition.
    pub fn notice(&mut self, object: &str, reason: &str, message: &str) {
        // The kubelet gives a failed pull's cause and then its back-off under one reason, so one message is too few.
        const KEPT: usize = 4;
        let fresh = || Notice { first_at: self.now, ..Notice::default() };
        let notice = self.notices.entry(object.to_owned()).or_default().entry(reason.to_owned()).or_insert_with(fresh);
        let message = crate::excerpt::head(message, 2000);
        notice.messages.retain(|old| old != message);
        notice.messages.push(message.to_owned());
        notice.messages.drain(..notice.messages.len().saturating_sub(KEPT));
        notice.last_at = self.now;
    }

    /// Hides every credential, so that the observations may be stored.
    pub fn mask(&mut self) {
        let hide = |text: &mut String| *text = mask(text).into_owned();
        self.notices.values_mut().flat_map(BTreeMap::values_mut).flat_map(|notice| &mut notice.messages).for_each(hide);
        self.failed.iter_mut().for_each(|remark| hide(&mut remark.message));
        for pod in self.pods.values_mut() {
            pod.failed.iter_mut().chain(&mut pod.disrupted).for_each(|remark| hide(&mut remark.message));
            for container in pod.containers.values_mut() {
                let exit = container.exit.iter_mut().map(|exit| &mut exit.remark);
                container.waiting.iter_mut().chain(exit).for_each(|remark| hide(&mut remark.message));
                container.log.mask();
            }
        }
    }
}
