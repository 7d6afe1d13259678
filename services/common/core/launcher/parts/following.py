"""Follows a workload to its end, and into the processes that it spawns."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

from .checks import new_report, worst
from .evidence import give_up, publish
from .hooks import Portable, intercept
from .jax_probe import jax_started
from .plan import HARNESS, PLAN, SCRATCH, Report
from .program import succeeded
from .runtime import probe, started_runtime


def fell_back_to_cpu() -> bool:
    """Whether JAX found no TPU. PyTorch/XLA and Ray's driver may use JAX on the CPU by design."""
    only_jax = (PLAN["platform"], PLAN["mode"]) == ("tpu", "direct") and "torch_xla" not in sys.modules
    return only_jax and jax_started() and not started_runtime()[1]


def run_to_end(run: Callable[[], object]) -> None:
    """Returns only if the program succeeds, and only in the process that started it."""
    process = os.getpid()
    try:
        run()
    except SystemExit as ending:
        if not succeeded(ending):
            raise
    except Exception as error:
        if traceback.extract_tb(error.__traceback__)[-1].filename == HARNESS:
            traceback.print_exc()
            give_up(f"{type(error).__name__}: {error}")
        if fell_back_to_cpu():
            # Whatever then broke, such as a mesh with too few devices, is not the cause.
            publish([probe(new_report())])
        raise
    if os.getpid() != process:
        sys.exit(0)


def follow(run: Callable[[], object], blank: Report) -> list[Report]:
    """Runs a workload, and probes its runtime just before the workload shuts that down, if it does."""
    reports: list[Report] = []
    follower: int | None = os.getpid()

    def before_shutdown(shut_down: Callable[..., object], *args: object, **kwargs: object) -> object:
        nonlocal follower
        group = args[0] if args else kwargs.get("group")
        whole = group is None or group is sys.modules["torch.distributed"].group.WORLD
        # A rank that is unwinding from a crash would wait for peers that never come.
        if follower == os.getpid() and whole and succeeded(sys.exc_info()[1]) and started_runtime()[1]:
            follower = None
            reports.append(probe(dict(blank)))
            follower = os.getpid()
        return shut_down(*args, **kwargs)

    intercept("jax._src.distributed", "shutdown", before_shutdown)
    intercept("torch.distributed.distributed_c10d", "destroy_process_group", before_shutdown)
    try:
        run_to_end(run)
    finally:
        follower = None
    return reports


def run_spawned(folder: str, work: Callable[..., object], *args: object) -> None:
    """Runs in each process that `torch.multiprocessing` or PyTorch/XLA spawns, and leaves its report in `folder`."""
    blank = {**new_report(), "host": None}
    reports = follow(lambda: work(*args), blank)
    if reports or started_runtime()[0]:
        report = worst(reports or [probe(blank)])
        Path(folder, os.urandom(8).hex()).write_text(json.dumps(report))


def merge(reports: list[Report]) -> Report:
    """One report for a host, from those of the processes that each drove some of its devices."""
    merged = dict(worst(reports))
    host = merged.pop("host")
    if merged["ok"]:
        # A workload may spawn several times.
        parts = [report for _, report in sorted({report["process_index"]: report for report in reports}.items())]
        merged["process_index"] = parts[0]["process_index"] // len(parts) if host is None else host
        merged["process_count"] //= len(parts)
        merged["local_devices"] = sum(part["local_devices"] for part in parts)
        merged["device_kind"] = sorted({kind for part in parts for kind in part["device_kind"]})
        for key in ("matmul_ok", "matmul_seconds"):
            merged[key] = [value for part in parts for value in part.get(key, [])]
    return merged


def run_here(run: Callable[[], object]) -> list[Report]:
    folders: list[str] = []

    def spawn_followed(spawn: Callable[..., object], fn: object, *args: object, **kwargs: object) -> object:
        folders.append(tempfile.mkdtemp(dir=SCRATCH if os.path.isdir(SCRATCH) else None))
        return spawn(Portable(run_spawned, folders[-1], fn), *args, **kwargs)

    intercept("torch.multiprocessing.spawn", "start_processes", spawn_followed)
    intercept("torch_xla._internal.pjrt", "spawn", spawn_followed)
    reports = follow(run, new_report())
    if spawned := [json.loads(file.read_bytes()) for folder in folders for file in Path(folder).iterdir()]:
        reports.append(merge(spawned))
    return [worst(reports or [probe(new_report())])]
