import filecmp
import hashlib
import json
import os
from pathlib import Path

import pytest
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
    assert bytes_on_disk(server.data / "objects") == pytest.approx(stored, rel=0.001)
    assert tk.json("du")[0]["stored_bytes"] == pytest.approx(bytes_on_disk(server.data), rel=0.01)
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


@pytest.fixture
def corpus():
    if "TENSORKEEP_CORPUS" not in os.environ:
        pytest.skip("TENSORKEEP_CORPUS is unset")
    return Path(os.environ["TENSORKEEP_CORPUS"])


def test_the_safetensors_files_of_the_corpus_give_their_expected_values(tk, corpus):
    expected = json.loads((corpus / "expected.json").read_text())
    files = [name for name in expected if name.endswith(".safetensors")]
    assert files
    for file in files:
        tk("push", corpus / file, "m")
        blobs = {blob["name"]: blob for blob in tk.json("show", "m")["blobs"]}
        for tensor in expected[file]["tensors"]:
            blob = blobs[tensor["name"]]
            assert (blob["dtype"], blob["shape"]) == (tensor["dtype"], tensor["shape"])
            values = tk("cat", "m", tensor["name"], "--byte-order", "little")
            assert hashlib.sha256(values).hexdigest() == tensor["sha256"], (file, tensor["name"])
        assert tk("pull", "m", "-") == (corpus / file).read_bytes()


def test_a_sharded_set_is_one_checkpoint_by_its_index_or_its_folder(tk, corpus, tmp_path):
    folder = corpus / "public/safetensors/flux_sharded"
    index = folder / "model.safetensors.index.json"
    assert tk.json("push", index, "a")["digest"] == tk.json("push", folder, "b")["digest"]
    tk("pull", "a", tmp_path / "set")
    assert_same_tree(folder, tmp_path / "set")
    tk("pull", "a", tmp_path / "one.safetensors")
    merged = safe_open(tmp_path / "one.safetensors", "pt")
    assert set(merged.keys()) == set(json.loads(index.read_text())["weight_map"])
