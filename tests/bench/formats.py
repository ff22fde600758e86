"""The speed and memory of each file format, beside safetensors."""

import os
import statistics

import gguf
import numpy as np
import torch
from safetensors.torch import save_file

from tests.bench.report import ROUNDS, report, seconds_of
from tests.support.programs import Cli, Server


def save_gguf(tensors, path, with_data=True):
    writer = gguf.GGUFWriter(path, "llama")
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    if with_data:
        writer.write_tensors_to_file()
    else:
        writer.write_ti_data_to_file()
    writer.close()


def save_npz(tensors, path):
    np.savez(path, **{name: tensor.numpy() for name, tensor in tensors.items()})


SAVERS = {"safetensors": save_file, "pt": torch.save, "gguf": save_gguf, "npz": save_npz}


def push_rates(tk, work):
    tensors = {f"layer.{i}": torch.randn(2_500_000) for i in range(100)}
    times = {kind: [] for kind in SAVERS}
    for kind, save in SAVERS.items():
        save(tensors, work / f"m.{kind}")
    os.sync()
    for turn in range(2 * ROUNDS):
        kinds = list(SAVERS)
        for kind in kinds[turn % 4 :] + kinds[: turn % 4]:
            times[kind].append(seconds_of(tk, "push", work / f"m.{kind}", "m", "--no-reuse"))
            tk("rm", "m", "--purge")
    median = {kind: statistics.median(values) for kind, values in times.items()}
    report("Push of 1 GB of safetensors, GB/s", 1 / median["safetensors"])
    for kind in ("pt", "gguf", "npz"):
        report(f"Push of .{kind} / safetensors", median["safetensors"] / median[kind], at_least=0.9)
    for kind in SAVERS:
        (work / f"m.{kind}").unlink()


def peaks(tk, work):
    big = torch.randn(2**20 + 1).repeat(1100)
    for kind in ("pt", "gguf"):
        path = work / f"big.{kind}"
        SAVERS[kind]({"big": big, "after": big[:9].clone()}, path)
        report(
            f"Peak MiB, 4.6 GB .{kind}: push",
            tk.peak_memory("push", path, "big") / 2**20,
            at_most=256,
        )
        path.unlink()
        peak = tk.peak_memory("pull", "big", path, "--byte-order", "big")
        report(f"Peak MiB, 4.6 GB .{kind}: pull in the other order", peak / 2**20, at_most=256)
        path.unlink()
        tk("rm", "big", "--purge")


def estimates(tk, work):
    """Sparse files with real headers: an estimate that read their data would take seconds."""
    tensors = {f"layer.{i}": torch.empty(10_000_000) for i in range(250)}
    with torch.serialization.skip_data():
        torch.save(tensors, work / "huge.pt")
    save_gguf(tensors, work / "huge.gguf", with_data=False)
    os.truncate(work / "huge.gguf", 10**10 + 2**20)
    np.lib.format.open_memmap(work / "huge.npy", "w+", "f4", (2_500_000_000,))
    for path in sorted(work.glob("huge.*")):
        report(
            f"Seconds to estimate a 10 GB {path.suffix}",
            seconds_of(tk, "estimate", path),
            at_most=1,
        )


def formats(work):
    with Server(work / "store") as server:
        for measure in (push_rates, peaks, estimates):
            measure(Cli(server.address), work)
