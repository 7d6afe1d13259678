# Each kind of failure, in its project's words with made-up values. `case.rs` says how they are played.

# Logs of TPU jobs.
- id: hbm-at-run-time
  exit_code: 1
  verdict: fail
  blame: workload
  code: DEVICE_OUT_OF_MEMORY
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to allocate 3.00G. That was not possible. There are 1.21G free.
- id: vmem
  exit_code: 1
  verdict: fail
  blame: workload
  code: DEVICE_OUT_OF_MEMORY
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    jaxlib._jax.XlaRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem while allocating on stack for %custom-call.7
- id: mosaic
  exit_code: 1
  verdict: fail
  blame: workload
  code: COMPILE_FAILED
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    jax._src.pallas.mosaic.error_handling.MosaicError: INTERNAL: Mosaic failed to compile TPU kernel: unsupported shape cast
- id: halt-by-power
  exit_code: 1
  verdict: fail
  blame: cluster
  code: HARDWARE_FAULT
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    jax.errors.JaxRuntimeError: INTERNAL: Accelerator device halted prematurely. Node 2 halted unexpectedly
    observed errors are: [Power]
- id: halt-by-bounds
  exit_code: 1
  verdict: fail
  blame: workload
  code: KERNEL_FAULT
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    jax.errors.JaxRuntimeError: INTERNAL: Core halted unexpectedly: BoundsCheck 17 [deref of %s12]
- id: chips-held
  exit_code: 1
  verdict: fail
  blame: cluster
  code: DEVICE_BUSY
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    RuntimeError: Unable to initialize backend 'tpu': UNKNOWN: TPU initialization failed: open(/dev/accel1): Device or resource busy
- id: chips-opened-twice
  exit_code: 1
  verdict: fail
  blame: workload
  code: DEVICE_OPENED_TWICE
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    RuntimeError: Unable to initialize backend 'tpu': ABORTED: Internal error when accessing libtpu multi-process lockfile.
- id: slice-builder
  exit_code: 1
  verdict: fail
  blame: cluster
  code: GANG_NEVER_FORMED
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    RuntimeError: Unable to initialize backend 'tpu': INTERNAL: TPU initialization failed: Failed to establish SliceBuilder grpc channel to gang-3.svc:8471
- id: no-libtpu-within-a-config-error
  exit_code: 1
  verdict: fail
  blame: workload
  code: WRONG_PLATFORM
  sample: |-
    E0304 10:00:00.1 7 pyconfig.py:9] MAXTEXT CONFIG ERROR: 1 validation error for MaxTextConfig
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    pydantic_core.ValidationError: 1 validation error for MaxTextConfig
      Value error, Unable to initialize backend 'tpu': Failed to open libtpu.so
- id: fell-back-to-cpu
  exit_code: 0
  verdict: fail
  blame: workload
  code: WRONG_PLATFORM
  sample: |-
    WARNING:jax._src.xla_bridge:No GPU/TPU found, falling back to CPU.
- id: jaxlib-too-old
  exit_code: 1
  verdict: fail
  blame: workload
  code: VERSION_MISMATCH
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    RuntimeError: jaxlib is version 0.4.30, but this version of jax requires version >= 0.5.1.
- id: ici-mesh
  exit_code: 1
  verdict: fail
  blame: workload
  code: MESH_MISMATCH
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    AssertionError: Number of devices per slice 8 does not match the product of the ICI parallelism 32
- id: dcn-mesh
  exit_code: 1
  verdict: fail
  blame: derivation
  code: SLICE_COUNT_MISMATCH
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    ValueError: Number of slices 1 must equal the product of dcn_mesh_shape (2, 1)
- id: bucket
  exit_code: 1
  verdict: fail
  blame: derivation
  code: CLOUD_ACCESS
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    google.api_core.exceptions.Forbidden: 403 GET: caller does not have storage.objects.get access to the object
- id: package-mirror
  exit_code: 128
  verdict: fail
  blame: derivation
  code: NO_EGRESS
  sample: |-
    fatal: unable to access 'https://git.example/trainer.git/': Could not resolve host: git.example
