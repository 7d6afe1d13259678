# What a log line means. The first entry that matches a line, and applies to the job's platform, wins.
# Python tracebacks are recognised by the scanner; these name what kind of failure a crash was.
#
#   cause         none if the line is harmless
#   force         fatal: ends the run at once. suspect: bars a pass unless a step follows.
#                 explains: names the cause of a crash close by. hang: counts at the deadline. warns: a warning on a pass
#   any_severity  it counts even in a line that is logged as a warning or as information
#   only          tpu or gpu

# What is never noise, and comes first because the rest of its line may look like some.
- means: {cause: NON_FINITE_LOSS, force: fatal, any_severity: true}
  matches: ['(?i)(^|[,|\d\]{] *)["\x27]?loss["\x27]?\s*[:=]\s*[-+]?(nan|inf)\b']
- means: {cause: CRASH, force: fatal, any_severity: true}
  matches: ['line \d+: +\d+ (Killed|Aborted|Segmentation fault|Bus error|Illegal instruction)\b|Fatal Python error: ']

# An install or a download that gave up: pip, uv, conda, apt, git, curl, wget and gsutil. A script may carry on, and its
# trainer then runs on what the image happens to hold. An upgrade that cannot reach its index only warns, and exits 0.
- means: {cause: NO_EGRESS, force: fatal, any_severity: true}
  matches:
    - '(^|[\s:\]>])WARNING: (Retrying \(Retry\(total=0,.* after connection broken by|.*, retrying 1 last time)'
    - 'Could not fetch URL https?://.*(ssl certificate|connection error|timed out).* - skipping'
    - 'fatal: unable to access .https?://.*(resolve (host|proxy)|onnect|timed out|CONNECT tunnel failed)'
    - 'ssh: connect to host \S+\.(com|org|io|net|co|dev) port|ssh: Could not resolve hostname \S+\.(com|org|io|net|co|dev):'
    - '(curl: \(6\) Could not resolve host:|wget: unable to resolve host address) \S+\.(com|org|io|net|co|dev|ai|sh)\W*$'
    - 'curl: \((7|28)\) Failed to connect to \S+\.(com|org|io|net|co|dev|ai|sh) port'
    - '^E: Failed to fetch .*(resolv|onnect)|CondaHTTPError: HTTP 000|error: Failed to fetch: .https?://'
- means: {cause: CREDENTIAL_REFUSED, force: fatal}
  matches:
    - 'fatal: (could not read (Username|Password) for|Authentication failed for|unable to access .*returned error: 40[13])'
    - 'git@\S+: Permission denied \('
- means: {cause: CLOUD_ACCESS, force: fatal}
  matches: ['^(AccessDenied|BucketNotFound|Service)Exception: 40[134] |^ERROR: \(gcloud\.storage\.(cp|rsync|cat)\)']
- means: {cause: SETUP_FAILED, force: fatal}
  matches:
    - 'ERROR: (No matching distribution found|Could not find a version that satisfies|Cannot install |ResolutionImpossible)'
    - 'ERROR: (Could not (install packages|open requirements file|build wheels)|Failed to build|Invalid requirement|HTTP error \d+ while)'
    - 'ERROR: .*(is not installable|not appear to be a Python project|not a supported wheel|not a valid editable|requires a different Python)'
    - 'PACKAGES DO NOT MATCH THE HASHES|error: (subprocess-exited-with-error|metadata-generation-failed|externally-managed-environment)'
    - 'No solution found when resolving|^\W*(error: )?Failed to (download|build|download and build) `|(PackagesNotFound|CondaHTTP)Error'
    - '^E: (Unable to locate package|Failed to fetch|Unable to fetch some archives|Package \S+ has no installation candidate|Sub-process )'
    - 'fatal: (unable to access .https?://|repository \S+ not found|Remote branch \S+ not found|couldn.t find remote ref|early EOF)'
    - 'fatal: (Could not read from remote repository|reference is not a tree)|error: pathspec \S+ did not match'

