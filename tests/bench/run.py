"""Measures speed, memory and size, each beside its target. See docs/benchmarks.md."""

import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from zipnn import ZipNN

from tests.bench.formats import formats
from tests.bench.growth import growth
from tests.bench.page import page
from tests.bench.python import python
from tests.bench.report import ROUNDS, report
from tests.support.models import gpt2_folder, write_large_tensor
from tests.support.programs import ROOT, Cli, Listener, Server, program
from tests.support.secured import SecuredServer


def measure_rates(work):
    bench = program("tensorkeep-bench")
    with (
        Listener([*bench, "wire-server"]) as wire,
        Listener([*bench, "discarding-server", work / "discarding"]) as discarding,
        Server(work / "store") as real,
        SecuredServer(work) as secured,
    ):
        config = work / "client.toml"
        token = secured.token("default=write")
        config.write_text(
            f'server = "{secured.address}"\ntoken = "{token}"\ntls-ca = "tls/authority.pem"'
        )
        addresses = [wire.address, discarding.address, real.address, secured.address]
        command = ["env", f"TENSORKEEP_CONFIG={config}", *bench, "measure", work, str(ROUNDS)]
        output = subprocess.check_output([*command, *addresses], text=True)
    rates = defaultdict(list)
    for line in output.splitlines():
        name, rate = line.split("\t")
        rates[name].append(float(rate) / 1e9)
    return rates


def speed(work):
    rates = measure_rates(work)
    median = {name: statistics.median(values) for name, values in rates.items()}
    print(f"GB/s, the median of {ROUNDS} rounds (lowest to highest)")
    for name, values in sorted(rates.items()):
        print(f"  {name:<56}{median[name]:>9.2f}  ({min(values):.2f} to {max(values):.2f})")

    disk, wire = (max(v for n, v in median.items() if n.startswith(c)) for c in ("disk", "wire"))
    report("Durable save / best disk", median["durable save"] / disk, at_least=0.9)
    segmented = next(rate for name, rate in median.items() if name.startswith("disk: 23 files"))
    report("Durable save / disk with a sync for each segment", median["durable save"] / segmented)
    report(
        "Compressed bfloat16 save / best disk",
        median["compressed bfloat16 save"] / disk,
        at_least=1.2,
    )
    with_tls = median["durable save, TLS and tokens"]
    report("Durable save with TLS and tokens / best disk", with_tls / disk, at_least=0.85)
    report(
        "Warm load with TLS / without", median["warm load, TLS and tokens"] / median["warm load"]
    )
    report("Discarded save / best wire", median["discarded save"] / wire, at_least=0.5)
    report("Warm load / best wire", median["warm load"] / wire, at_least=0.45)
    for name in ("durable save", "discarded save", "warm load"):
        report(
            f"Opposite / same order, {name}",
            median[f"{name}, opposite order"] / median[name],
            at_least=0.8,
        )


def memory(work):
    path = work / "big.safetensors"
    write_large_tensor(path, 5 * 2**30)
    with Server(work / "store") as server:
        tk = Cli(server.address)
        report(
            "Peak MiB for a 5 GiB tensor: push",
            tk.peak_memory("push", path, "big") / 2**20,
            at_most=256,
        )
        path.unlink()
        report(
            "Peak MiB for a 5 GiB tensor: pull",
            tk.peak_memory("pull", "big", path) / 2**20,
            at_most=256,
        )
        report("Peak MiB for a 5 GiB tensor: server", server.peak_memory() / 2**20, at_most=256)


def push_compressed(tk, path, label, at_most=None):
    expected = tk.json("estimate", path, "--compress")["expected_stored_bytes"]
    stored = tk.json("push", path, "compressed", "--compress")["stored_bytes"]
    tk("rm", "compressed")
    report(f"{label}: compressed / file", stored / path.stat().st_size, at_most=at_most)
    report(f"{label}: error of the expected size, %", 100 * abs(expected / stored - 1), at_most=2)


def zipnn_ratio(tensors):
    compressed = sum(len(ZipNN(input_format="torch").compress(t.clone())) for t in tensors.values())
    return compressed / sum(t.nbytes for t in tensors.values())


def size_of_gpt2(tk, path):
    folder = gpt2_folder()
    promised = tk.json("estimate", folder)["max_stored_bytes"]
    report(
        "GPT-2: max_stored_bytes / stored",
        promised / tk.json("push", folder, "gpt2")["stored_bytes"],
        at_least=1,
    )
    # The file also holds the attention masks, which are no weights and shrink to nothing.
    tensors = load_file(folder / "model.safetensors")
    weights = {name: t for name, t in tensors.items() if not name.endswith(".attn.bias")}
    for label, chosen in {
        "GPT-2's file": tensors,
        "GPT-2's weights": weights,
        "GPT-2's weights as bfloat16": {name: t.bfloat16() for name, t in weights.items()},
    }.items():
        save_file(chosen, path)
        push_compressed(tk, path, label)
        report(f"{label}: ZipNN", zipnn_ratio(chosen))


def size_with_reuse(tk, path):
    tensors = {f"layer.{i}": torch.randn(500_000) for i in range(500)}
    save_file(tensors, path)
    tk("push", path, "reuse")
    for i in range(0, 500, 100):
        tensors[f"layer.{i}"] += 1
    save_file(tensors, path)
    pushed = tk.json("push", path, "reuse")
    for key in ("sent", "stored"):
        report(
            f"1% of 1 GB changed: {key}, %",
            100 * pushed[f"{key}_bytes"] / pushed["logical_bytes"],
            at_most=3,
        )


def size(work):
    torch.manual_seed(0)
    path = work / "model.safetensors"
    with Server(work / "store") as server:
        tk = Cli(server.address)
        for dtype, target in (("bfloat16", 0.67), ("float32", 0.84)):
            save_file({"w": (0.02 * torch.randn(10**8)).to(getattr(torch, dtype))}, path)
            push_compressed(tk, path, f"Normal {dtype}", target)
        size_of_gpt2(tk, path)
        size_with_reuse(tk, path)


if __name__ == "__main__":
    groups = {
        group.__name__: group for group in (speed, memory, size, formats, python, growth, page)
    }
    chosen_groups = sys.argv[1:] or list(groups)
    if not set(chosen_groups) <= set(groups):
        sys.exit(f"the groups are: {', '.join(groups)}")
    for group_name in chosen_groups:
        # Not in /tmp, which may be memory.
        with tempfile.TemporaryDirectory(prefix="bench.", dir=ROOT / "build") as scratch:
            groups[group_name](Path(scratch))
        print()