- id: gated-model
  exit_code: 1
  verdict: fail
  blame: workload
  code: CREDENTIAL_REFUSED
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    huggingface_hub.errors.GatedRepoError: 401 Client Error.
- id: missing-module
  exit_code: 1
  verdict: fail
  blame: workload
  code: IMPORT_FAILED
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    ModuleNotFoundError: No module named 'einops'
- id: missing-command
  exit_code: 127
  verdict: fail
  blame: workload
  code: COMMAND_FAILED
  sample: |-
    bash: line 3: python4: command not found
- id: bad-flag
  exit_code: 1
  verdict: fail
  blame: workload
  code: BAD_CONFIG
  sample: |-
    FATAL Flags parsing error: Unknown command line flag 'stepz'
- id: crash-behind-a-pipe
  exit_code: 0
  verdict: fail
  blame: workload
  code: CRASH
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    KeyError: 'labels'
- id: crash-that-hangs-on
  verdict: fail
  blame: workload
  code: CRASH
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    ZeroDivisionError: division by zero
- id: crash-then-its-own-echo
  exit_code: 134
  verdict: fail
  blame: workload
  code: CRASH
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    ValueError: bad shape
    F0304 10:00:01.000001   12 client.h:80] Terminating process because the JAX distributed service detected fatal errors.
- id: old-noise-explains-nothing
  exit_code: 1
  verdict: fail
  blame: workload
  code: CRASH
  sample: |-
    cat: /etc/motd: No such file or directory
    loading shard 0
    loading shard 1
    loading shard 2
    loading shard 3
    loading shard 4
    loading shard 5
    loading shard 6
    loading shard 7
    loading shard 8
    loading shard 9
    loading shard 10
    loading shard 11
    loading shard 12
    loading shard 13
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    TypeError: expected an array
- id: segfault
  exit_code: 0
  verdict: fail
  blame: workload
  code: CRASH
  sample: |-
    run.sh: line 9:    41 Segmentation fault      (core dumped) python3 train.py
- id: unknown-words
  exit_code: 3
  verdict: fail
  blame: workload
  code: NON_ZERO_EXIT
  sample: |-
    the flux capacitor is on strike
- id: infinite-loss
  exit_code: 0
  verdict: fail
  blame: workload
  code: NON_FINITE_LOSS
  sample: |-
    completed step: 0, seconds: 3.1, TFLOP/s/device: 80.0, loss: -inf
- id: nan-in-another-trainers-words
  exit_code: 0
  verdict: fail
  blame: workload
  code: NON_FINITE_LOSS
  sample: |-
    {'loss': nan, 'grad_norm': 1.0, 'epoch': 0.01}
- id: orderly-stop
  exit_code: 0
  verdict: fail
  blame: workload
  code: TRAINING_STOPPED
  sample: |-
    I0304 10:00:00.1 7 train.py:700] Training stopped: Failed to save a checkpoint
- id: stop-on-a-signal
  exit_code: 0
  verdict: inconclusive
  blame: capacity
  code: TERMINATED
  sample: |-
    I0304 10:00:00.1 7 train.py:700] Training stopped: Job is preempted.
- id: script-skipped-the-trainer
  exit_code: 87
  verdict: fail
  blame: workload
  code: NO_EVIDENCE
  sample: |-
    PREFLIGHT_GUARD: the launcher never ran
- id: echo-alone
  exit_code: 134
  verdict: inconclusive
  blame: none
  code: PEER_LOST
  sample: |-
    E0304 10:00:00.000001   12 coordination_service.cc:1] UNAVAILABLE: The following tasks are unhealthy (stopped sending heartbeats):
    Fatal Python error: Aborted
- id: never-joined
  exit_code: 134
  verdict: fail
  blame: cluster
  code: GANG_NEVER_FORMED
  sample: |-
    F0304 10:00:00.000001   12 client.h:80] Terminating process because the JAX distributed service detected fatal errors. DEADLINE_EXCEEDED

    RPC: /xla.CoordinationService/RegisterTask
- id: known-hang
  verdict: fail
  blame: workload
  code: HANG
  sample: |-
    E0304 10:00:00.000001   12 rendezvous.cc:9] This thread has been waiting for `all gather` for 10 seconds and may be stuck.
- id: wait-that-ended
  verdict: inconclusive
  blame: none
  code: RUN_TIMEOUT
  sample: |-
    E0304 10:00:00.000001   12 rendezvous.cc:9] This thread has been waiting for `all gather` for 10 seconds and may be stuck.
    E0304 10:00:05.000001   12 rendezvous.cc:9] Thread is unstuck! Warning above was a false-positive.
