# What an event, a queue's condition, a waiting container or a refused request means.
# The text matched is "REASON: MESSAGE"; a refused request has the reason FailedCreate. The first entry that matches wins.
#
#   cause       none if the notice is harmless
#   after       the seconds for which it must hold before it ends the run; without, it only explains a wait
#   cleared_by  the reasons of later events that show it to have passed

- means: {}
  matches:
    # Under JobSet's exclusive placement, until the first pod has a node.
    - 'follower pod node selector|leader pod not yet scheduled|expected 1 leader pod'
    - '^(Pulling|Pulled): '
    - 'failed to sync (configmap|secret) cache'
    - '^FailedCreate: .*(already exists|Operation cannot be fulfilled)'

# Admission.
- means: {cause: WEBHOOK_UNAVAILABLE, after: 30}
  matches: ['failed calling webhook|failed to call webhook|conversion webhook .* failed']
- means: {cause: NAMESPACE_NOT_READY, after: 10}
  matches:
    - '^FailedCreate: .*(namespaces "[^"]*" not found|because it is being terminated|error looking up service account)'
- means: {cause: NOT_PERMITTED, after: 10}
  matches: ['^FailedCreate: .*cannot \w+ resource']
- means: {cause: QUOTA_IN_USE}
  matches: ['^FailedCreate: .*(exceeded quota|status unknown for quota)']
- means: {cause: POD_REFUSED, after: 0}
  matches:
    - '^FailedCreate: .*(violates PodSecurity|PodSecurityPolicy|security context constraint|failed quota: |insufficient quota to match)'
    - '^FailedCreate: .*((maximum|minimum) \S+ usage per (Container|Pod)|no PriorityClass with name|RuntimeClass "[^"]*" not found)'
- means: {cause: ADMISSION_DENIED, after: 5}
  matches: ['^FailedCreate: .*(denied the request|denied request| is invalid: )']

# Kueue. One message lists every flavor, so any that merely lacks free quota means "wait".
- means: {cause: QUOTA_IN_USE, cleared_by: [Admitted]}
  matches:
    - 'insufficient unused quota|^WaitingForQuota|Pending the preemption of|doesn.t allow to fit any of|allows to fit only'
- means: {cause: QUEUE_TOO_SMALL, after: 5, cleared_by: [Admitted]}
  matches: ['> maximum capacity|^ExceedsMaxQuota|insufficient quota for \S+ in flavor \S+ in ClusterQueue']
- means: {cause: QUEUE_MISCONFIGURED, after: 5, cleared_by: [Admitted]}
  matches:
    - 'unavailable in ClusterQueue|^(NoMatchingFlavor|Misconfigured)\b'
    - '(Local|Cluster)Queue \S+ (doesn.t exist|is inactive|not found|is stopped)'
    - 'namespace doesn.t match ClusterQueue selector'
    - 'assign flavors .*(untolerated taint|doesn.t match node affinity|flavor \S+ not found|TopologyAwareScheduling)'
- means: {cause: QUOTA_IN_USE, cleared_by: [Admitted]}
  matches: ['couldn.t assign flavors']

# The cluster autoscaler, and Karpenter.
- means: {cause: CLOUD_QUOTA}
  matches:
    - '(?i)scale.?up.*(quota.exceeded|exceeded quota|QUOTA_EXCEEDED|ip.space.exhausted)'
    - '^NotTriggerScaleUp: .*(max cluster .*(limit|size) reached|max total nodes|exceeds cluster node count)'
- means: {cause: NEVER_SCHEDULES}
  matches:
    - '^FailedScaleUp: .*(Invalid (TPU topology|TPU configuration|Reservation)|Unsupported Compact Placement)'
    - '^FailedScaleUp: .*Reservation (not found|incompatible)'
- means: {cause: SCALE_UP_BROKEN}
  matches: ['^FailedScaleUp: .*(Service Account was deleted|already exists)']
- means: {cause: STOCK_OUT}
  matches:
    - '^(FailedScaleUp|ScaleUpFailed|ScaleUpTimedOut)\b'
    - '(?i)in backoff after failed scale-up|scale.?up.*(failed|out.of.resources)'
    - 'RESOURCE_POOL_EXHAUSTED|STOCKOUT|InsufficientInstanceCapacity'
