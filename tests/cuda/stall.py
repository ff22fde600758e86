"""For how long a background save holds up a job on a GPU. Fails if that misses its target."""

import statistics
import sys
import tempfile
import time

import torch

import tensorkeep as tk
from tests.bench.report import ROUNDS, report
from tests.bench.workloads import gpt2_with_adamw
from tests.cuda.device import DEVICE

TARGET = 1.2
HAS_GPU = DEVICE != "cpu"


def seconds_of(function):
    """Includes the work that the function leaves queued on the GPU."""
    synchronize = torch.cuda.synchronize if HAS_GPU else lambda: None
    synchronize()
    start = time.perf_counter()
    function()
    synchronize()
    return time.perf_counter() - start


def measure():
    state = {name: torch.randn(shape, device=DEVICE) for name, shape in gpt2_with_adamw().items()}
    pinned = {name: torch.zeros(each.shape, pin_memory=HAS_GPU) for name, each in state.items()}

    def copy():
        for name, tensor in state.items():
            pinned[name].copy_(tensor, non_blocking=True)

    run, copies, stalls = tk.Run("stall", keep_last=1), [], []
    run.restore(state)
    for _ in range(ROUNDS):
        copies.append(seconds_of(copy))
        stalls.append(seconds_of(lambda: run.save(state, wait=False)))
        run.wait()
    stall = statistics.median(stalls)
    ratio = stall / statistics.median(copies)
    report(f"Seconds of stall on {torch.cuda.get_device_name() if HAS_GPU else 'the CPU'}", stall)
    report("  the first time, which pins the buffer", stalls[0])
    report("Stall / one copy to pinned memory", ratio, at_most=TARGET if HAS_GPU else None)
    return ratio


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tk.serve(folder):
        sys.exit(measure() > TARGET and HAS_GPU)