- id: crash-of-a-script-after-a-mild-line
  verdict: fail
  blame: workload
  code: CRASH
  sample: |-
    INFO:root:checkpointing disabled
    Traceback (most recent call last):
      File "/preflight/launcher.py", line 900, in <module>
        main(sys.argv[1:])
      File "/app/train.py", line 88, in <module>
        batch["labels"]
    KeyError: 'labels'
- id: exit-with-a-message-that-waits-for-peers
  verdict: fail
  blame: workload
  code: NON_ZERO_EXIT
  sample: |-
    the vocabulary does not match the model
    PREFLIGHT_FAILED 1
- id: nan-gradient-of-torchtitan
  accelerator: gpu
  verdict: fail
  blame: workload
  code: NON_FINITE_LOSS
  sample: |-
    [titan] 2026-03-04 10:00:00,001 - root - INFO - step:  1  loss:  8.1234  grad_norm:     nan  memory: 1.39GiB(1.75%)
- id: nan-iteration-of-megatron
  accelerator: gpu
  verdict: fail
  blame: workload
  code: NON_FINITE_LOSS
  sample: |-
    iteration        2/     100 | lm loss: 0.000000E+00 | number of skipped iterations:   1 | number of nan iterations:   1 |
- id: kernel-that-autotuning-passes-over
  accelerator: gpu
  verdict: pass
  sample: |-
    ERROR:torch._inductor.select_algorithm:Exception No valid triton configs. OutOfMemoryError: out of resource: triton_mm Required: 300 Hardware limit:200
- id: silent-hang
  verdict: inconclusive
  blame: none
  code: RUN_TIMEOUT
  sample: |-
    compiling
- id: too-few-addresses
  exit_code: 1
  verdict: fail
  blame: workload
  code: HOSTS_MISMATCH
  sample: |-
    RuntimeError: TPU initialization failed: Expected 16 worker addresses, got 2.
- id: fewer-chips-than-the-topology
  exit_code: 1
  verdict: fail
  blame: cluster
  code: MISSING_CHIP
  sample: |-
    RuntimeError: TPU initialization failed: The number of devices found in the host does not match the topology, expected 4, actual: 3.
- id: session-lost-a-worker
  exit_code: 1
  verdict: inconclusive
  blame: none
  code: PEER_LOST
  sample: |-
    E0304 10:00:00.000001   12 master.cc:1] Session manager lost connection from worker with address 10.0.0.7:8471.
- id: no-pathways-proxy
  exit_code: 1
  verdict: fail
  blame: cluster
  code: GANG_NEVER_FORMED
  sample: |-
    RuntimeError: UNAVAILABLE: Unable to establish connection to ifrt_proxy server

# Logs of GPU jobs.
- id: cuda-memory
  accelerator: gpu
  exit_code: 1
  verdict: fail
  blame: workload
  code: DEVICE_OUT_OF_MEMORY
  sample: |-
    [rank2]: Traceback (most recent call last):
    [rank2]:   File "/app/train.py", line 88, in <module>
    [rank2]:     main()
    [rank2]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 896.00 MiB.
- id: ecc
  accelerator: gpu
  exit_code: 1
  verdict: fail
  blame: cluster
  code: HARDWARE_FAULT
  sample: |-
    [rank2]: Traceback (most recent call last):
    [rank2]:   File "/app/train.py", line 88, in <module>
    [rank2]:     main()
    [rank2]: RuntimeError: CUDA error: uncorrectable ECC error encountered
- id: bad-index
  accelerator: gpu
  exit_code: 1
  verdict: fail
  blame: workload
  code: KERNEL_FAULT
  sample: |-
    [rank2]: Traceback (most recent call last):
    [rank2]:   File "/app/train.py", line 88, in <module>
    [rank2]:     main()
    [rank2]: RuntimeError: CUDA error: device-side assert triggered
- id: old-driver
  accelerator: gpu
  exit_code: 1
  verdict: fail
  blame: cluster
  code: DRIVER_FAULT
  sample: |-
    [rank2]: Traceback (most recent call last):
    [rank2]:   File "/app/train.py", line 88, in <module>
    [rank2]:     main()
    [rank2]: RuntimeError: The NVIDIA driver on your system is too old (found version 11040).
