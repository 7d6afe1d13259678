"""Probes PyTorch/XLA."""

from __future__ import annotations

import functools
import importlib
import sys

from .checks import check_products, check_sum, describe, matrix, timed
from .plan import Report
from .torch_probe import check_torch

TPU_KINDS = {"v4": "TPU v4", "v5litepod": "TPU v5 lite", "v5p": "TPU v5", "v6e": "TPU v6 lite", "tpu7x": "TPU7x"}


def xla_platform() -> str | None:
    """The platform on which PyTorch/XLA has started, if it has."""
    binding = sys.modules.get("_XLAC")
    if binding is None or not getattr(binding, "_xla_runtime_is_initialized", bool)():
        return None
    return str(sys.modules["torch_xla.runtime"].device_type()).lower().replace("cuda", "gpu")


def probe_xla(report: Report, salt: int) -> None:
    import torch
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.distributed.spmd as xs
    import torch_xla.runtime as xr

    platform, device, total = str(xla_platform()), torch_xla.device(), xr.global_runtime_device_count()
    if hasattr(xm, "xla_device_kind") and not xr.is_spmd():
        kind = xm.xla_device_kind(device)
    else:
        # The runtime will not say under SPMD, or before version 2.6, so this is the host's word.
        kind = importlib.import_module("torch_xla._internal.tpu").get_tpu_type() if platform == "tpu" else platform
    kinds = [TPU_KINDS.get(kind, kind)] * xr.addressable_runtime_device_count()
    if xr.is_spmd():
        describe(report, platform, kinds, total, xr.process_index(), xr.process_count())
        mesh = xs.Mesh(list(range(total)), (total,), ("all",))
        terms = torch.arange(1 + salt, 1 + salt + total, dtype=torch.int32, device="cpu").to(device)
        xs.mark_sharding(terms, mesh, ("all",))
        check_sum(report, salt, lambda: [int(terms.sum())])
        report["stage"] = "matmul"
        factor = torch.tensor(matrix(), dtype=torch.float32, device="cpu")
        copies = factor.to(device).repeat(total, 1, 1)
        xs.mark_sharding(copies, mesh, ("all", None, None))
        check_products(report, [timed(lambda: bool((copies @ copies == (factor @ factor).to(device)).all()))])
    elif xr.world_size() > 1:
        describe(report, platform, kinds[:1], xr.world_size(), xr.global_ordinal(), xr.world_size())
        if "host" in report:
            # A host's ordinals need not be consecutive.
            report["host"] = xr.host_index()
        check_torch(report, salt, [lambda x: x.to(device)], lambda x: xm.all_reduce(xm.REDUCE_SUM, x))
    else:
        describe(report, platform, kinds, len(kinds), 0, 1)
        names = xm.get_xla_supported_devices()
        check_torch(report, salt, [functools.partial(lambda to, x: x.cpu().to(to), to) for to in names], lambda x: x)
