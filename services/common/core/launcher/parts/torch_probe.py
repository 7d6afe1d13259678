"""Probes PyTorch on CUDA."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from .checks import check_products, check_sum, describe, matrix, timed
from .plan import PLAN, Failure, Report


def check_torch(report: Report, salt: int, places: list[Callable[[Any], Any]], combine: Callable[[Any], Any]) -> None:
    """Each of `places` moves a tensor to one local device, and `combine` sums a tensor over all processes."""
    import torch

    def all_reduce() -> list[int]:
        first = report["process_index"] * len(places) + 1 + salt
        terms = [place(torch.tensor([first + index], dtype=torch.int32)) for index, place in enumerate(places)]
        total = combine(sum(places[0](term) for term in terms))
        return [int(place(total)) for place in places]

    check_sum(report, salt, all_reduce)
    report["stage"] = "matmul"
    factor = torch.tensor(matrix(), dtype=torch.float32, device="cpu")
    results = []
    for place in places:
        placed = place(factor)
        product, seconds = timed(functools.partial(lambda x: (x @ x).cpu(), placed))
        results.append((torch.equal(product, factor @ factor), seconds))
    check_products(report, results)


def cuda_started() -> bool:
    return "torch.cuda" in sys.modules and bool(sys.modules["torch.cuda"].is_initialized())


def probe_cuda(report: Report, salt: int) -> None:
    import torch
    import torch.distributed as dist

    joins = not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", "1")) > 1
    if joins:
        dist.init_process_group("nccl" if dist.is_nccl_available() else "gloo")
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    if ranks > PLAN["processes"] and "host" not in report:
        # The ranks that run without a launcher would never answer.
        raise Failure(f"the workload started {ranks} ranks by itself; start them with torchrun", "harness")
    local = list(range(torch.cuda.device_count()))
    if ranks == PLAN["global_devices"] or PLAN["local_devices"] == 1:
        # Each rank sees all of its host's GPUs, and need not have made its own the current one.
        current = torch.cuda.current_device()
        local = [max(local, key=lambda gpu: (torch.cuda.max_memory_allocated(gpu), gpu == current))]
    describe(report, "gpu", [torch.cuda.get_device_name(gpu) for gpu in local], ranks * len(local), rank, ranks)
    torch.cuda.set_device(local[0])
    # NCCL allocates outside PyTorch's cache, which training may have filled.
    torch.cuda.empty_cache()

    def combine(total: Any) -> Any:
        if dist.is_initialized():
            dist.all_reduce(total)
        return total

    check_torch(report, salt, [functools.partial(torch.Tensor.cuda, device=gpu) for gpu in local], combine)
    if joins:
        dist.destroy_process_group()