- id: loader-shm
  accelerator: gpu
  exit_code: 1
  verdict: fail
  blame: workload
  code: SHARED_MEMORY_FULL
  sample: |-
    ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).
- id: nccl-fabric
  accelerator: gpu
  exit_code: 1
  verdict: fail
  blame: cluster
  code: COLLECTIVE_FAILED
  sample: |-
    [rank2]: Traceback (most recent call last):
    [rank2]:   File "/app/train.py", line 88, in <module>
    [rank2]:     main()
    [rank2]: torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error
    [rank2]: ncclSystemError: System call failed.
- id: infiniband
  accelerator: gpu
  exit_code: 1
  verdict: fail
  blame: cluster
  code: FABRIC_ERROR
  sample: |-
    host:1:2 [0] net_ib.cc:1 NCCL WARN NET/IB : Got completion from peer 10.8.0.4<4410> with error 12, vendor err 129
    ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.
- id: driver-named-in-a-warning
  accelerator: gpu
  exit_code: 1
  verdict: fail
  blame: cluster
  code: DRIVER_FAULT
  sample: |-
    cuda/__init__.py:9: UserWarning: CUDA initialization: Error 802: system not yet initialized
      return count() > 0
    Traceback (most recent call last):
    ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!
- id: nccl-peer-gone
  accelerator: gpu
  exit_code: 1
  verdict: inconclusive
  blame: none
  code: PEER_LOST
  sample: |-
    [rank2]: Traceback (most recent call last):
    [rank2]:   File "/app/train.py", line 88, in <module>
    [rank2]:     main()
    [rank2]: torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, remote process exited or there was a network error
- id: gloo-peer-gone
  accelerator: gpu
  exit_code: 1
  verdict: inconclusive
  blame: none
  code: PEER_LOST
  sample: |-
    [rank2]: Traceback (most recent call last):
    [rank2]:   File "/app/train.py", line 88, in <module>
    [rank2]:     main()
    [rank2]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.8.0.4]:4410
- id: collective-timeout
  accelerator: gpu
  exit_code: 134
  verdict: fail
  blame: cluster
  code: COLLECTIVE_TIMEOUT
  sample: |-
    [rank1]:[E304 10:00:00.1 ProcessGroupNCCL.cpp:607] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=2, OpType=BROADCAST)
- id: rendezvous
  accelerator: gpu
  exit_code: 1
  verdict: fail
  blame: cluster
  code: GANG_NEVER_FORMED
  sample: |-
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients. 1/2 clients joined.

# Noise, in a run that is otherwise proven.
- id: words-alone
  verdict: pass
  sample: |-
    abort_on_nan_loss: True
    best_loss: inf
    error: none so far
    see the Traceback (most recent call last) in the guide
    checking for nan loss
- id: traceback-in-a-warning
  verdict: pass
  code: CAUGHT_EXCEPTION
  sample: |-
    WARNING:root:Could not import the fused kernels, using the slow ones
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    ImportError: libfused.so: cannot open shared object file
- id: chained-in-a-warning
  verdict: pass
  code: CAUGHT_EXCEPTION
  sample: |-
    W0304 10:00:00.1 7 io.py:9] Read failed, retrying
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    OSError: busy

    During handling of the above exception, another exception occurred:

    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    TimeoutError: slow
- id: ignored-in-a-destructor
  verdict: pass
  code: CAUGHT_EXCEPTION
  sample: |-
    Exception ignored in: <function Pool.__del__ at 0x7f>
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    AttributeError: 'NoneType' object has no attribute 'close'
- id: logged-error-then-steps
  verdict: pass
  code: CAUGHT_EXCEPTION
  sample: |-
    ERROR:metrics:Failed to start the exporter
    Traceback (most recent call last):
      File "/app/train.py", line 88, in <module>
        main()
    OSError: [Errno 98] Address already in use
- id: allocator-retry
  accelerator: gpu
  verdict: pass
  sample: |-
    W0304 10:00:00.000001   12 bfc_allocator.cc:3] Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.1GiB. This is not a failure
- id: no-gpu-on-a-tpu-host
  verdict: pass
  sample: |-
    E0304 10:00:00.000001   12 cuda_platform.cc:51] failed call to cuInit: INTERNAL: CUDA error: Failed call to cuInit
