"""Probes JAX."""

from __future__ import annotations

import functools
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .checks import check_products, check_sum, describe, matrix, timed
from .plan import PLAN, Report


def jax_platform(device: Any) -> str:
    """The platform of the chip itself, which Pathways hides behind its own name."""
    if device.platform in ("proxy", "pathways") and device.device_kind.upper().startswith("TPU"):
        return "tpu"
    return str(device.platform)


def jax_started() -> bool:
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def probe_jax(report: Report, salt: int) -> None:
    # A new thread is free of whatever mesh, default device or transfer guard the workload left in force.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(probe_jax_here, report, salt).result()


def probe_jax_here(report: Report, salt: int) -> None:
    import jax
    import numpy

    devices = jax.devices()
    pathways = PLAN["mode"] == "pathways"
    local, index, count = (
        (devices, 0, 1) if pathways else (jax.local_devices(), jax.process_index(), jax.process_count())
    )
    describe(report, jax_platform(local[0]), [device.device_kind for device in local], len(devices), index, count)

    def sharding(over: list[Any], *axes: str) -> Any:
        return jax.sharding.NamedSharding(
            jax.sharding.Mesh(numpy.array(over), ("all",)), jax.sharding.PartitionSpec(*axes)
        )

    def shards(array: Any) -> list[Any]:
        return [numpy.asarray(shard.data) for shard in array.addressable_shards]

    with jax.transfer_guard("allow"):
        report["stage"] = "allreduce"
        terms = numpy.arange(1 + salt, 1 + salt + len(devices), dtype="int32")
        spread = jax.make_array_from_callback(terms.shape, sharding(devices, "all"), lambda part: terms[part])
        add = jax.jit(lambda x: x.sum(), out_shardings=sharding(devices))
        check_sum(report, salt, lambda: [int(total) for total in shards(add(spread))])

        report["stage"] = "matmul"
        factor = numpy.array(matrix(), "float32")
        square = jax.jit(lambda x: x @ x)
        results = []
        # Each device compiles for itself, which would take minutes over a whole slice.
        for group in [local] if pathways else [[device] for device in local]:
            placed = jax.device_put(factor, sharding(group))
            product, seconds = timed(functools.partial(lambda x: square(x).block_until_ready(), placed))
            results += [(numpy.array_equal(each, factor @ factor), seconds) for each in shards(product)]
        check_products(report, results)
