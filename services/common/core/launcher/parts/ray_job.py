"""Ray's driver has no accelerator: its workers note each use of one, and a second job then probes their hosts."""

from __future__ import annotations

import functools
import os
import pkgutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .checks import new_report, recording
from .evidence import give_up
from .following import run_to_end
from .hooks import Portable, intercept
from .jax_probe import jax_platform, probe_jax
from .plan import PLAN, Failure, Report
from .runtime import run_salt
from .torch_probe import cuda_started, probe_cuda

RELEASE_SECONDS = 60
RAY_PROBE_PORT = 29617


def note_use(token: str, own_hook: Any) -> None:
    """Runs as each Ray worker of the workload starts."""
    import ray
    from ray.experimental.internal_kv import _internal_kv_put

    @functools.cache
    def note(runtime: str) -> None:
        _internal_kv_put(f"{token} {ray.get_runtime_context().get_node_id()} {os.getpid()} {runtime}", "used")

    def start_jax(start: Callable[[], dict[str, Any]]) -> object:
        clients = start()
        if any(jax_platform(client.local_devices()[0]) == PLAN["platform"] for client in clients.values()):
            note("jax")
        return clients

    def start_cuda(start: Callable[[], None]) -> None:
        start()
        if cuda_started():
            note("cuda")

    intercept("jax._src.xla_bridge", "backends", start_jax)
    intercept("torch.cuda", "_lazy_init", start_cuda)
    if own_hook:
        (pkgutil.resolve_name(own_hook) if isinstance(own_hook, str) else own_hook)()


def probe_ray_host(runtime: str, salt: int, leader: str, index: int, holders: list[str]) -> Report:
    report = {**new_report(), "engaged": True}
    # A TPU has one owner at a time, and Ray takes a moment to end a finished job's workers.
    deadline = time.monotonic() + RELEASE_SECONDS
    while any(Path("/proc", holder, "exe").exists() for holder in holders) and time.monotonic() < deadline:
        time.sleep(0.1)
    with recording(report):
        if runtime == "cuda":
            os.environ.update(MASTER_ADDR=leader, MASTER_PORT=str(RAY_PROBE_PORT))
            os.environ.update(RANK=str(index), WORLD_SIZE=str(PLAN["processes"]))
            probe_cuda(report, salt)
        else:
            import jax

            if PLAN["processes"] > 1:
                jax.distributed.initialize(f"{leader}:{RAY_PROBE_PORT}", PLAN["processes"], index)
            probe_jax(report, salt)
            # Together: the leader's exit would abort a host that is still at work.
            jax.distributed.shutdown()
    return report


def run_on_ray(run: Callable[[], object]) -> list[Report]:
    token = f"preflight-{os.urandom(8).hex()}"
    connections: list[Callable[[], object]] = []

    def connect_noting(connect: Callable[..., object], *args: object, **kwargs: Any) -> object:
        if "setup_hook" in os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", ""):
            give_up("the job's runtime environment has a worker setup hook, and Ray allows only one")
        connections.append(functools.partial(connect, *args, **kwargs))
        environment = dict(kwargs.get("runtime_env") or {})
        # Ray adds the hook to these in place.
        environment["env_vars"] = dict(environment.get("env_vars") or {})
        hook = "worker_process_setup_hook"
        note = Portable(note_use, token, environment.get(hook))
        # Ray wants a plain function.
        environment[hook] = lambda: note()
        return connect(*args, **{**kwargs, "runtime_env": environment})

    intercept("ray._private.worker", "init", connect_noting)
    run_to_end(run)
    failed = new_report()
    with recording(failed):
        if not connections:
            raise Failure("the workload ended without connecting to Ray", "platform")
        return probe_ray_hosts(token, connections[0])
    return [failed]


def probe_ray_hosts(token: str, connect: Callable[[], object]) -> list[Report]:
    import ray
    from ray.experimental.internal_kv import _internal_kv_list
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Ending the workload's job ends its workers, which hold the devices.
    ray.shutdown()
    connect()
    resource = PLAN["platform"].upper()
    hosts = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]
    uses = [key.decode().split()[1:] for key in _internal_kv_list(token)]
    if len(hosts) != PLAN["processes"]:
        raise Failure(f"Ray has {len(hosts)} hosts with a {resource}, and the slice has {PLAN['processes']}")
    if idle := [host["NodeManagerHostname"] for host in hosts if not any(host["NodeID"] in use for use in uses)]:
        raise Failure(f"the workload never started JAX or PyTorch on the {resource}s of {', '.join(idle)}", "platform")

    runtime, leader = max(runtime for _, _, runtime in uses), hosts[0]["NodeManagerAddress"]
    pending = []
    for index, host in enumerate(hosts):
        chips = host["Resources"][resource]
        wants = {"num_gpus": chips} if resource == "GPU" else {"resources": {resource: chips}}
        place = NodeAffinitySchedulingStrategy(host["NodeID"], soft=False)
        task = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=place, **wants)(lambda work: work())
        holders = [process for node, process, _ in uses if node == host["NodeID"]]
        pending.append(task.remote(Portable(probe_ray_host, runtime, run_salt(), leader, index, holders)))
    reports: list[Report] = []
    # Once a host has failed, the others may wait for it forever.
    while pending and all(report["ok"] for report in reports):
        done, pending = ray.wait(pending)
        reports += ray.get(done)
    return reports
