"""A rank for partitions.py. For each line "save|restore STEP PATIENCE" it prints the outcome."""

import json
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

import tensorkeep as tk


def state_at(step, dimension):
    torch.manual_seed(step)
    weights = torch.randn(3000, 4096)
    return {"w": distribute_tensor(weights, MESH, [Shard(dimension)], src_data_rank=None)}


def obey(what, step, patience):
    run = tk.Run("team/job", keep_last=2, retry_seconds=patience)
    if what == "save":
        return run.save(state_at(step, 0), step).step
    state = state_at(0, 1)
    restored = run.restore(state)
    assert torch.equal(state["w"].to_local(), state_at(restored, 1)["w"].to_local())
    return restored


if __name__ == "__main__":
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", sys.argv[1], rank=rank, world_size=size)
    MESH = init_device_mesh("cpu", (size,))
    for line in sys.stdin:
        order, *numbers = line.split()
        try:
            outcome = obey(order, *map(int, numbers))
        except tk.Error as error:
            print(error, file=sys.stderr)
            outcome = type(error).__name__
        print(json.dumps(outcome), flush=True)
