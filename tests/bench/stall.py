"""For how long a save in the background holds up a training job."""

import os
import statistics
import time
from collections import defaultdict

import torch
import torch.distributed.checkpoint as dcp

import tensorkeep as tk
from tests.bench.report import ROUNDS, report
from tests.bench.workloads import gpt2_with_adamw
from tests.support.programs import Server


def stall(work):
    def timed(name, function, *arguments, **options):
        os.sync()
        time.sleep(0.1)  # PyTorch's threads spin for a while after their work.
        start = time.perf_counter()
        result = function(*arguments, **options)
        times[name].append(time.perf_counter() - start)
        return result

    times = defaultdict(list)
    state = {name: torch.randn(shape) for name, shape in gpt2_with_adamw().items()}
    copies = {name: tensor.clone() for name, tensor in state.items()}
    with Server(work / "store") as server:
        run = tk.Run("python", server=server.address, keep_last=1)
        for _ in range(ROUNDS):
            timed("copy", lambda: [copies[name].copy_(state[name]) for name in state])
            timed("stall", run.save, state, wait=False)
            run.wait()
            timed("dcp", dcp.async_save, state, checkpoint_id=work / "dcp").result()

    median = {name: statistics.median(values) for name, values in times.items()}
    report("Seconds of stall", median["stall"])
    report("  the first time", times["stall"][0])
    report("Stall / one copy", median["stall"] / median["copy"], at_most=1.2)
    report("Stall / dcp.async_save's", median["stall"] / median["dcp"], at_most=1)
