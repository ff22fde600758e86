"""Files that other programs wrote, with the values that those programs read from them."""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors import safe_open

from tests.e2e.tensors import assert_same_tree, assert_same_values
from tests.support.programs import Cli


@pytest.fixture
def corpus():
    if "TENSORKEEP_CORPUS" not in os.environ:
        pytest.skip("TENSORKEEP_CORPUS is unset")
    return Path(os.environ["TENSORKEEP_CORPUS"])


def for_each_file(corpus, check):
    expected = json.loads((corpus / "expected.json").read_text())
    assert expected

    def run(number, file):
        try:
            check(f"f{number}", corpus / file, **{"push_flags": []} | expected[file])
        except AssertionError as error:
            return f"{file}: {error}"
        return None

    with ThreadPoolExecutor(2) as pool:
        failures = [failure for failure in pool.map(run, range(len(expected)), expected) if failure]
    assert not failures, "\n".join(failures)


def assert_gives(tk, name, tensors):
    blobs = {blob["name"]: blob for blob in tk.json("show", name)["blobs"]}
    for tensor in tensors:
        blob = blobs.get(tensor["name"] or next(iter(blobs)), {})
        assert (blob.get("dtype"), blob.get("shape")) == (tensor["dtype"], tensor["shape"]), tensor
        values = tk("cat", name, blob["name"], "--byte-order", "little")
        assert hashlib.sha256(values).hexdigest() == tensor["sha256"], tensor["name"]


def is_deflated(path):
    return path.name in ("arrays_deflated.npz", "npyz_compressed.npz", "npyz_sparse_csr.npz")


def has_one_order(path):
    """Whether the file's format has no big-endian form."""
    return path.name == "container_2018.pt"


def hides_its_order(path):
    """Whether the file has no mark, and values that are as plausible in either byte order."""
    return path.name in ("gopickle_float16_proto2_zip.pt", "int16_le_no_bom.pt", "int_le_no_bom.pt")


def test_each_file_gives_its_values_and_comes_back_in_either_order(tk, corpus, tmp_path):
    def check(name, path, tensors, push_flags):
        digest = tk.json("push", path, name, *push_flags)["digest"]
        assert_gives(tk, name, tensors)
        for order in ("source", "big", "little"):
            copy = tmp_path / name / order / path.name
            if order == "big" and has_one_order(path):
                assert "--format torch" in tk.fails(1, "pull", name, copy, "--byte-order", order)
                continue
            tk("pull", name, copy, "--byte-order", order)
            same = copy.read_bytes() == path.read_bytes()
            assert same or order != "source" or is_deflated(path), "not as pushed"
            again = tk.json("push", copy, f"{name}-{order}", *(push_flags if same else []))
            assert again["digest"] == digest, order

    for_each_file(corpus, check)


@pytest.mark.slow
def test_each_file_gives_its_values_to_the_s390x_cli(tk, server, corpus, tmp_path):
    s390x = Cli(server.address, "s390x")

    def check(name, path, tensors, push_flags):
        digest = tk.json("push", path, name, *push_flags)["digest"]
        if hides_its_order(path):
            assert "--source-order little" in s390x.fails(1, "push", path, f"{name}-z")
            push_flags = ["--source-order", "little"]
        assert s390x.json("push", path, f"{name}-z", *push_flags)["digest"] == digest
        native, big = (tmp_path / name / order / path.name for order in ("native", "big"))
        s390x("pull", f"{name}-z", native)
        tk("pull", name, big, "--byte-order", "big", *(["--lossy"] if has_one_order(path) else []))
        assert_same_tree(native.parent, big.parent)
        assert_gives(tk, f"{name}-z", tensors[-1:])

    for_each_file(corpus, check)


@pytest.mark.parametrize("file", ["views.pt", "views_legacy.pt", "script.pt"])
def test_twins_from_the_two_architectures_have_one_digest(tk, corpus, file):
    big = ["--source-order", "big"] if file == "views.pt" else []
    on_x86 = tk.json("push", corpus / "x86" / file, "a")
    assert tk.json("push", corpus / "s390x" / file, "b", *big)["digest"] == on_x86["digest"]


@pytest.mark.parametrize("file", ["dtypes.pt", "dtypes_legacy.pt", "views.pt", "views_legacy.pt"])
def test_pytorch_loads_what_s390x_saved(tk, corpus, tmp_path, file):
    tk("push", corpus / "s390x" / file, "m", "--source-order", "big")
    tk("pull", "m", tmp_path / "out.pt")
    assert_same_values(torch.load(tmp_path / "out.pt"), torch.load(corpus / "x86" / file))


def test_a_script_from_s390x_runs(tk, corpus, tmp_path):
    tk("push", corpus / "s390x/script.pt", "m")
    tk("pull", "m", tmp_path / "out.pt")
    pulled, twin = (
        torch.jit.load(path) for path in (tmp_path / "out.pt", corpus / "x86/script.pt")
    )
    assert_same_values(pulled.state_dict(), twin.state_dict())
    x = torch.randn(4, 4)
    assert torch.equal(pulled(x), twin(x))


def test_an_unmarked_big_endian_file_is_stopped(tk, corpus):
    unmarked = [corpus / "s390x" / name for name in ("dtypes.pt", "views.pt", "training.pt")]
    for dtype in ("float", "double", "bfloat16", "cfloat", "cdouble", "lstm"):
        unmarked.append(corpus / f"public/torch_zip_endian/{dtype}_be_no_bom.pt")
    for path in unmarked:
        assert "--source-order big" in tk.fails(1, "push", path, "m"), path


def test_gguf_is_turned_as_llama_cpp_turns_it(tk, corpus, tmp_path):
    little, converted = corpus / "gguf/quantized_le.gguf", tmp_path / "big.gguf"
    converted.write_bytes(little.read_bytes())
    converter = [sys.executable, "-m", "gguf.scripts.gguf_convert_endian", converted, "big"]
    subprocess.run(converter, input=b"YES\n", capture_output=True, check=True)
    tk("push", little, "m")
    assert tk("pull", "m", "-", "--byte-order", "big") == converted.read_bytes()
    # An older converter made the second, and left the scales of q8_0 as they were.
    for big in (converted, corpus / "gguf/quantized_be.gguf"):
        tk("push", big, "m")
        assert tk("pull", "m", "-") == little.read_bytes()


def test_files_without_plain_values_come_back_and_are_described(tk, corpus):
    files = [*corpus.glob("public/npy/*objarr*"), *corpus.glob("public/torch_zip/*quant_lstm*")]
    for path in [*files, corpus / "public/npy/npyz_structured.npy"]:
        tk("push", path, "m")
        assert tk.json("show", "m")["uninterpreted"], path
        assert tk("pull", "m", "-") == path.read_bytes()


def test_a_sharded_set_is_one_checkpoint_by_its_index_or_its_folder(tk, corpus, tmp_path):
    folder = corpus / "public/safetensors/flux_sharded"
    index = folder / "model.safetensors.index.json"
    assert tk.json("push", index, "a")["digest"] == tk.json("push", folder, "b")["digest"]
    tk("pull", "a", tmp_path / "set")
    assert_same_tree(folder, tmp_path / "set")
    tk("pull", "a", tmp_path / "one.safetensors")
    merged = safe_open(tmp_path / "one.safetensors", "pt")
    assert set(merged.keys()) == set(json.loads(index.read_text())["weight_map"])
