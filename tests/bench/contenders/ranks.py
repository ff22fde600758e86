"""Four ranks save a state that is sharded by rows, and three restore it. Also a rank's program."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

import tensorkeep as tk
from tests.bench.contenders.base import Contender, Workers
from tests.bench.contenders.local import dcp_save
from tests.bench.contenders.ours import Ours
from tests.bench.workloads import Image


def start_ranks(running, size, image, server, folder):
    """The folder is for DCP's files."""
    command = ["env", "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1", sys.executable, "-m", __name__]
    command += [image.path, server.address, folder, str(size)]
    return Workers(running, [[*command, str(rank)] for rank in range(size)])


class OnRanks:
    def use(self, savers, loaders):
        self.savers, self.loaders, self.clients = savers, loaders, savers.pids + loaders.pids
        return self

    def save(self):
        self.savers.order(f"{self.kind}-save")

    def load(self):
        self.loaders.order(f"{self.kind}-load")


class OursOnRanks(OnRanks, Ours):
    def __init__(self, name, workload, server):
        super().__init__(name, workload, server, nearby=True, has_base=False)
        self.run_name = "bench"


class DcpOnRanks(OnRanks, Contender):
    kind = "peer"


def serve_as_rank(image, server, folder, size, rank):
    dist.init_process_group("gloo", f"file://{folder}.{size}", rank=rank, world_size=size)
    mesh = init_device_mesh("cpu", (size,))

    def own_rows(whole):
        rows = whole.chunk(size)[rank].numpy()
        shape = {"shape": whole.shape, "stride": whole.stride()}
        return DTensor.from_local(torch.from_numpy(rows), mesh, [Shard(0)], **shape)

    state = {name: own_rows(tensor) for name, tensor in Image(Path(image)).tensors.items()}
    run = tk.Run("bench", server=server)
    orders = {
        "ours-save": lambda: run.save(state),
        "ours-load": lambda: run.restore(state),
        "peer-save": lambda: dcp_save(state, folder),
        "peer-load": lambda: dcp.load(state, checkpoint_id=folder),
    }
    print("ready", flush=True)
    for line in sys.stdin:
        orders[line.strip()]()
        print("done", flush=True)


if __name__ == "__main__":
    serve_as_rank(*sys.argv[1:4], *map(int, sys.argv[4:]))
