"""One step of PyTorch/XLA: `spmd`, `spawn` or `plain`."""

import sys

import torch
import torch_xla
import torch_xla.runtime as xr


def train(_):
    weights = torch.ones(8, device=torch_xla.device())
    weights -= 0.1 * weights.square()
    torch_xla.sync()


if __name__ == "__main__":
    if "spmd" in sys.argv:
        xr.use_spmd()
    if "spawn" in sys.argv:
        torch_xla.launch(train)
    else:
        train(0)