# Noise.
- means: {}
  matches:
    - 'Unable to register cu\w+ factory|computation placer already registered|Could not set metric server port'
    - 'Could not find TensorRT|Could not load dynamic library .libnvinfer|Unable to initialize backend .rocm.'
    - '.MessageFactory. object has no attribute .GetPrototype.'
    - 'All attempts to get a Google authentication bearer token failed'
    - 'select_algorithm.*(No valid triton configs|out of resource)'
    - '\bConfig param \w+: '
    - '(?i)\b(best|min|lowest|initial|previous)[ _]\w*[ _]?loss\W{1,4}inf\b'
- means: {only: tpu}
  matches:
    - 'failed call to cuInit|Could not find cuda drivers|Could not load dynamic library .libcu|NVIDIA GPU may be present'
    - 'Unable to initialize backend .(cuda|gpu).|Jax plugin configuration error.*cuda'
- means: {only: gpu}
  matches: ['Unable to initialize backend .tpu(_driver)?.|Failed to open libtpu\.so']
- means: {cause: SLOW_FABRIC, force: warns}
  matches: ['NCCL INFO (Using network Socket|NET/Plugin ?: No plugin found)']

# Hardware: XLA's error E0200, libtpu's slice builder, CUDA's error list and NVIDIA's Xid list.
- means: {cause: HARDWARE_FAULT, force: fatal}
  matches:
    - 'observed errors are: \[[^\]]*(Hardware|Network|Power)'
    - 'SLICE_FAILURE_(CHIP_DRIVER|FLAPPING_TASK)_ERROR|BAD_TPU_CHIP|FAULTY_NETWORK_LINK|DATA_CORRUPTION\b'
    - 'Session master detected TPU session error'
    - '(?i)\bICI\b.{0,40}(link|resiliency).{0,40}\b(down|failed|failure|error|fatal)\b|\bICI (failure|fatal error)'
    - '(?i)uncorrectable (ECC|NVLink|HBM|memory) error|double.bit ECC error|GPU (has )?fallen off the bus|GPU is lost'
    - 'CUDA_ERROR_(ECC_UNCORRECTABLE|NVLINK_UNCORRECTABLE|CONTAINED)|cudaError(ECC|Nvlink)Uncorrectable'
    - 'Invalid access of peer GPU memory over nvlink|Unable to determine the device handle for GPU|GPU requires reset'
    - '\bXid \([^)]*\): (48|6[1-4]|7[49]|9[245]|1[12]9|120|140)\b'
- means: {cause: MISSING_CHIP, force: fatal, only: tpu}
  matches: ['number of devices found in the host does not match the topology']
- means: {cause: DEVICE_OPENED_TWICE, force: fatal}
  matches:
    - 'TPU is already in use by|libtpu\.so (is )?already in use|libtpu multi-process lockfile|Duplicate GPU detected'
- means: {cause: DEVICE_BUSY, force: fatal}
  matches:
    - '/dev/(vfio|accel)\S*.{0,20}(Device or resource busy|Operation not permitted)|Couldn.t open iommu group'
    - 'busy or unavailable|CUDA_ERROR_DEVICE_UNAVAILABLE'
# No more than suspect, since a launcher or a head that has no GPU says the same.
- means: {cause: DRIVER_FAULT, force: suspect, only: gpu, any_severity: true}
  matches:
    - 'driver version is insufficient|NVIDIA driver on your system is too old|Found no NVIDIA driver'
    - 'Driver/library version mismatch|Failed to initialize NVML|NVIDIA-SMI has failed'
    - 'system not yet initialized|unsupported display driver|forward compatibility was attempted'
    - 'CUDA_ERROR_(SYSTEM_NOT_READY|SYSTEM_DRIVER_MISMATCH|COMPAT_NOT_SUPPORTED)|CUDA (unknown error|driver initialization failed)'
    - 'failed call to cuInit|CUDA_ERROR_NO_DEVICE|no CUDA-capable device|No CUDA GPUs are available|No visible GPU devices'
    - 'libcuda\.so\S* cannot open|libnvidia-ml\.so\S* cannot open'

