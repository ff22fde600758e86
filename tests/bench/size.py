"""What compression and reuse save, and how well that is foretold."""

import torch
from safetensors.torch import load_file, save_file
from zipnn import ZipNN

from tests.bench.report import report
from tests.support.models import gpt2_folder
from tests.support.programs import Cli, Server


def push_compressed(tk, path, label, at_most=None):
    expected = tk.json("estimate", path, "--compress")["expected_stored_bytes"]
    stored = tk.json("push", path, "compressed", "--compress")["stored_bytes"]
    tk("rm", "compressed", "--purge")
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
