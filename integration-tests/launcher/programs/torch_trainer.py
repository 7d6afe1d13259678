"""One step of PyTorch. The arguments choose how its ranks start and end."""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed import destroy_process_group


def train(local_rank, ranks=None):
    if ranks:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29400", RANK=str(local_rank), WORLD_SIZE=str(ranks))
    if "RANK" in os.environ and "no-group" not in sys.argv:
        dist.init_process_group("nccl" if dist.is_nccl_available() else "gloo")
    try:
        weights = torch.ones(8)
        if "on-cpu" not in sys.argv:
            torch.cuda.set_device(local_rank)
            weights = weights.cuda()
        if "crash" in sys.argv and os.environ["RANK"] == "0":
            raise RuntimeError("the trainer's own fault")
        weights.requires_grad_().square().sum().backward()
        if dist.is_initialized():
            dist.all_reduce(weights.grad)
    finally:
        if "destroy" in sys.argv:
            destroy_process_group()


if __name__ == "__main__":
    if "spawn" in sys.argv:
        torch.multiprocessing.spawn(train, args=(torch.cuda.device_count(),), nprocs=torch.cuda.device_count())
    else:
        train(int(os.environ.get("LOCAL_RANK", 0)))