- id: no-tpu-on-a-gpu-host
  accelerator: gpu
  verdict: pass
  sample: |-
    Unable to initialize backend 'tpu': INTERNAL: Failed to open libtpu.so
- id: sockets-for-nccl
  accelerator: gpu
  verdict: pass
  code: SLOW_FABRIC
  sample: |-
    host:1:1 [0] NCCL INFO Using network Socket

# Pod status.
- id: host-memory
  where: pod status
  exit_code: 137
  verdict: fail
  blame: workload
  code: HOST_OUT_OF_MEMORY
  sample: |-
    terminated:
      reason: OOMKilled
- id: no-such-program
  where: pod status
  exit_code: 128
  verdict: fail
  blame: workload
  code: COMMAND_FAILED
  sample: |-
    terminated:
      reason: StartError
      message: unable to start container process: exec: "trian": executable file not found in $PATH
- id: node-shutdown
  where: pod status
  verdict: inconclusive
  blame: capacity
  code: NODE_LOST
  sample: |-
    reason: NodeShutdown
    message: Pod was rejected as the node is shutting down.
- id: node-pressure
  where: pod status
  exit_code: 137
  verdict: inconclusive
  blame: cluster
  code: NODE_PRESSURE
  sample: |-
    reason: Evicted
    message: The node was low on resource: ephemeral-storage.
- id: own-storage-limit
  where: pod status
  exit_code: 137
  verdict: fail
  blame: workload
  code: STORAGE_FULL
  sample: |-
    reason: Evicted
    message: Usage of EmptyDir volume "scratch" exceeds the limit "1Gi".
- id: device-plugin
  where: pod status
  verdict: fail
  blame: cluster
  code: NODE_REFUSED_POD
  sample: |-
    reason: UnexpectedAdmissionError
    message: Allocate failed due to requested number of devices unavailable for google.com/tpu

# Events, as TYPE  REASON  FROM  MESSAGE.
- id: no-such-tag
  where: event
  verdict: fail
  blame: workload
  code: IMAGE_NOT_FOUND
  sample: |-
    Warning  Failed  kubelet  Failed to pull image "r.example/t:9": rpc error: code = NotFound desc = r.example/t:9: not found
    Warning  Failed  kubelet  Error: ImagePullBackOff
- id: pull-refused
  where: event
  verdict: fail
  blame: cluster
  code: IMAGE_PULL_DENIED
  sample: |-
    Warning  Failed  kubelet  Failed to pull image "r.example/t:9": failed to fetch oauth token: 401 Unauthorized
- id: pull-secret-left-behind
  where: event
  verdict: fail
  blame: derivation
  code: PULL_SECRET_MISSING
  sample: |-
    Warning  FailedToRetrieveImagePullSecret  kubelet  Unable to retrieve some image pull secrets (regcred)
    Warning  Failed  kubelet  Failed to pull image "r.example/t:9": 401 Unauthorized
- id: registry-down
  where: event
  verdict: inconclusive
  blame: cluster
  code: REGISTRY_UNAVAILABLE
  sample: |-
    Warning  Failed  kubelet  Failed to pull image "r.example/t:9": dial tcp: i/o timeout
- id: config-map-left-behind
  where: event
  verdict: fail
  blame: derivation
  code: REFERENCE_MISSING
  sample: |-
    Warning  FailedMount  kubelet  MountVolume.SetUp failed for volume "cfg" : configmap "cfg" not found
- id: host-path
  where: event
  verdict: fail
  blame: cluster
  code: MOUNT_FAILED
  sample: |-
    Warning  FailedMount  kubelet  MountVolume.SetUp failed for volume "lib" : hostPath type check failed: /opt/lib is not a directory
- id: stock-out
  where: event
  verdict: inconclusive
  blame: capacity
  code: STOCK_OUT
  sample: |-
    Warning  FailedScaleUp  cluster-autoscaler  Node scale up in zones z-b associated with this pod failed: GCE out of resources.
- id: project-quota
  where: event
  verdict: inconclusive
  blame: capacity
  code: CLOUD_QUOTA
  sample: |-
    Warning  FailedScaleUp  cluster-autoscaler  Node scale up in zones z-b associated with this pod failed: IP space exhausted.
