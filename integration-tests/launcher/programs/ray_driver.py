"""Runs a task on each host. With `idle`, the second never starts JAX, and the first starts it alone."""

import os
import sys

import ray


def own_hook():
    os.environ["FROM_HOOK"] = "1"


@ray.remote(resources={"TPU": 2})
def step(host, idle):
    if idle:
        os.environ.update(TPU_WORKER_HOSTNAMES="localhost")
    import jax

    assert os.environ["FROM_JOB"] and os.environ["FROM_HOOK"]
    return 0 if idle and host else jax.device_count()


ray.init(runtime_env={"worker_process_setup_hook": own_hook})
tasks = [step.options(resources={"TPU": 2, f"host{host}": 1}).remote(host, "idle" in sys.argv) for host in range(2)]
print("devices", ray.get(tasks))
