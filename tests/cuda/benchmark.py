"""For how long a save and a restore hold up a job on a GPU. Fails if the save misses its target."""

import functools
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


def measure_stall(state):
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


def measure_restore(state, folder):
    tk.save(state, "restore")
    torch.save(state, f"{folder}/state.pt")

    def from_file():
        for name, tensor in torch.load(f"{folder}/state.pt", "cpu", mmap=True).items():
            state[name].copy_(tensor)

    # The first reads of a checkpoint bring it into the page cache.
    restore = functools.partial(tk.Run("restore").restore, state)
    rounds = [(seconds_of(restore), seconds_of(from_file)) for _ in range(2 + ROUNDS)][2:]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    report("Seconds of a warm restore", ours)
    report("Its rate / that of a mapped file, into the same tensors", theirs / ours)


def main():
    state = {name: torch.randn(shape, device=DEVICE) for name, shape in gpt2_with_adamw().items()}
    with tempfile.TemporaryDirectory() as folder, tk.serve(f"{folder}/store"):
        ratio = measure_stall(state)
        measure_restore(state, folder)
    return HAS_GPU and ratio > TARGET


if __name__ == "__main__":
    sys.exit(main())
