# What the reason and message of a failed pod, a DisruptionTarget condition or an ended container mean.
# The text matched is "REASON: MESSAGE". The first entry that matches wins.

# The kubelet's eviction manager, for a limit of the pod's own.
- means: STORAGE_FULL
  matches:
    - '^Evicted: .*(ephemeral local storage usage exceeds|exceeded its local ephemeral storage limit|Usage of EmptyDir volume)'
- means: NODE_PRESSURE
  matches:
    - '^(Evicted|TerminationByKubelet): .*(node was low on resource|node had condition)'
- means: NODE_LOST
  matches:
    - '^(NodeLost|NodeShutdown|Shutdown|DeletionByPodGC|DeletionByTaintManager|ContainerStatusUnknown)\b'
    - '^(Terminated|TerminationByKubelet)\b.*(?i:node (is )?shut)'
- means: PREEMPTED
  matches:
    - '^(Preempting|Preempted|PreemptionBy\w+|EvictionByEvictionAPI|DeletionByDeviceTaintManager|Evicted|Terminated)\b'
- means: RUN_TIMEOUT
  matches:
    - '^DeadlineExceeded\b'
- means: HOST_OUT_OF_MEMORY
  matches:
    - '^OOMKilled\b'

# The kubelet's admission.
- means: NODE_FULL
  matches:
    - '^(OutOf[\w./-]+|NodeAffinity|NodePorts)(:|$)'
- means: NODE_REFUSED_POD
  matches:
    - '^(UnexpectedAdmissionError|TopologyAffinityError|SMTAlignmentError|SysctlForbidden|AppArmor)\b'

# The container runtime.
- means: DRIVER_FAULT
  matches:
    - '^(StartError|ContainerCannotRun): .*(nvidia-container|(?i:nvml)|CDI device)'
- means: COMMAND_FAILED
  matches:
    - '^(StartError|ContainerCannotRun): .*(exec: |exec format error|chdir to cwd)'
- means: NODE_REFUSED_POD
  matches:
    - '^(StartError|ContainerCannotRun)\b'