# Numbers.
- means: {cause: NON_FINITE_LOSS, force: fatal, any_severity: true}
  matches:
    - '(?i)(^|[^\w-])(train(ing)?[_/]|lm_|total_|avg_|reduced_train_)?loss["\x27]?\s*[:=]\s*["\x27]?(tensor\(|Array\()?[-+]?(nan|inf|infinity)\b'
    - '(?i)[:,|] (train )?loss (nan|-?inf)(,| \||$)'
    - 'Aborting training due to (NaN|Inf)|found NaN in local (forward loss|grad norm)|Unexpected result (nan|inf)'
    # Megatron, torchtitan and the Transformers recipe's harness. In fp16, a norm that is not finite only skips a step.
    - 'number of nan iterations: +[1-9]|\bstep: +\d+ +loss: +\S+ +grad_norm: +(nan|inf)\b|the norm of the gradient is (nan|inf)\b'
- means: {cause: NON_FINITE_LOSS, force: suspect}
  matches:
    - 'FloatingPointError: |returned nan values|loss scale already at minimum'
    - '(?i)\bloss (is|became|diverged to|was) (nan|inf|not finite|non-finite)\b'

# Memory: XLA's errors E0100, E0101, E1000, E1001 and E3000, and PyTorch's allocator.
- means: {cause: SHARED_MEMORY_FULL, force: fatal}
  matches:
    - 'Error while (creating|attaching to) shared memory segment|posix_fallocate failed|failed to extend /dev/shm'
    - 'insufficient shared memory|out of shared memory|unable to write to file </torch_|unable to allocate shared memory'
- means: {cause: HOST_OUT_OF_MEMORY, force: fatal}
  matches:
    - '(^|[ :])MemoryError(:|$)|_ArrayMemoryError|std::bad_alloc|DefaultCPUAllocator: (can.t allocate|not enough)'
    - 'ray\.exceptions\.OutOfMemoryError|killed due to (the node running low on memory|memory pressure)'
    - 'DataLoader worker .* killed by signal: Killed'
# An allocator that tries again with less.
- means: {cause: DEVICE_OUT_OF_MEMORY, force: explains}
  matches: ['failed to allocate .* from device|ran out of memory trying to allocate']
- means: {cause: DEVICE_OUT_OF_MEMORY, force: fatal}
  matches:
    - 'Ran out of memory in memory space|Exceeded (hbm|vmem|smem) capacity|exceeded scoped vmem limit'
    - '(?i)(RESOURCE_EXHAUSTED|Resource exhausted|ResourceExhaustedError).*(out of memory|\bOOM\b|alloc|reserve|hbm|vmem|memory)'
    - 'Compile(Time)?\w*Oom|Runtime(Buffer|Program)AllocationFailure'
    - 'OutOfMemoryError: |CUDA out of memory|CUDA error: out of memory|Cuda failure \d* ?.out of memory'
- means: {cause: DEVICE_OUT_OF_MEMORY, force: explains}
  matches: ['CUDA_ERROR_OUT_OF_MEMORY|CU(BLAS|DNN)_STATUS_ALLOC_FAILED|Failed to CUDA calloc']
- means: {cause: HOST_OUT_OF_MEMORY, force: explains}
  matches: ['Cannot allocate memory$']
- means: {cause: STORAGE_FULL, force: explains}
  matches: ['No space left on device|Disk quota exceeded']

# The image.
- means: {cause: VERSION_MISMATCH, force: fatal}
  matches:
    - '(?i)requires a (newer )?libtpu|libtpu.{0,40}(too old|incompatible)'
    - 'jaxlib (is )?version .*(requires version|incompatible with)|(Mismatched|Unexpected) PJRT.* (version|size)'
    - 'Failed to deserialize the Mosaic module|no kernel image is available|unsupported toolchain|Unsupported \.version'