- id: no-shape-fits
  where: event
  verdict: fail
  blame: workload
  code: NEVER_SCHEDULES
  sample: |-
    Normal  NotTriggerScaleUp  cluster-autoscaler  pod didn't trigger scale-up: 2 Insufficient google.com/tpu
- id: strict-namespace
  where: event
  verdict: fail
  blame: cluster
  code: POD_REFUSED
  sample: |-
    Warning  FailedCreate  job-controller  Error creating: pods "p" is forbidden: violates PodSecurity "baseline:latest": host namespaces
- id: namespace-quota-in-use
  where: event
  verdict: inconclusive
  blame: capacity
  code: QUOTA_IN_USE
  sample: |-
    Warning  FailedCreate  job-controller  Error creating: pods "p" is forbidden: exceeded quota: q, requested: requests.google.com/tpu=4, used: requests.google.com/tpu=16, limited: requests.google.com/tpu=16
- id: namespace-quota-too-small
  where: event
  verdict: fail
  blame: cluster
  code: QUOTA_TOO_SMALL
  sample: |-
    Warning  FailedCreate  job-controller  Error creating: pods "p" is forbidden: exceeded quota: q, requested: requests.google.com/tpu=4, used: requests.google.com/tpu=4, limited: requests.google.com/tpu=4
- id: no-such-queue
  where: event
  verdict: fail
  blame: cluster
  code: QUEUE_MISCONFIGURED
  sample: |-
    Warning  Inadmissible  kueue-admission  LocalQueue tests doesn't exist
- id: one-flavor-busy-one-small
  where: event
  verdict: inconclusive
  blame: capacity
  code: QUOTA_IN_USE
  sample: |-
    Warning  Pending  kueue-admission  couldn't assign flavors to pod set main: insufficient quota for google.com/tpu in flavor a, request > maximum capacity (8 > 4), insufficient unused quota for google.com/tpu in flavor b, 4 more needed
- id: queue-too-small
  where: event
  verdict: fail
  blame: workload
  code: QUEUE_TOO_SMALL
  sample: |-
    Warning  Pending  kueue-admission  couldn't assign flavors to pod set main: insufficient quota for google.com/tpu in flavor a, request > maximum capacity (8 > 4)
- id: waiting-for-the-leader
  where: event
  verdict: pass
  sample: |-
    Warning  FailedCreate  job-controller  Error creating: admission webhook "vpod.kb.io" denied the request: leader pod not yet scheduled
- id: topology-that-cannot-be-made
  where: event
  verdict: fail
  blame: workload
  code: NEVER_SCHEDULES
  sample: |-
    Warning  FailedScaleUp  cluster-autoscaler  Node scale up in zones z-a associated with this pod failed: Invalid TPU topology.
    Normal  NotTriggerScaleUp  cluster-autoscaler  pod didn't trigger scale-up: 1 in backoff after failed scale-up
- id: pool-without-an-account
  where: event
  verdict: inconclusive
  blame: cluster
  code: SCALE_UP_BROKEN
  sample: |-
    Warning  FailedScaleUp  cluster-autoscaler  Node scale up in zones z-a associated with this pod failed: Service Account was deleted.
- id: autoscaler-with-no-pool
  where: event
  verdict: inconclusive
  blame: capacity
  code: NO_MATCHING_NODE
  sample: |-
    Normal  NotTriggerScaleUp  cluster-autoscaler  pod didn't trigger scale-up:
- id: no-such-program-in-an-event
  where: event
  verdict: fail
  blame: workload
  code: COMMAND_FAILED
  sample: |-
    Warning  Failed  kubelet  Error: failed to create containerd task: exec: "python4": executable file not found in $PATH
- id: runtime-fault-in-an-event
  where: event
  verdict: fail
  blame: cluster
  code: NODE_REFUSED_POD
  sample: |-
    Warning  Failed  kubelet  Error: failed to create containerd task: context deadline exceeded

# Admission.
- id: policy
  where: admission error
  verdict: fail
  blame: workload
  code: ADMISSION_DENIED
  sample: |-
    admission webhook "policy.example" denied the request: images must be signed
- id: webhook-down
  where: admission error
  verdict: inconclusive
  blame: cluster
  code: WEBHOOK_UNAVAILABLE
  sample: |-
    Internal error occurred: failed calling webhook "policy.example": context deadline exceeded