- means: {cause: SCALING_UP}
  matches: ['^(TriggeredScaleUp|Nominated)\b|not ready for scale-up']
# A full pool is reported whether or not it would have fitted, so this is neither "wait" nor "never": the nodes tell.
# A refusal with no reason comes from an autoscaler that has no pool to weigh, and says as little.
- means: {}
  matches: ['^NotTriggerScaleUp: .*(max node group size reached|trigger scale-up:? *$)']
- means: {cause: NEVER_SCHEDULES}
  matches: ['^NotTriggerScaleUp\b']

# Images. A registry's refusal often says "not found" as well.
- means: {cause: PULL_SECRET_MISSING, cleared_by: [Pulled]}
  matches: ['^FailedToRetrieveImagePullSecret\b']
- means: {cause: REGISTRY_UNAVAILABLE, after: 120, cleared_by: [Pulled]}
  matches:
    - '(?i)(pull|ErrImage).*(i/o timeout|handshake timeout|context (deadline|cancel)|connection (reset|refused)|unexpected EOF)'
    - '(?i)(pull|ErrImage).*(too ?many ?requests|QPS exceeded|\b50[0234] [A-Z]|network is unreachable)'
    - '^RegistryUnavailable\b'
- means: {cause: IMAGE_PULL_DENIED, after: 0, cleared_by: [Pulled]}
  matches:
    - '(?i)(pull|ErrImage).*(\b40[13] [A-Z]|forbidden|unauthori[sz]ed|denied|authorization failed|authentication required|no basic auth)'
- means: {cause: IMAGE_NOT_FOUND, after: 0, cleared_by: [Pulled]}
  matches:
    - '(?i)(pull|ErrImage).*(not ?found|manifest unknown|name unknown|does not exist|no match for platform|no matching manifest)'
    - '^(InvalidImageName|ErrImageNeverPull|InspectFailed)\b|invalid reference format'
- means: {cause: IMAGE_PULL_FAILED, after: 30, cleared_by: [Pulled]}
  matches: ['^(ErrImagePull|ImagePullBackOff)\b|Failed to pull image|Back-off pulling image']

# Volumes, the sandbox and containers.
- means: {cause: REFERENCE_MISSING, after: 5, cleared_by: [Pulling]}
  matches:
    - '(?i)^(Failed\w*|CreateContainerConfigError): .*((secret|configmap|persistentvolumeclaim)s? "[^"]*" not found|couldn.t find key|non-existent (config|secret) key)'
- means: {cause: MOUNT_FAILED, after: 10, cleared_by: [Pulling, Pulled]}
  matches: ['^FailedMount: .*(hostPath type check failed|PermissionDenied|Unauthenticated|NotFound|InvalidArgument)']
- means: {cause: MOUNT_FAILED, after: 120, cleared_by: [Pulling, Pulled]}
  matches: ['^(FailedMount|FailedAttachVolume|FailedMapVolume|FailedMountOnFilesystemMismatch|FailedPrepareDynamicResources)\b']
- means: {cause: NODE_REFUSED_POD, after: 120, cleared_by: [Pulling, Pulled]}
  matches: ['^(FailedCreatePodSandBox|FailedCreatePodContainer|FailedPodSandBoxStatus|NetworkNotReady)\b']
- means: {cause: COMMAND_FAILED, after: 0}
  matches:
    - '^(CreateContainer(Config)?Error|RunContainerError|Failed: Error): .*(exec: |no command specified|runAsNonRoot|non-root policy)'
- means: {cause: BAD_CONFIG, after: 10}
  matches: ['^(CreateContainerConfigError|PostStartHookError)\b']
- means: {cause: NODE_REFUSED_POD, after: 30}
  matches: ['^(CreateContainerError|RunContainerError)\b|^Failed: Error: failed to (create|start|generate) container']

# Whatever else keeps a controller from making its pods.
- means: {cause: POD_REFUSED, after: 30}
  matches: ['^FailedCreate: .* is forbidden']
