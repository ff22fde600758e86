"""Folders that torch.distributed.checkpoint writes, from three real ranks."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.e2e.tensors import assert_same_tree, assert_same_values

SAVE = """
import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
folder, rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=3)
mesh = init_device_mesh("cpu", (3,))
state = torch.load(f"{folder}/whole.pt")
for name, dimension in [("rows", 0), ("columns", 1), ("few", 0)]:
    state["model"][name] = distribute_tensor(state["model"][name], mesh, [Shard(dimension)])
dcp.save(state, checkpoint_id=f"{folder}/dcp")
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    state = {
        "model": {
            "rows": torch.randn(10, 7),
            "columns": torch.randn(5, 11).bfloat16(),
            "few": torch.arange(2),
            "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
            "scalar": torch.tensor(2.5),
            "a.b": torch.zeros(3, 0),
        },
        "groups": [{"lr": 0.1, "betas": (0.9, torch.tensor(0.99))}, {"lr": 0.2}],
        "step": 12,
    }
    torch.save(state, folder / "whole.pt")
    environment = {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([sys.executable, "-c", SAVE, folder, str(rank)], env=environment)
        for rank in range(3)
    ]
    assert [rank.wait() for rank in ranks] == [0, 0, 0]
    return folder / "dcp", state


def test_chunks_become_whole_tensors_in_their_tree(tk, saved, tmp_path):
    folder, state = saved
    tk("push", folder, "m")
    tk("pull", "m", tmp_path / "out.pt")
    assert_same_values(torch.load(tmp_path / "out.pt"), state)
    tk("pull", "m", tmp_path / "w.safetensors", "--only", "model.*", "--strip-prefix", "model.")
    assert_same_values(load_file(tmp_path / "w.safetensors"), state["model"])
    tk("pull", "m", tmp_path / "copy")
    assert_same_tree(folder, tmp_path / "copy")


def test_an_unfinished_or_partial_folder_is_refused(tk, saved, tmp_path):
    for victim, keep, message in [
        (".metadata", None, "did not finish"),
        (".metadata", 100, "cut short"),
        ("__1_0.distcp", None, "is missing"),
        ("__2_0.distcp", 100, "cut short"),
    ]:
        for path in saved[0].iterdir():
            (tmp_path / "in").mkdir(exist_ok=True)
            (tmp_path / "in" / path.name).write_bytes(
                path.read_bytes()[: keep if path.name == victim else None]
            )
        if keep is None:
            (tmp_path / "in" / victim).unlink()
        assert message in tk.fails(1, "push", tmp_path / "in", "m")