- means: {cause: VERSION_MISMATCH, force: explains}
  matches:
    - 'undefined symbol: |GLIBC(XX)?_[\d.]+. not found|numpy\.dtype size changed|compiled using NumPy 1\.x'
    - 'Loaded runtime CuDNN library|cuDNN version incompatib|CUDAMismatchException|detected CUDA version .* mismatches'
    - 'Descriptors can ?not be created directly|incompatible Protobuf|is not compatible with the current PyTorch'
    - 'DNN library initialization failed|named symbol not found|invalid device function|Unknown flags? in (XLA_FLAGS|LIBTPU_INIT_ARGS)'
- means: {cause: WRONG_PLATFORM, force: fatal, any_severity: true}
  matches:
    - '(?i)(TPU|GPU) may be present on this machine.*falling back to cpu|No GPU/TPU found, falling back to CPU'
    - 'Defaulting to PJRT_DEVICE=CPU'
- means: {cause: WRONG_PLATFORM, force: fatal, only: tpu}
  matches:
    - 'Failed to open \S*libtpu\.so|JAX TPU support not installed|Backend .tpu. is not in the list of known backends'
- means: {cause: WRONG_PLATFORM, force: fatal, only: gpu}
  matches: ['Torch not compiled with CUDA|Backend .cuda. is not in the list of known|Unknown backend:? .?(gpu|cuda)']

# On the chip: XLA's errors E0200, E1200, E200x and E3001, and CUDA's error list.
- means: {cause: KERNEL_FAULT, force: fatal}
  matches:
    - 'observed errors are: \[User|halted prematurely|[Cc]ore halted unexpectedly|unexpected (leader|peer) shows up in the launch group'
    - 'Halt is unexpected, all pending programs will fail'
    - 'illegal memory access|unspecified launch failure|device-side assert|an illegal instruction was|misaligned address'
    - 'CUDA_ERROR_(ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|MISALIGNED_ADDRESS|ASSERT)|CUDA error: invalid (device ordinal|configuration)'
    - 'Detected mismatch between collectives|ncclInvalid(Usage|Argument)'
- means: {cause: KERNEL_FAULT, force: explains}
  matches: ['CU(BLAS|DNN)_STATUS_EXECUTION_FAILED|program continuator has halted']
- means: {cause: COMPILE_FAILED, force: fatal}
  matches:
    - 'Mosaic failed to compile|XLA:TPU compile permanent error|MosaicError|LoweringException|CompileTime[A-Z]\w+:'
    - 'BackendCompilerFailed|InductorError|triton\.\S*(CompilationError|OutOfResources)|ptxas exited with non-zero'

# Sizes.
- means: {cause: SLICE_COUNT_MISMATCH, force: fatal}
  matches:
    - 'Number of slices \d+ (does not match|must equal)|product of (the DCN parallelism|dcn_mesh_shape)'
    - 'Unspecified value unable to be determined .*DCN|does not have attribute slice_index'
- means: {cause: HOSTS_MISMATCH, force: fatal, only: tpu}
  matches: ['Expected \d+ worker addresses, got \d+']
- means: {cause: MESH_MISMATCH, force: explains}
  matches:
    - 'product of (the ICI parallelism|mesh_shape)|Unspecified value unable to be determined|Failed to find assignment for logical_axis'
    - '(?i)should (be divisible by|evenly divide)|world.size.* (not|must be) divisible|Invalid parallel dims'
- means: {cause: TOO_FEW_STEPS, force: explains}
  matches: ['profiling step set past training final step|lr_warmup_steps < \S*lr_decay_steps|requires positive decay_steps']

# The outside world.
- means: {cause: CLOUD_ACCESS, force: explains}
  matches:
    - 'does not have (storage|serviceusage)\.\S+ access|Permission .[a-z]+\.\w+\.\w+. denied|Anonymous caller does not have'
    - 'AccessDeniedException|BucketNotFoundException|specified bucket does not exist|NoSuchBucket|NoCredentialsError|\(AccessDenied\)'
    - 'google\.auth\.exceptions\.|DefaultCredentialsError|default credentials were not found|Unable to locate credentials'
    - 'google\.api_core\.exceptions\.(Forbidden|PermissionDenied|NotFound|Unauthenticated|Unauthorized)'
    - '(Error|Exception|PERMISSION_DENIED|NOT_FOUND|UNAUTHENTICATED)\b.*(\b(gs|s3)://|storage\.googleapis\.com)'
