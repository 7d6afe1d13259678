//! Every kind of cause: its code, what it makes of a run, and what to do about it.

use preflight_core::verdict::{
    Blame::{Capacity, Cluster, Derivation, Workload},
    Finding, Level,
    Outcome::{self, Fail, Inconclusive, Pass},
    Verdict,
};
use serde::{Deserialize, Serialize};

use self::Standing::{Altered, Disruption, Echo, Hardware, Own, Symptom};
use crate::excerpt;

/// How well a cause explains the others of a run. The best comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    /// What ran is not what was verified, so nothing else that it showed counts.
    Altered,
    /// A lost node explains any crash that follows.
    Disruption,
    /// One bad host breaks its healthy peers in many ways.
    Hardware,
    /// The pod's own doing. Among these the earliest is the cause.
    Own,
    /// A failure in itself, but also what another pod's trouble looks like from here.
    Symptom,
    /// Says only that something went wrong elsewhere.
    Echo,
}

macro_rules! causes {
    ($($name:ident $code:literal $outcome:expr, $standing:ident, $what:literal, $remedy:literal;)*) => {
        /// A kind of cause. Where one crash matches several, the one listed first is taken.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Cause {
            $(#[doc = $what] #[serde(rename = $code)] $name,)*
        }

        impl Cause {
            /// Every cause.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            fn row(self) -> (&'static str, Outcome, Standing, &'static str, &'static str) {
                match self {
                    $(Self::$name => ($code, $outcome, $standing, $what, $remedy),)*
                }
            }
        }
    };
}

