import filecmp

import pytest
import torch
from safetensors import safe_open

from tests.e2e.tensors import assert_same_tree, bytes_of
from tests.support.models import gpt2_folder, write_large_tensor
from tests.support.programs import Cli, bytes_on_disk

MIB = 2**20


def test_gpt2_is_estimated_pushed_pulled_and_read_natively_on_s390x(tk, server, tmp_path):
    folder = gpt2_folder()
    estimate = tk.json("estimate", folder, "gpt2")
    stored = tk.json("push", folder, "gpt2")["stored_bytes"]
    assert stored <= estimate["max_stored_bytes"] <= 1.001 * stored
    assert server.stored_bytes() == pytest.approx(stored, rel=0.001)
    in_all = server.stored_bytes() if server.in_s3 else bytes_on_disk(server.data)
    assert tk.json("du")[0]["stored_bytes"] == pytest.approx(in_all, rel=0.01)
    assert estimate["groups"][1]["name"] == "h.*.mlp.c_fc.weight"

    tk("pull", "gpt2", tmp_path / "copy")
    assert_same_tree(folder, tmp_path / "copy")
    weights = safe_open(folder / "model.safetensors", "pt")
    for name in ("wte.weight", "h.11.attn.c_attn.bias"):
        on_s390x = Cli(server.address, "s390x")("cat", "gpt2", name)
        assert on_s390x == bytes_of(weights.get_tensor(name), "big")

    expected = tk.json("estimate", folder, "small", "--compress")["expected_stored_bytes"]
    compressed = tk.json("push", folder, "small", "--compress")["stored_bytes"]
    assert expected == pytest.approx(compressed, rel=0.02)
    assert compressed < 0.8 * stored


@pytest.mark.slow
def test_a_tensor_above_4_gib_round_trips_in_little_memory(tk, server, tmp_path):
    size = 2**32 + 1
    original, copy = tmp_path / "big.safetensors", tmp_path / "copy.safetensors"
    start = write_large_tensor(original, size)
    assert tk.peak_memory("push", original, "big") < 256 * MIB
    assert tk.peak_memory("pull", "big", copy) < 256 * MIB
    assert server.peak_memory() < 256 * MIB
    assert filecmp.cmp(original, copy, shallow=False)

    with original.open("rb") as file:
        for end in (2**31 - 1, 2**31 + 2, size):
            file.seek(start + end - 16)
            assert tk("cat", "big", "big", "--slice", f"{end - 16}:{end}") == file.read(16)

    copy.unlink()
    zip64 = tmp_path / "copy.pt"
    assert tk.peak_memory("pull", "big", zip64) < 256 * MIB
    with original.open("rb") as file:
        file.seek(-16, 2)
        assert bytes_of(torch.load(zip64, mmap=True)["big"][-16:]) == file.read()
    assert tk.peak_memory("push", zip64, "big") < 256 * MIB
    assert tk.json("show", "big")["identical_to"]
