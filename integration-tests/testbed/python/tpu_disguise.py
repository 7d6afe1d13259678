"""The test images' start-up hook: JAX's CPU devices pose as the container's TPU chips.

Libraries still see CPUs, and so compile for them. Only callers outside site-packages, such as a launcher or a test's
trainer, see TPUs. As on a real slice, the hosts named in TPU_WORKER_HOSTNAMES join when the backend starts, here
over gloo. A workload that asks for the CPU platform gets it undisguised.
"""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import os
import socket
import sys
import time
from collections.abc import Sequence
from types import ModuleType
from typing import Any

KIND = os.environ.get("TESTBED_TPU_KIND", "")
COORDINATOR_PORT = 8482
NAME_TIMEOUT_SECONDS = 120


def coordinator(hostname: str) -> str:
    """Waits for the first host's name, which appears only when its pod starts."""
    give_up = time.monotonic() + NAME_TIMEOUT_SECONDS
    while True:
        try:
            return f"{socket.gethostbyname(hostname)}:{COORDINATOR_PORT}"
        except socket.gaierror:
            if time.monotonic() > give_up:
                raise
            time.sleep(0.2)


def disguise(jax: Any) -> None:
    bridge, state = jax._src.xla_bridge, jax._src.distributed.global_state
    hosts = os.environ.get("TPU_WORKER_HOSTNAMES", "localhost").split(",")
    real_initialize, real_backends, real_lookup = state.initialize, bridge.backends, bridge._get_backend_uncached
    posing: bool | None = None

    def initialize(
        address: str | None = None, count: int | None = None, index: int | None = None, *rest: Any, **options: Any
    ) -> None:
        index = int(os.environ.get("TPU_WORKER_ID", "0")) if index is None else index
        real_initialize(address or coordinator(hosts[0]), count or len(hosts), index, *rest, **options)

    def backends() -> Any:
        nonlocal posing
        if posing is None:
            posing = (jax.config.jax_platforms or "tpu").startswith("tpu")
            if posing:
                jax.config.update("jax_platforms", "cpu")
                if len(hosts) > 1 and state.client is None:
                    jax.distributed.initialize()
            if state.client is not None:
                jax.config.update("jax_cpu_collectives_implementation", "gloo")
        return real_backends()

    def lookup(platform: Any = None) -> Any:
        backends()
        return real_lookup("cpu" if posing and platform == "tpu" else platform)

    def for_outsiders(real: Any, pose: str) -> Any:
        def answer(*arguments: Any) -> Any:
            truth = real(*arguments)
            return pose if posing and "site-packages" not in sys._getframe(1).f_code.co_filename else truth

        return answer

    state.initialize, bridge.backends, bridge._get_backend_uncached = initialize, backends, lookup
    jax.default_backend = for_outsiders(jax.default_backend, "tpu")
    jax.Device.platform = property(for_outsiders(jax.Device.platform.__get__, "tpu"))
    jax.Device.device_kind = property(for_outsiders(jax.Device.device_kind.__get__, KIND))


class DisguisingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        devices = f"--xla_force_host_platform_device_count={os.environ['TESTBED_TPU_DEVICES']}"
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {devices}".strip()
        super().exec_module(module)
        disguise(module)


class JaxFinder(importlib.abc.MetaPathFinder):
    """Waits for the workload's own import of JAX, so that starting Python changes nothing."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "jax" else None
        # A test's own stand-in for JAX lies elsewhere, and is left alone.
        if spec is None or "site-packages" not in (spec.origin or ""):
            return None
        spec.loader = DisguisingLoader(name, spec.origin or "")
        return spec


if KIND:
    sys.meta_path.insert(0, JaxFinder())
