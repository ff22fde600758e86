"""For how long a save in the background holds up a training job. Also a DDP rank's program."""

import json
import os
import signal
import statistics
import subprocess
import sys
import time
import warnings
from collections import defaultdict

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import tensorkeep as tk
from tests.bench.report import ROUNDS, report, seconds_of
from tests.bench.workloads import gpt2_with_adamw
from tests.support.programs import Server

DDP_RANKS = 2


class Stopwatch:
    def __init__(self):
        self.times = defaultdict(list)

    def time(self, name, function, *arguments, **options):
        os.sync()
        time.sleep(0.1)  # PyTorch's threads spin for a while after their work.
        if dist.is_initialized():
            dist.barrier()
        start = time.perf_counter()
        result = function(*arguments, **options)
        self.times[name].append(time.perf_counter() - start)
        return result

    def medians(self):
        return {name: statistics.median(values) for name, values in self.times.items()}


def copier(tensors):
    copies = [tensor.clone() for tensor in tensors]
    return lambda: [copy.copy_(tensor) for copy, tensor in zip(copies, tensors, strict=True)]


def alone(work, server):
    watch, run = Stopwatch(), tk.Run("python", server=server.address, keep_last=1)
    state = {name: torch.randn(shape) for name, shape in gpt2_with_adamw().items()}
    copy = copier(list(state.values()))
    run.restore(state)
    time.sleep(3)  # A job trains before it saves.
    for _ in range(ROUNDS):
        watch.time("copy", copy)
        watch.time("stall", run.save, state, wait=False)
        run.wait()
        watch.time("dcp", dcp.async_save, state, checkpoint_id=work / "dcp").result()

    median = watch.medians()
    report("Seconds of stall", median["stall"])
    report("  the first time, after a restore", watch.times["stall"][0])
    report("Stall / one copy", median["stall"] / median["copy"], at_most=1.2)
    report("Stall / dcp.async_save's", median["stall"] / median["dcp"], at_most=1)


def in_an_outage(server):
    watch, run = Stopwatch(), tk.Run("outage", server=server.address, keep_last=1)
    state = {name: torch.randn(shape) for name, shape in gpt2_with_adamw().items()}
    run.save(state, wait=False)
    run.wait()
    server.process.send_signal(signal.SIGSTOP)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(ROUNDS + 2):
            watch.time("stall", run.save, state, wait=False)
    server.process.send_signal(signal.SIGCONT)
    run.wait()
    report("Seconds of stall while the server hangs", watch.medians()["stall"])
    report("  the longest, which finds that out", max(watch.times["stall"]))


def under_ddp(work, server):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", __name__, server.address, f"file://{work}/ranks"]
    ranks = [
        subprocess.Popen([*command, str(rank)], env=environment, stdout=subprocess.PIPE)
        for rank in range(DDP_RANKS)
    ]
    medians = [json.loads(rank.communicate()[0]) for rank in ranks]
    stall, copy = (max(median[name] for median in medians) for name in ("stall", "copy"))
    report(f"Seconds of stall under DDP, on {DDP_RANKS} ranks", stall)
    report("  / one copy of the whole state", stall / copy, at_most=1.2)
    polling = max(median["preempted"] for median in medians)
    report("Milliseconds for a call of preempted()", 1000 * polling, at_most=1)


def stall(work):
    with Server(work / "store") as server:
        alone(work, server)
        in_an_outage(server)
        under_ddp(work, server)


def serve_as_rank(server, meeting, rank):
    """All ranks copy at the same time, as they all save at the same time."""
    dist.init_process_group("gloo", meeting, rank=rank, world_size=DDP_RANKS)
    torch.manual_seed(0)
    shapes = [shape for name, shape in gpt2_with_adamw().items() if name.startswith("model.")]
    model = torch.nn.ParameterList(map(torch.randn, shapes))
    optimizer = torch.optim.AdamW(model.parameters())
    for parameter in model:
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    state = {"model": torch.nn.parallel.DistributedDataParallel(model), "optim": optimizer}
    slots = [slot for each in optimizer.state.values() for slot in each.values()]
    copy = copier([*model.state_dict().values(), *slots])

    watch, run = Stopwatch(), tk.Run("ddp", server=server, keep_last=1)
    for _ in range(ROUNDS):
        watch.time("copy", copy)
        watch.time("stall", run.save, state, wait=False)
        run.wait()
    for _ in range(200):
        # This stands for a step, in which the ranks wait for each other.
        time.sleep(0.005)
        dist.barrier()
        watch.times["preempted"].append(seconds_of(run.preempted))
    print(json.dumps(watch.medians()))
    dist.destroy_process_group()


if __name__ == "__main__":
    serve_as_rank(sys.argv[1], sys.argv[2], int(sys.argv[3]))
