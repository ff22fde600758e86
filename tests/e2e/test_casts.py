"""Casts against PyTorch's own, on both architectures."""

import pytest
import torch
from safetensors.torch import load_file

from tests.e2e.tensors import bytes_of, random_bits
from tests.support.programs import Cli, Server

TARGETS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


def hard_values():
    every_half = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    # On and beside every tie of the 16-bit and 8-bit types.
    ties = (torch.arange(2**19, dtype=torch.int32) << 13) + 0x1000 * torch.randint(
        2, (2**19,), dtype=torch.int32
    )
    near_ties = (ties + torch.randint(-1, 2, ties.shape, dtype=torch.int32)).view(torch.float32)
    return {
        "float64": near_ties.double() * (1 + 2**-40 * torch.randn(2**19, dtype=torch.float64)),
        "float32": near_ties,
        "float16": every_half.view(torch.float16),
        "bfloat16": every_half.clone().view(torch.bfloat16),
        "float8_e4m3fn": random_bits(torch.float8_e4m3fn, 4096),
        "float8_e5m2": random_bits(torch.float8_e5m2, 4096),
    }


def assert_same_bits(ours, theirs):
    """PyTorch's bits for a NaN vary with the CPU, so any NaN will do."""
    assert ours.dtype == theirs.dtype
    nan = theirs.float().isnan()
    assert torch.equal(ours.float().isnan(), nan)
    rows = [t.view(torch.uint8).view(len(t), -1)[~nan] for t in (ours, theirs)]
    assert torch.equal(*rows)


@pytest.mark.parametrize("arch", ["x86", "s390x"])
def test_the_server_casts_to_the_same_bits_as_pytorch(arch, write, tmp_path):
    tensors = hard_values()
    counts = torch.arange(5)
    with Server(tmp_path / "store", arch=arch) as server:
        cli = Cli(server.address)
        cli("push", write(tensors | {"counts": counts}), "m")
        for target in TARGETS:
            cli("pull", "m", tmp_path / "cast.safetensors", "--cast", target)
            cast = load_file(tmp_path / "cast.safetensors")
            assert bytes_of(cast["counts"]) == bytes_of(counts)
            for name, tensor in tensors.items():
                assert_same_bits(cast[name], tensor.to(getattr(torch, target)))
        for target in (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz):
            raw = bytearray(cli("cat", "m", "float32", "--cast", target))
            assert_same_bits(torch.frombuffer(raw, dtype=target), tensors["float32"].to(target))


@pytest.mark.parametrize("arch", ["x86", "s390x"])
def test_store_as_rounds_as_pytorch_does_and_is_marked_lossy(arch, server, write, tmp_path):
    cli = Cli(server.address, arch)
    tensors = {"optim.m": hard_values()["float32"], "w": torch.randn(1000)}
    path = write(tensors)
    flags = ["--store-as", "optim.*=bf16"]
    promised = cli.json("estimate", path, *flags)["max_stored_bytes"]
    assert cli.json("push", path, "m", *flags)["stored_bytes"] == promised
    assert promised < 0.52 * path.stat().st_size

    cli("pull", "m", tmp_path / "back.safetensors")
    back = load_file(tmp_path / "back.safetensors")
    assert_same_bits(back["optim.m"], tensors["optim.m"].bfloat16().float())
    assert torch.equal(back["w"], tensors["w"])
    assert {b["name"]: b["lossy"] for b in cli.json("show", "m")["blobs"]} == {
        "optim.m": True,
        "w": False,
    }
    assert "lossy: stored as bfloat16" in cli.text("show", "m")


def test_a_folder_is_cast_file_by_file(tk, write, tmp_path):
    tensors = {part: torch.randn(9) for part in ("unet", "vae")}
    for part, tensor in tensors.items():
        write({"w": tensor}, f"in/{part}/model.safetensors")
    (tmp_path / "in/config.json").write_text("{}")
    tk("push", tmp_path / "in", "m")
    tk("pull", "m", tmp_path / "out", "--cast", "fp16")
    assert (tmp_path / "out/config.json").read_text() == "{}"
    for part, tensor in tensors.items():
        assert_same_bits(load_file(tmp_path / f"out/{part}/model.safetensors")["w"], tensor.half())