- means: {cause: CREDENTIAL_REFUSED, force: explains}
  matches:
    - 'GatedRepoError|gated repo|LocalTokenNotFoundError|Invalid user token|\b40[13] Client Error|HTTP Error 40[13]'
    - '(?i)api.key (is )?not configured|No API key configured|wandb\.errors\.\S*(Authentication|Usage)Error'

# The gang. A peer's death shows in many words, and a timeout in joining comes in the same words as one of those.
- means: {cause: GANG_NEVER_FORMED, force: fatal}
  matches:
    - 'DistStoreError|Timed out (after \d+ seconds )?waiting for clients|Rendezvous(Timeout|Connection)Error'
    - 'client socket has (timed out|failed to connect to any)|Timed out initializing process group|connectFullMesh failed'
    - 'Failed to establish SliceBuilder|Failed to connect to peer TPU|Failed to get global TPU topology|Connect\(\) timed out after'
    - 'ORTE was unable to reliably start|ORTE does not know how to route'
    - 'Mesh build was incomplete|PRE_START_SESSION_BARRIER is not ready|Unable to establish connection to ifrt_proxy'
- means: {cause: GANG_NEVER_FORMED, force: explains}
  matches:
    - 'CoordinationService/RegisterTask|Barrier timed out.*(Wait_for_all_tasks_to_register|PjRT_Client_Connect|Init)|GetKeyValue\(\) timed out'
    - 'ssh: (Could not resolve hostname|connect to host)|socket(Start|Poll)Connect'
- means: {cause: COLLECTIVE_TIMEOUT, force: fatal}
  matches:
    - 'Watchdog caught collective operation timeout|watchdog got stuck|Timed out waiting \d+ms for (send|recv) operation'
    - 'Termination timeout for .* exceeded|MegaScale Debug.*hang'
- means: {cause: COLLECTIVE_TIMEOUT, force: explains}
  matches: ['DEADLINE_EXCEEDED: Barrier timed out|wait timeout after \d+ms, keys|Socket Timeout']
- means: {cause: FABRIC_ERROR, force: fatal}
  matches: ['Got completion .*with (error|status)|Got async (fatal )?event ?:? (port error|local catastrophic)']
- means: {cause: FABRIC_ERROR, force: explains}
  matches: ['NCCL WARN .*(ibv_\w+ failed|[Nn]o socket interface found|Failed to initialize any NET plugin|device is incompatible)']
- means: {cause: TERMINATED, force: fatal, any_severity: true}
  matches:
    - 'Training stopped: .*(SIGTERM|termination signal|[Pp]reempt)|SIGTERM caught at|Received \S+ death signal'
    - 'SignalException: Process \d+ got signal|^KeyboardInterrupt$|\*\*\* SIGTERM received'
- means: {cause: PEER_LOST, force: fatal}
  matches:
    - 'JAX distributed service detected fatal errors|stopped sending heartbeats|Polled an error from coordination service'
    - 'another task died|Shutdown barrier (has )?failed|SLICE_FAILURE_(WORKER_UNAVAILABLE|SW_INJECT_ERROR)'
    - 'coordinator detected missing heartbeats|Coordination (service )?agent is (set to|in) ERROR|heartbeat timeout\. This indicates'
    - 'ncclRemoteError|remote process exited|NCCL communicator was aborted|RendezvousClosedError'
    - '[Gg]loo.*Connection (closed|reset) by peer|dump signal from another rank'
    - 'Session (manager lost connection|master detected error injected) from worker'
- means: {cause: PEER_LOST, force: explains}
  matches:
    - 'Connection (closed|reset) by (remote )?peer|Socket closed|Broken pipe|failed to recv, got 0 bytes|Failed to recv'
    - 'NodeDiedError|node (has died|was terminated)|failed to connect to all addresses|IFRT proxy server was terminated'
