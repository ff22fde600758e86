"""A job under torchrun that must resume bit for bit. All of its ranks share one device.

Its arguments are the kind of parallelism and the backend.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer

import tensorkeep as tk
from tests.cuda.device import DEVICE


def new_job(parallelism, seed):
    torch.manual_seed(seed)
    layers = torch.nn.Linear(64, 255), torch.nn.Dropout(), torch.nn.Linear(255, 1)
    model = torch.nn.Sequential(*layers).to(DEVICE)
    if parallelism == "fsdp2":
        fully_shard(model, mesh=init_device_mesh(DEVICE, (dist.get_world_size(),)))
    elif parallelism == "fsdp1":
        model = FullyShardedDataParallel(model, use_orig_params=True, device_id=0)
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    if parallelism == "zero":
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
    else:
        optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(seed + dist.get_rank())
    return {"model": model, "optim": optimizer, "rng": tk.RNG()}


def losses_of(job):
    losses = []
    for _ in range(3):
        job["optim"].zero_grad()
        loss = job["model"](torch.randn(32, 64, device=DEVICE)).square().mean()
        loss.backward()
        job["optim"].step()
        losses.append(loss.item())
    return losses


def main(parallelism, backend):
    torch.cuda.set_device(0)
    dist.init_process_group(backend)
    first, second = new_job(parallelism, seed=0), new_job(parallelism, seed=7)
    losses_of(first)
    with tk.Run(f"{parallelism}-{backend}") as run:
        run.save(first, step=3, wait=False)
        uninterrupted = losses_of(first)
    assert tk.Run(run.name).restore(second) == 3
    assert losses_of(second) == uninterrupted
    dist.barrier()
    # PyTorch's gloo threads at times abort a process that exits just after a collective.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
