"""Presents the CPU as CUDA devices. Tensors, process groups and collectives stay real, over gloo."""

import os

import torch

started = False
current = 0


def start():
    global started
    started = True


def set_device(device):
    global current
    torch.cuda._lazy_init()
    current = device


def to_device(tensor, device=None):
    torch.cuda._lazy_init()
    return tensor.clone()


torch.cuda._lazy_init = start
torch.cuda.is_initialized = lambda: started
torch.cuda.device_count = lambda: int(os.environ["GPUS"])
torch.cuda.current_device = lambda: current
torch.cuda.set_device = set_device
torch.cuda.get_device_name = lambda device: "Simulated GPU"
torch.cuda.max_memory_allocated = lambda device=None: 0
torch.cuda.empty_cache = lambda: None
torch.Tensor.cuda = to_device
