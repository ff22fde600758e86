"""JAX, in processes of its own. Their checks are in jax_job."""

import os
import shlex
import subprocess
import sys

import numpy as np
import torch

import tensorkeep as tk
from tests.support.programs import ROOT, program

JOB = [sys.executable, "-m", "tests.python.lifetime.jax_job"]


def run(command, devices):
    flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}", "no_proxy": "*"}
    options = {"cwd": ROOT, "capture_output": True, "text": True, "timeout": 300}
    result = subprocess.run(command, env=os.environ | flags, **options)
    assert result.returncode == 0, result.stderr[-4000:]


def test_four_devices_resume_on_two_bit_for_bit_and_pytorch_shares_the_checkpoints(cli, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(4, 8, bias=False)).bfloat16()
    tk.save({"model": model, "count": torch.tensor([2**40])}, "torch")
    np.save(tmp_path / "w.npy", model[0].weight.detach().float())
    run([*JOB, tmp_path, "train_unbroken", "keep_kinds_of_arrays"], devices=4)
    run([*JOB, tmp_path, "resume", "restore_nnx_in_place", "load_from_pytorch"], devices=2)

    name, kernel = "train.params.params.layers_0.kernel", np.load(tmp_path / "kernel.npy")
    blobs = {blob["name"]: blob for blob in cli.json("show", "jax")["blobs"]}
    assert blobs[name]["shard_count"] == 4
    state = {"w": torch.zeros(4, 16)}
    tk.Run("m").restore(state, "jax@3", rename={name: "w"}, strict=False)
    cli("pull", "jax", tmp_path / "all.pt")
    pulled = torch.load(tmp_path / "all.pt")["train"]["params"]["params"]["layers_0"]["kernel"]
    for tensor in (state["w"], tk.load("jax", select=name), pulled):
        assert torch.equal(tensor, torch.from_numpy(kernel))


def test_two_processes_save_restore_and_stop_together(tmp_path):
    """In a network of their own, since JAX listens on the address of the host's name."""
    job = shlex.join([*JOB, str(tmp_path), "save_from_two_processes"])
    server = shlex.join(map(str, [*program("tensorkeep-server"), "--data", tmp_path / "own"]))
    script = f"""ip link set lo up; hostname localhost; unset TENSORKEEP_SERVER; {server} &
        PROCESS=1 {job} & PROCESS=0 {job} && wait $!"""
    run(
        ["unshare", "-Urnu", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script],
        devices=2,
    )
