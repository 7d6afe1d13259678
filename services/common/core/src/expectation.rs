//! What a run must show in order to pass. All of it follows from the source, and none from the candidate.

use serde::{Deserialize, Serialize};

use crate::shape::Platform;

/// What a run must show in order to pass.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    /// The platform that every evidence line must name.
    pub platform: Platform,
    /// Accepted spellings of the device kind, compared whole. Empty where the source does not say: any one kind will do.
    pub device_kinds: Vec<String>,
    /// Evidence lines in all, one for each process index.
    pub processes: u32,
    /// Devices that each process drives.
    pub local_devices: u32,
    /// Devices in the slice.
    pub global_devices: u32,
    /// The pods of the run.
    pub roles: Vec<Role>,
    /// The recipe's proof of a finished step, where it has one.
    pub step: Option<StepProof>,
    /// What shrinking took away, and so may be blamed for.
    pub removals: Vec<Removal>,
    /// What a hardware pass does not show.
    pub not_covered: Vec<String>,
}

impl Expectation {
    /// The pods that hold chips.
    pub fn hosts(&self) -> u32 {
        self.roles.iter().filter(|role| role.chips > 0).map(|role| role.pods).sum()
    }

    /// The chips that they hold in all.
    pub fn chips(&self) -> u32 {
        self.roles.iter().fold(0, |chips, role| role.pods.saturating_mul(role.chips).saturating_add(chips))
    }

    /// Whether the pods of a role hold any.
    pub fn has_chips(&self, role: &str) -> bool {
        self.roles.iter().any(|it| it.name == role && it.chips > 0)
    }
}

/// Pods that are alike. They carry the role's name in the label [`ROLE`](crate::labels::ROLE).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Role {
    /// The label's value.
    pub name: String,
    /// How many pods there are.
    pub pods: u32,
    /// Chips that each holds. Zero for a head, launcher or submitter.
    pub chips: u32,
    /// Its pods appear only once those of the other roles are up, as a Ray submitter's do.
    pub starts_late: bool,
    /// Its containers, init containers included.
    pub containers: Vec<Container>,
}

/// One container of a role.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    /// The container's name.
    pub name: String,
    /// What it must do.
    pub duty: Duty,
}

/// What a container must do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Duty {
    /// Exit 0, having logged this many evidence lines. `mpirun` and Ray relay those of other pods, perhaps behind a prefix.
    Train {
        /// The number of evidence lines.
        processes: u32,
    },
    /// An init container: exit 0 before the others start.
    Prepare,
    /// A server or sidecar: not crash while the trainers run. It need never end.
    Serve,
}

/// How a trainer's log shows a finished step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepProof {
    /// A regular expression for one line, with colour codes removed. The group `loss`, which must be finite, and the
    /// groups `step` and `seconds` are optional.
    pub pattern: String,
    /// Every trainer container logs the line. Otherwise one is enough, as where only rank 0 logs.
    pub every_host: bool,
    /// How many steps must finish.
    pub steps: u32,
}

/// Something that the source had and the preflight lacks.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Removal {
    /// A directory that is empty in the preflight: a replaced volume's mount, or the stand-in for a bucket.
    Directory(String),
    /// A Secret or credential, by the name of its variable or argument.
    Credential(String),
    /// The production service account, and so the job's cloud identity.
    Identity,
    /// The job fetches from the network as it starts, which the test namespace may not allow.
    Egress,
    /// The job ran on this many slices.
    Slices(u32),
    /// State was sharded over slices, so that each chip now holds up to this many times as much.
    MemoryShare(u32),
}
