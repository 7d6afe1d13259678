"""Finds the runtime that the workload started, and probes it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from .checks import recording
from .jax_probe import jax_platform, jax_started, probe_jax
from .plan import PLAN, Failure, Report
from .torch_probe import cuda_started, probe_cuda
from .xla_probe import probe_xla, xla_platform


def started_runtime() -> tuple[Callable[[Report, int], None] | None, bool]:
    """The probe for the runtime that the workload has started, and whether that is on the accelerator."""
    started = [(probe_xla, platform)] if (platform := xla_platform()) else []
    started += [(probe_jax, jax_platform(sys.modules["jax"].devices()[0]))] if jax_started() else []
    started += [(probe_cuda, "gpu")] if cuda_started() else []
    choices = [(runtime, platform == PLAN["platform"]) for runtime, platform in started]
    return max(choices, key=lambda choice: choice[1], default=(None, False))


def probe(report: Report) -> Report:
    with recording(report):
        runtime, report["engaged"] = started_runtime()
        if runtime is None:
            raise Failure(
                f"the workload ended without starting JAX or PyTorch on a {PLAN['platform'].upper()}", "platform"
            )
        runtime(report, run_salt())
    return report


def run_salt() -> int:
    return int(os.environ.get("PREFLIGHT_SALT") or 0)
