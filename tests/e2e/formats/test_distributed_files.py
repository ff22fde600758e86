"""Folders that torch.distributed.checkpoint writes, from three real ranks."""

import io
import pickle
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file

from tests.e2e.tensors import assert_same_tree, assert_same_values

SAVE = """
import os, sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
folder, rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=3)
mesh = init_device_mesh("cpu", (3,))
state = torch.load(f"{folder}/whole.pt")
for name, dimension in [("rows", 0), ("columns", 1), ("few", 0)]:
    state["model"][name] = distribute_tensor(state["model"][name], mesh, [Shard(dimension)])
dcp.save(state, checkpoint_id=f"{folder}/dcp")
safetensors = dcp.filesystem.SerializationFormat.SAFETENSORS
state["model"]["channels_last"] = state["model"]["channels_last"].contiguous()
writer = dcp.FileSystemWriter(f"{folder}/mixed", serialization_format=safetensors)
dcp.save(state, storage_writer=writer)
for name, joins in [("chunks", False), ("consolidated", True)]:
    writer = dcp.HuggingFaceStorageWriter(
        f"{folder}/{name}", save_distributed=True, enable_consolidation=joins
    )
    # PyTorch's consolidation refuses integers, and loses the value of a scalar.
    chosen = {k: v for k, v in state["model"].items() if k not in ("few", "scalar") or not joins}
    dcp.save(chosen, storage_writer=writer)
dist.barrier()
# gloo's threads sometimes abort the process while Python shuts down.
os._exit(0)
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


@pytest.mark.parametrize("form", ["dcp", "mixed"])
def test_chunks_become_whole_tensors_in_their_tree(tk, saved, tmp_path, form):
    folder, state = saved[0].with_name(form), saved[1]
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


@pytest.mark.parametrize("form", ["chunks", "consolidated"])
def test_chunks_in_safetensors_become_whole_tensors(tk, saved, tmp_path, form):
    folder, tensors = saved[0].with_name(form), dict(saved[1]["model"])
    if form == "consolidated":
        del tensors["few"], tensors["scalar"]
    tk("push", folder, "m")
    tk("pull", "m", tmp_path / "w.safetensors", *(f"--only={name}" for name in tensors))
    assert_same_values(load_file(tmp_path / "w.safetensors"), tensors)
    tk("pull", "m", tmp_path / "copy")
    assert_same_tree(folder, tmp_path / "copy")


def load_like(tensors, reader):
    loaded = {name: torch.zeros_like(tensor) for name, tensor in tensors.items()}
    dcp.load(loaded, storage_reader=reader, no_dist=True)
    return loaded


def test_chunks_in_safetensors_are_cast_or_joined(tk, saved, tmp_path):
    tensors = saved[1]["model"]
    tk("push", saved[0].with_name("chunks"), "m")
    tk("pull", "m", tmp_path / "joined.safetensors")
    assert_same_values(load_file(tmp_path / "joined.safetensors"), tensors)
    tk("pull", "m", tmp_path / "half", "--cast", "f16")
    halves = {name: tensors[name].half() for name in ("rows", "columns")} | {"few": tensors["few"]}
    reader = dcp.HuggingFaceStorageReader(str(tmp_path / "half"))
    assert reader.read_metadata().state_dict_metadata["rows"].properties.dtype == torch.float16
    assert_same_values(load_like(halves, reader), halves)


def test_safetensors_that_lack_a_chunk_are_refused(tk, saved, tmp_path):
    folder = shutil.copytree(saved[0].with_name("chunks"), tmp_path / "in")
    sorted(folder.iterdir())[1].unlink()
    assert "not a whole distributed checkpoint" in tk.fails(1, "push", folder, "m")


@pytest.mark.parametrize("form", ["dcp", "mixed"])
def test_a_narrowed_folder_can_be_pushed_again(tk, saved, tmp_path, form):
    first = tk.json("push", saved[0].with_name(form), "m", "--store-as", "*=bf16")
    out = tmp_path / "out"
    tk("pull", "m", out)
    assert tk.json("push", out, "m", "--store-as", "*=bf16")["digest"] == first["digest"]
    if form == "mixed":
        return  # PyTorch has no reader for this form.
    for place in pickle.loads((out / ".metadata").read_bytes()).storage_data.values():
        item = (out / place.relative_path).read_bytes()[place.offset :][: place.length]
        assert zipfile.ZipFile(io.BytesIO(item)).testzip() is None
    expected = {"model.rows": saved[1]["model"]["rows"].bfloat16().float()}
    assert_same_values(load_like(expected, dcp.FileSystemReader(out)), expected)


def test_the_other_order_is_refused_and_not_passed_off_as_done(tk, saved, tmp_path):
    tk("push", saved[0], "m")
    assert "--format torch" in tk.fails(1, "pull", "m", tmp_path / "big", "--byte-order", "big")
    tk("pull", "m", tmp_path / "big.pt", "--byte-order", "big")
    assert_same_values(torch.load(tmp_path / "big.pt"), saved[1])
