"""What the folders here hold. Run it with a new folder's path when the format gains a version."""

import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import torch

import tensorkeep as tk
from tests.support.programs import Cli, Server

ADMIN = "tk_fixture"
FLAGS = ("--admin-token-sha256", hashlib.sha256(ADMIN.encode()).hexdigest())


def noise(seed, size):
    """The same for ever, which no library's generator promises."""
    return hashlib.shake_128(seed.encode()).digest(size)


def tensor(seed, dtype, *shape):
    values = torch.tensor(list(noise(seed, torch.Size(shape).numel())))
    return ((values - 128) / 64).to(dtype).view(shape)


def state_at(step):
    """Most of it does not change, so that the second save borrows from the first."""
    frozen = tensor("frozen", torch.float32, 64, 128)
    return {
        "frozen": frozen,
        "tied": frozen,
        "head": tensor(f"head {step}", torch.bfloat16, 16, 128),
        "phase": tensor("phase", torch.complex64, 5),
        "plain": {"step": step, "big": 2**100, "pair": ("ü", None), 7: b"\0\xff"},
    }


def drifted_to(step):
    """Nearly the same at each step, so that the later ones are stored as deltas."""
    weights = tensor("drifting", torch.bfloat16, 64, 128)
    weights[:, : 3 * step : 3] *= 1.01
    return {"weights": weights}


def pushed_files():
    header = b'{"w":{"dtype":"I16","shape":[2,50],"data_offsets":[0,200]}}     '
    model = len(header).to_bytes(8, "little") + header + noise("w", 200)
    return {"model.safetensors": model, "notes/readme.txt": b"kept as it is\n"}


def fill(server):
    cli = Cli(server.address, token=ADMIN)
    for step in (1, 2, 3):
        tk.save(state_at(step), f"team/run@{step}", compress=True, metrics={"loss": 1 / step})
    cli("rm", "team/run@1", "--purge")
    cli("tag", "team/run@2", "best")
    cli("mark", "team/run@3", "bad")
    tk.save(state_at(9), "team/old@9", notes={"commit": "4f2a"})
    cli("tag", "team/old@9", "release")
    cli("rm", "team/old@9")
    cli("quota", "steps", "--delta", "on")
    for step in (1, 2, 3):
        tk.save(drifted_to(step), f"steps/policy@{step}")
    cli("rm", "steps/policy@1", "--purge")
    cli("quota", "team", "1GB")
    cli("retain", "team/run", "--last", 5)
    cli("tokens", "--create", "reader", "--grant", "team=read")
    with tempfile.TemporaryDirectory() as folder:
        for name, data in pushed_files().items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(data)
        cli("push", folder, "files")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch), *FLAGS) as running:
        os.environ |= {"TENSORKEEP_SERVER": running.address, "TENSORKEEP_TOKEN": ADMIN}
        fill(running)
        running.stop()
        shutil.copytree(scratch, sys.argv[1], ignore=shutil.ignore_patterns("ballast"))