- means: {cause: COLLECTIVE_FAILED, force: fatal}
  matches: ['nccl(System|Internal|UnhandledCuda)Error|NCCL (error in|operation .* failed)']
- means: {cause: COLLECTIVE_FAILED, force: explains}
  matches: ['NCCL WARN NET/']
- means: {cause: RUNTIME_INIT_FAILED, force: fatal, only: tpu}
  matches:
    - 'TPU initialization failed|Failed to initialize TPU|Unable to initialize backend .tpu.|SLICE_FAILURE_[A-Z_]+\b'
    - 'No (jellyfish|TPU) devices? found|chips having zero as chip id'
- means: {cause: RUNTIME_INIT_FAILED, force: fatal, only: gpu}
  matches: ['Unable to initialize backend .(cuda|gpu).']
- means: {cause: HANG, force: hang}
  matches:
    - 'backend initialization is taking more than|This thread has been waiting for .* may be stuck'
    - 'Waiting in store based barrier|Still waiting for .* to (join|connect)'
- means: {cause: NO_EGRESS, force: explains}
  matches:
    - 'Temporary failure (in name resolution|resolving)|Could not resolve host|Network is unreachable|NameResolutionError'
    - 'Max retries exceeded with url|Failed to establish a new connection|couldn.t connect to .https?://|urlopen error'
    - 'LocalEntryNotFoundError|ConnectTimeoutError|Failed to connect to \S+ port (80|443)\b'

# Plain mistakes.
- means: {cause: COMMAND_FAILED, force: explains}
  matches: [': command not found$|^(/bin/)?sh: \d+: \S+ not found$|exec format error|syntax error near unexpected token']
- means: {cause: IMPORT_FAILED, force: explains}
  matches: ['ModuleNotFoundError|ImportError: |: No module named |error while loading shared libraries|No PTX compilation provider']
- means: {cause: FILE_MISSING, force: explains}
  matches: ['FileNotFoundError|No such file or directory|can.t open file']
- means: {cause: BAD_CONFIG, force: fatal}
  matches:
    - 'MAXTEXT CONFIG ERROR|FATAL Flags parsing error|Unknown command line flag'
    - ': error: (unrecognized arguments|argument |the following arguments are required)'
- means: {cause: BAD_CONFIG, force: explains}
  matches:
    - 'passed at the command line but isn.t in config|ValueError: .\w+. not in .\w+., |validation errors? for \w+'
    - 'not used by the HfArgumentParser|Could not override .|omegaconf\.errors\.'
- means: {cause: TRAINING_STOPPED, force: fatal, any_severity: true}
  matches: ['(^|\] |: ?)Training stopped: ']
- means: {cause: NO_EVIDENCE, force: fatal, any_severity: true}
  matches: ['^PREFLIGHT_GUARD: ']

# Crashes outside Python.
- means: {cause: CRASH, force: fatal}
  matches:
    - '(^|[\s:\]])F\d{4} [\d:.]+ +\d+ \S+\] |\d: F \S+:\d+\] |Check failure stack trace'
    - '(^|[\d:] +)(Segmentation fault|Bus error|Illegal instruction|Floating point exception)( {2,}|$| \()|\(core dumped\)'
    - 'terminate called (after throwing|without|recursively)|\*\*\* SIG(SEGV|ABRT|BUS|ILL|FPE)|Caught signal \d+ \('
    - '^Killed$|double free or corruption|stack smashing detected'
    - 'ChildFailedError|failed \(exitcode: -?\d+\)|mpirun (detected that one or more|noticed that process rank)|MPI_ABORT was invoked'
    - '^panic: |^thread .* panicked at|Job .\S+. failed$'
- means: {cause: CRASH, force: suspect}
  matches: ['(Xla|Jax)RuntimeError: |CUDA error: |"(ERROR|CRITICAL)".*Traceback \(most recent call last\)']