causes! {
    // Admission and the queue.
    ClusterUnreachable "CLUSTER_UNREACHABLE" Inconclusive(Some(Cluster)), Own,
        "The API server did not answer", "Check the connection and the credentials, then run again.";
    NotPermitted "NOT_PERMITTED" Inconclusive(Some(Cluster)), Own,
        "Preflight lacks a right that it needs", "Grant the right that is named, in the test namespace.";
    NamespaceNotReady "NAMESPACE_NOT_READY" Inconclusive(Some(Cluster)), Own,
        "The test namespace or its service account is missing",
        "Create it, or name another with --namespace or --service-account.";
    KindNotInstalled "KIND_NOT_INSTALLED" Inconclusive(Some(Cluster)), Own,
        "The cluster does not serve this kind of workload", "Install the kind's controller and its CRD.";
    WebhookUnavailable "WEBHOOK_UNAVAILABLE" Inconclusive(Some(Cluster)), Own,
        "An admission webhook could not be called", "Repair the webhook that is named, then run again.";
    PodRefused "POD_REFUSED" Fail(Cluster), Own,
        "The test namespace refuses the job's pods", "Give the test namespace the rules that production has.";
    AdmissionDenied "ADMISSION_DENIED" Fail(Workload), Own,
        "The cluster refuses the manifest", "Correct the field that is named.";
    NameTaken "NAME_TAKEN" Inconclusive(Some(Cluster)), Own,
        "An object with this run's name is not the one that was verified",
        "Find out who made or changed it. It was left alone.";
    PodAltered "POD_ALTERED" Inconclusive(Some(Cluster)), Altered,
        "A pod differs from the verified preflight", "Exempt the test namespace from the webhook that changes pods.";
    UnexpectedPod "UNEXPECTED_POD" Inconclusive(Some(Cluster)), Echo,
        "The run has a pod that the preflight does not call for", "Find out what made or replaced it, then run again.";
    QueueMisconfigured "QUEUE_MISCONFIGURED" Fail(Cluster), Own,
        "The queue can never admit the job as it is set up", "Correct the LocalQueue, the ClusterQueue or its flavors.";
    QueueTooSmall "QUEUE_TOO_SMALL" Fail(Workload), Own,
        "One slice is more than its queue can ever give", "Ask for a smaller slice, or raise the queue's quota.";
    QuotaTooSmall "QUOTA_TOO_SMALL" Fail(Cluster), Own,
        "One slice is more than the test namespace's quota", "Raise the ResourceQuota to at least one slice.";
    QuotaInUse "QUOTA_IN_USE" Inconclusive(Some(Capacity)), Own,
        "The quota is in use", "Run again later, or raise --queue-timeout.";

    // Scheduling.
    CloudQuota "CLOUD_QUOTA" Inconclusive(Some(Capacity)), Own,
        "The cloud project's quota allows no more nodes", "Raise the quota, or free some of it.";
    ScaleUpBroken "SCALE_UP_BROKEN" Inconclusive(Some(Cluster)), Own,
        "The autoscaler cannot make nodes as the cluster is set up", "Repair what is named, then run again.";
    StockOut "STOCK_OUT" Inconclusive(Some(Capacity)), Own,
        "The autoscaler could not get nodes", "Run again later, or use a reservation or another zone.";
    ScalingUp "SCALING_UP" Inconclusive(Some(Capacity)), Own,
        "Nodes were asked for and have not come", "Run again later, or raise --queue-timeout.";
    NeverSchedules "NEVER_SCHEDULES" Fail(Workload), Own,
        "No node can ever take the pods", "Correct the job's requests, selectors or tolerations.";
    NoMatchingNode "NO_MATCHING_NODE" Inconclusive(Some(Capacity)), Own,
        "Too few nodes match, and no autoscaler offers more",
        "Check the accelerator and topology. For pools that appear slowly, raise --no-node-timeout.";
    NoFreshPass "NO_FRESH_PASS" Inconclusive(None), Own,
        "No pass can be reused, and no run was asked for", "Derive without `reuse_only` to run a slice.";
    PoolInUse "POOL_IN_USE" Inconclusive(Some(Capacity)), Own,
        "No matching node pool is wholly free", "Free a pool, run again later, or raise --queue-timeout.";
    NoIdleSlice "NO_IDLE_SLICE" Inconclusive(Some(Capacity)), Own,
        "The run may take only an idle slice, and there is none", "Run again later.";
    GaveWay "GAVE_WAY" Inconclusive(Some(Capacity)), Own,
        "The run gave its slice up to other work", "Run again later.";
    ChipCap "CHIP_CAP" Inconclusive(Some(Capacity)), Own,
        "Preflight's cap on chips in flight left no room", "Run again later, or raise --max-chips or --queue-timeout.";
    QueueTimeout "QUEUE_TIMEOUT" Inconclusive(Some(Capacity)), Own,
        "No chips came free in time", "Run again later, or raise --queue-timeout.";
    PartialGang "PARTIAL_GANG" Inconclusive(Some(Capacity)), Own,
        "Only part of the gang got nodes", "Check that a whole slice is free and healthy, then run again.";
    SplitPools "SPLIT_POOLS" Inconclusive(Some(Cluster)), Altered,
        "The gang was placed on more than one node pool", "Check that the scheduler honours pod affinity.";

    // Starting.
    PullSecretMissing "PULL_SECRET_MISSING" Fail(Derivation), Own,
        "The image's pull secret is not in the test namespace", "Copy the pull secret into the test namespace.";
    ImagePullDenied "IMAGE_PULL_DENIED" Fail(Cluster), Own,
        "The node may not pull the image", "Check the image's name, and the node's right to read the registry.";
    ImageNotFound "IMAGE_NOT_FOUND" Fail(Workload), Own,
        "The image does not exist for this node", "Correct the image's name or tag, or push it.";
    RegistryUnavailable "REGISTRY_UNAVAILABLE" Inconclusive(Some(Cluster)), Own,
        "The registry could not be reached", "Check the node's route to the registry, then run again.";
    ImagePullFailed "IMAGE_PULL_FAILED" Fail(Cluster), Own,
        "The image could not be pulled", "Check the image's name, and the node's disk and access to the registry.";
    ReferenceMissing "REFERENCE_MISSING" Fail(Derivation), Own,
        "The pod needs an object that the test namespace lacks",
        "Give a ConfigMap along with the source, or create the object in the test namespace.";
    MountFailed "MOUNT_FAILED" Fail(Cluster), Own,
        "A volume could not be mounted", "Check the volume's driver, or its path, on the node.";
    NodeRefusedPod "NODE_REFUSED_POD" Fail(Cluster), Hardware,
        "The node could not set the pod up", "Check the node's device plugin, container runtime and network.";
    NodeFull "NODE_FULL" Inconclusive(Some(Capacity)), Disruption,
        "The node had no room left for the pod", "Run again.";
    StartTimeout "START_TIMEOUT" Inconclusive(Some(Cluster)), Own,
        "The pods did not all start in time", "Look at the pod's events. For a large image, raise --start-timeout.";

    // Disruption.
    NodePressure "NODE_PRESSURE" Inconclusive(Some(Cluster)), Disruption,
        "The node ran short of a resource and evicted the pod", "Check what else runs on the node, then run again.";
    Preempted "PREEMPTED" Inconclusive(Some(Capacity)), Disruption,
        "The pod was preempted or evicted", "Run again.";
    NodeLost "NODE_LOST" Inconclusive(Some(Capacity)), Disruption,
        "The node was lost", "Run again once the pool is whole.";
    RunDeleted "RUN_DELETED" Inconclusive(Some(Capacity)), Own,
        "Something else deleted the run's pods", "Find out what deleted them, then run again.";
    RunLost "RUN_LOST" Inconclusive(None), Own,
        "The run's checker went away, and its objects were gone when another came", "Run again.";

    // Hardware.
    HardwareFault "HARDWARE_FAULT" Fail(Cluster), Hardware,
        "A chip or its links reported a fault", "Cordon the node and have it repaired, then run again.";
    MissingChip "MISSING_CHIP" Fail(Cluster), Hardware,
        "A host does not have the chips that it should", "Cordon the node and have it repaired, then run again.";
    BadChip "BAD_CHIP" Fail(Cluster), Hardware,
        "A chip failed the matrix check", "Cordon the node and have it repaired, then run again.";
    WrongChecksum "WRONG_CHECKSUM" Fail(Cluster), Hardware,
        "The all-reduce gave a wrong sum", "Cordon the node and have its chips and links checked.";
    WrongDeviceKind "WRONG_DEVICE_KIND" Fail(Cluster), Hardware,
        "A host's chips are not of the kind asked for", "Correct the node's accelerator label.";
    DeviceOpenedTwice "DEVICE_OPENED_TWICE" Fail(Workload), Own,
        "Two processes of the job opened the same chips", "Let one process at a time use each chip.";
    DeviceBusy "DEVICE_BUSY" Fail(Cluster), Hardware,
        "Something outside the job holds the chips", "End the process that holds them on the node, or recreate it.";
    DriverFault "DRIVER_FAULT" Fail(Cluster), Hardware,
        "The node's driver is missing, broken or too old", "Repair or upgrade the node's driver.";

    // The program.
    NonFiniteLoss "NON_FINITE_LOSS" Fail(Workload), Own,
        "The loss is not finite", "Check the learning rate, the precision and the initialisation.";
    DeviceOutOfMemory "DEVICE_OUT_OF_MEMORY" Fail(Workload), Own,
        "The job does not fit the chips' memory", "Lower the batch, shard further, or rematerialise more.";
    SharedMemoryFull "SHARED_MEMORY_FULL" Fail(Workload), Own,
        "The pod's shared memory is too small", "Mount a large enough memory-backed emptyDir at /dev/shm.";
    HostOutOfMemory "HOST_OUT_OF_MEMORY" Fail(Workload), Own,
        "The container ran out of host memory", "Raise its memory limit. A memory-backed emptyDir counts against it.";
    StorageFull "STORAGE_FULL" Fail(Workload), Own,
        "The pod ran out of local storage", "Write less, or raise the limit that is named.";
    VersionMismatch "VERSION_MISMATCH" Fail(Workload), Own,
        "The image's libraries do not fit each other or the chips", "Rebuild the image with matching versions.";
    WrongPlatform "WRONG_PLATFORM" Fail(Workload), Own,
        "The program did not get the accelerator", "Install the accelerator's runtime in the image, and select it.";
    KernelFault "KERNEL_FAULT" Fail(Workload), Own,
        "The program faulted on the chip", "Check custom kernels and indices, and that all hosts run one program.";
    CompileFailed "COMPILE_FAILED" Fail(Workload), Own,
        "The program did not compile for the chips", "Correct the operation or kernel that is named.";
    SliceCountMismatch "SLICE_COUNT_MISMATCH" Fail(Workload), Own,
        "The job's settings expect another number of slices", "Make the DCN sizes agree with the slice count.";
    HostsMismatch "HOSTS_MISMATCH" Fail(Workload), Own,
        "The runtime was told of other hosts than the slice has", "Correct or remove the job's own TPU variables.";
    MeshMismatch "MESH_MISMATCH" Fail(Workload), Own,
        "The mesh or sharding does not fit the devices", "Make the parallelism and the batch agree with the topology.";
    TooFewSteps "TOO_FEW_STEPS" Fail(Derivation), Own,
        "A setting needs more steps than the preflight runs", "Raise --steps, or turn the setting off in a recipe.";
    CloudAccess "CLOUD_ACCESS" Fail(Derivation), Own,
        "The program needs a bucket or cloud identity that a preflight does not have",
        "Replace the path, or turn the feature off, in a recipe.";
    CredentialRefused "CREDENTIAL_REFUSED" Fail(Workload), Own,
        "A service refused the program's credentials", "Give the job a valid credential.";
    NoEgress "NO_EGRESS" Fail(Derivation), Own,
        "The program could not reach a host outside the run",
        "Open that host to the test namespace, or put what is fetched in the image.";
    SetupFailed "SETUP_FAILED" Fail(Workload), Own,
        "An install or a download failed", "Correct the command, or put what it fetches in the image.";
    CommandFailed "COMMAND_FAILED" Fail(Workload), Own,
        "The container's command could not be run", "Correct the command, or put the program in the image.";
    ImportFailed "IMPORT_FAILED" Fail(Workload), Own,
        "A module or library is missing from the image", "Install it in the image.";
    FileMissing "FILE_MISSING" Fail(Workload), Own,
        "The program did not find a file", "Correct the path, or put the file in the image.";
    HarnessFailed "HARNESS_FAILED" Fail(Derivation), Own,
        "The preflight's harness or launcher could not do its part", "Correct the recipe or its harness.";

    // The gang.
    GangNeverFormed "GANG_NEVER_FORMED" Fail(Cluster), Symptom,
        "The hosts could not reach each other", "Check DNS, network policies and firewalls between the pods.";
    CollectiveTimeout "COLLECTIVE_TIMEOUT" Fail(Cluster), Symptom,
        "A collective did not finish", "Check the fabric. A repeat on other nodes points to ranks out of step.";
    FabricError "FABRIC_ERROR" Fail(Cluster), Symptom,
        "The network between the chips failed", "Check the nodes' interconnect, and its plugin.";
    Terminated "TERMINATED" Inconclusive(Some(Capacity)), Echo,
        "The program was told to stop", "Find out who sent the signal, then run again.";
    PeerLost "PEER_LOST" Inconclusive(None), Echo,
        "A host stopped because a peer had gone", "Look at the host that went quiet first, and at its node.";
    CollectiveFailed "COLLECTIVE_FAILED" Fail(Cluster), Symptom,
        "NCCL reported an error", "Run again with NCCL_DEBUG=WARN to see its cause.";
    RuntimeInitFailed "RUNTIME_INIT_FAILED" Fail(Cluster), Symptom,
        "The accelerator's runtime did not start", "Check the node. A repeat on other nodes points to the image.";
    GangSplit "GANG_SPLIT" Fail(Cluster), Symptom,
        "The hosts did not form one slice", "Check that every host is told of all its peers.";
    Hang "HANG" Fail(Workload), Symptom,
        "The program hung", "Check that every host runs the same program, and reaches the same collective.";

    // Crashes that say no more.
    BadConfig "BAD_CONFIG" Fail(Workload), Own,
        "The program refused its settings", "Correct the setting that is named.";
    TrainingStopped "TRAINING_STOPPED" Fail(Workload), Own,
        "The trainer gave up early", "Correct the error that it names.";
    Crash "CRASH" Fail(Workload), Own,
        "The program crashed", "Read the lines shown.";
    NonZeroExit "NON_ZERO_EXIT" Fail(Workload), Own,
        "A container failed", "Read the lines shown. Exit 137 is a kill, often for want of memory on the node.";
    RunTimeout "RUN_TIMEOUT" Inconclusive(None), Echo,
        "The run did not end in time", "If it was still compiling, raise --run-timeout.";
    ControllerGaveUp "CONTROLLER_GAVE_UP" Inconclusive(Some(Cluster)), Echo,
        "The workload's controller failed it, and no pod shows why", "Read the controller's log.";

    // Proof.
    NotEngaged "NOT_ENGAGED" Fail(Workload), Own,
        "The program ended without using the accelerator", "Check that the entry point really trains.";
    NoStep "NO_STEP" Fail(Workload), Symptom,
        "The trainer did not finish its steps", "Read the lines shown for why it stopped.";
    NoEvidence "NO_EVIDENCE" Fail(Workload), Symptom,
        "A container ended without proof that it trained", "Check that the script reaches the trainer, and lets it end.";
    BadEvidence "BAD_EVIDENCE" Fail(Workload), Symptom,
        "The evidence does not account for each process once", "Check that each process runs the trainer once.";
    LogUnreadable "LOG_UNREADABLE" Inconclusive(Some(Cluster)), Echo,
        "A log could not be read to its end", "Check that kubectl logs works on the node, then run again.";
    Cancelled "CANCELLED" Inconclusive(None), Own,
        "The run was cancelled", "Run again for a verdict.";

    // Warnings, which change no outcome.
    Straggler "STRAGGLER" Pass, Echo,
        "A host is much slower than its peers", "If it recurs on this node, have the node checked.";
    StepTimeChanged "STEP_TIME_CHANGED" Pass, Echo,
        "The step time is far from that of earlier runs", "Compare the image and the nodes with those runs'.";
    SlowFabric "SLOW_FABRIC" Pass, Echo,
        "NCCL fell back to plain sockets", "If the job is meant to use a fast fabric, install its NCCL plugin.";
    CaughtException "CAUGHT_EXCEPTION" Pass, Echo,
        "The program logged an exception and went on", "Check that it does not matter in production.";
    ChipsNotReleased "CHIPS_NOT_RELEASED" Pass, Echo,
        "Some pods had not gone when Preflight stopped waiting", "Check their nodes. Their own deadlines still hold.";
    NotSaved "NOT_SAVED" Pass, Echo,
        "The run could not be recorded in the library",
        "Repair the library. It lacks this run, so after a failure derive again with `--no-reuse`.";
}

impl Cause {
    /// The code of its findings.
    pub fn code(self) -> &'static str {
        self.row().0
    }

    /// What it makes of a run, unless shrinking is to blame. A warning leaves a pass.
    pub fn outcome(self) -> Outcome {
        self.row().1
    }

    pub(crate) fn standing(self) -> Standing {
        self.row().2
    }

    /// A finding of this kind. The detail may be empty, and is masked and capped.
    pub fn finding(self, detail: &str) -> Finding {
        let (code, _, _, what, remedy) = self.row();
        let message = match excerpt::sentence(detail) {
            detail if detail.is_empty() => what.to_owned(),
            detail => format!("{what}: {detail}"),
        };
        Finding::new(code, message, remedy)
    }

    /// The verdict that this cause alone decides.
    pub fn verdict(self, level: Level, detail: &str) -> Verdict {
        Verdict::decided_by(self.outcome(), level, vec![self.finding(detail)])
    }
}
