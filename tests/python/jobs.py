"""Starts real torchrun jobs on gloo, and holds what their ranks share."""

import datetime
import os
import subprocess
import sys
import tempfile

import torch.distributed as dist
from torch.distributed.tensor import DTensor, init_device_mesh

from tests.support.programs import ROOT

RANK, SIZE = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def torchrun(module, ranks, *functions, succeeds=True):
    """Each rank runs those functions of the module in this folder. All meet through files, since
    PyTorch's TCP store would listen beyond loopback."""
    with tempfile.TemporaryDirectory() as folder:
        launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        meeting = [
            "--rdzv-backend=c10d",
            "--rdzv-conf=store_type=file",
            f"--rdzv-endpoint={folder}/agents",
            "--local-addr=127.0.0.1",
        ]
        job = ["-m", f"tests.python.{module}", f"file://{folder}/ranks", *functions]
        environment = os.environ | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        result = subprocess.run(
            [*launcher, *meeting, *job],
            cwd=ROOT,
            env=environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
    assert (result.returncode == 0) == succeeds, result.stderr


def join_job():
    """Returns a mesh of all ranks."""
    timeout = datetime.timedelta(seconds=float(os.environ.get("JOB_TIMEOUT", "1800")))
    dist.init_process_group("gloo", sys.argv[1], timeout, rank=RANK, world_size=SIZE)
    return init_device_mesh("cpu", (SIZE,))


def run_named(functions):
    for name in sys.argv[2:]:
        functions[name]()
    # Otherwise gloo may still be releasing a tensor as Python shuts down, and abort the process.
    dist.barrier()
    dist.destroy_process_group()


def of_all_ranks(value):
    values = [None] * SIZE
    dist.all_gather_object(values, value)
    return values


def whole(value):
    if isinstance(value, dict):
        return {key: whole(inner) for key, inner in value.items()}
    return value.full_tensor() if isinstance(value, DTensor) else value
