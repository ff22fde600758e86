"""Runs a module's `on_several_ranks` on two gloo ranks, and gives cases what they need of ranks.

The ranks meet through a file, since PyTorch's TCP store would listen beyond loopback.
"""

import gc
import importlib
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest
import torch.distributed as dist

from tests.support.programs import ROOT


def marked_slow(names, slow):
    assert slow <= set(names)
    return [pytest.param(name, marks=pytest.mark.slow) if name in slow else name for name in names]


def world_size():
    return dist.get_world_size() if dist.is_initialized() else 1


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def barrier():
    if dist.is_initialized():
        dist.barrier()


def on_first_rank(action):
    barrier()
    if rank() == 0:
        action()
    barrier()


def run_on_two_ranks(folder, **cases):
    """Each keyword names a module and lists its cases. If one rank fails, the other is ended."""
    # The libraries require an address to be set, but use the group that they find.
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    command = [sys.executable, "-m", __name__, folder, json.dumps(cases)]
    logs, ranks = [folder / f"rank-{number}.log" for number in range(2)], []
    for number, log in enumerate(logs):
        own = {"RANK": str(number), "LOCAL_RANK": str(number), "MASTER_PORT": "0"}
        with log.open("w") as output:
            streams = {"stdout": output, "stderr": subprocess.STDOUT}
            ranks.append(
                subprocess.Popen(command, cwd=ROOT, env=os.environ | shared | own, **streams)
            )
    deadline = time.monotonic() + 900
    while {each.poll() for each in ranks} in ({None}, {None, 0}) and time.monotonic() < deadline:
        time.sleep(0.1)
    for each in ranks:
        each.kill()
    report = "\n=====\n".join(log.read_text()[-5000:] for log in logs)
    assert [each.wait() for each in ranks] == [0, 0], report


if __name__ == "__main__":
    folder, cases = Path(sys.argv[1]), json.loads(sys.argv[2])
    modules = {name: importlib.import_module(f"tests.python.trainers.{name}") for name in cases}
    # The Trainer collects garbage whenever it starts, which would walk all that is imported.
    gc.freeze()
    dist.init_process_group(
        "gloo", f"file://{folder}/meeting", rank=int(os.environ["RANK"]), world_size=2
    )
    warnings.simplefilter("ignore")
    for name, module in modules.items():
        module.on_several_ranks(folder / name, cases[name])
    dist.barrier()
    dist.destroy_process_group()
