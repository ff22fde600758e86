"""NumPy files of types that NumPy itself lacks, which state only the size of an element."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tensorkeep
from tests.e2e.tensors import assert_same_values, bytes_of

pytestmark = pytest.mark.quick


@pytest.fixture
def tensors():
    return {"w": torch.randn(5, 3).bfloat16(), "b": torch.randn(3)}


def as_array(tensor):
    return tensor.float().numpy().astype(getattr(ml_dtypes, str(tensor.dtype)[6:], "f4"))


@pytest.fixture(params=[np.savez, np.savez_compressed])
def archive(request, tensors, tmp_path):
    request.param(tmp_path / "in.npz", **{name: as_array(each) for name, each in tensors.items()})
    return tmp_path / "in.npz"


def test_without_its_dtype_it_is_neither_loaded_nor_converted(
    tk, server, archive, tensors, tmp_path
):
    assert '"w" (an array of type "<V2")' in tk.output("push", archive, "m")
    for select in (None, "w", "*"):
        with pytest.raises(tensorkeep.UnsupportedError, match=r'"w".*<V2.*source_dtype'):
            tensorkeep.load("m", server=server.address, select=select)
    assert_same_values(tensorkeep.load("m", server=server.address, select="b"), tensors["b"])

    out = tmp_path / "out.npz"
    for flags in (["--byte-order", "big"], ["--cast", "f16"], ["--format", "safetensors"]):
        assert "<V2" in tk.fails(1, "pull", "m", out, *flags)
    [left] = tk.json("pull", "m", out, "--byte-order", "big", "--lossy")["left_out"]
    assert '"w"' in left
    assert np.load(out)["w"].tobytes() == bytes_of(tensors["w"])
    assert np.load(out)["b"].tobytes() == bytes_of(tensors["b"], "big")
    tk("pull", "m", out, "--byte-order", "little")
    assert np.load(out)["w"].tobytes() == bytes_of(tensors["w"])


def test_with_its_dtype_it_is_a_tensor(tk, server, archive, tensors, tmp_path):
    assert tk.json("push", archive, "m", "--source-dtype", "bf16")["unread"] == []
    assert_same_values(tensorkeep.load("m", server=server.address), tensors)
    tk("pull", "m", tmp_path / "big.npz", "--byte-order", "big")
    for name, array in np.load(tmp_path / "big.npz").items():
        assert array.tobytes() == bytes_of(tensors[name], "big")
    tensorkeep.push(
        tmp_path / "big.npz", "back", server=server.address, source_dtype=torch.bfloat16
    )
    assert_same_values(tensorkeep.load("back", server=server.address), tensors)


def test_a_lone_array_and_one_without_a_mark(tk, tensors, tmp_path):
    # NumPy drops the mark when it saves such an array again.
    np.save(tmp_path / "in.npy", as_array(tensors["w"]).view("V2"))
    tk("push", tmp_path / "in.npy", "unread")
    assert "|V2" in tk.fails(1, "pull", "unread", "-", "--byte-order", "big")
    tk("push", tmp_path / "in.npy", "m", "--source-dtype", "bf16")
    assert tk("pull", "m", "-") == (tmp_path / "in.npy").read_bytes()
    big = tk("pull", "m", "-", "--byte-order", "big")
    assert big.endswith(bytes_of(tensors["w"], "big"))
    tk("push", "-", "back", "--source-dtype", "bf16", stdin=big)
    assert tk("cat", "back", "array") == bytes_of(tensors["w"])


def test_rules_go_by_name_and_size(tk, server, tmp_path):
    dtypes = {"a": torch.float8_e5m2, "b": torch.float8_e4m3fn, "c": torch.bfloat16}
    tensors = {name: torch.randn(7).to(dtype) for name, dtype in dtypes.items()}
    path = tmp_path / "in.npz"
    np.savez(path, **{name: as_array(each) for name, each in tensors.items()})
    assert "cannot be read as bfloat16" in tk.fails(1, "push", path, "m", "--source-dtype", "bf16")
    assert "whole bytes" in tk.fails(2, "push", path, "m", "--source-dtype", "int4")
    rules = ["a=float8_e5m2", "float8_e4m3fn", "bf16"]
    tk("push", path, "m", *(f"--source-dtype={rule}" for rule in rules))
    assert_same_values(tensorkeep.load("m", server=server.address), tensors)
    tensorkeep.push(path, "m", server=server.address, source_dtype=dtypes)
    assert tk.json("show", "m")["identical_to"] == "default/m@1"


@pytest.mark.parametrize("array", [np.ones(2, [("a", "i4")]), np.array(["é"]), np.array([{}])])
def test_no_other_array_is_omitted_from_a_load(tk, server, tmp_path, array):
    np.savez(tmp_path / "in.npz", odd=array, plain=np.arange(3))
    tk("push", tmp_path / "in.npz", "m")
    with pytest.raises(tensorkeep.UnsupportedError, match='"odd"'):
        tensorkeep.load("m", server=server.address)


def test_a_record_array_with_such_a_field_is_not_passed_off_as_converted(tk, tmp_path):
    padded = np.dtype([("a", "u1"), ("b", "f4")], align=True)
    np.savez(tmp_path / "sound.npz", records=np.ones(3, padded))
    np.savez(tmp_path / "untyped.npz", records=np.ones(3, [("w", ml_dtypes.bfloat16), ("b", "f4")]))
    for name in ("sound", "untyped"):
        tk("push", tmp_path / f"{name}.npz", name)
    tk("pull", "sound", tmp_path / "a.npz", "--byte-order", "big")
    assert '"records"' in tk.fails(1, "pull", "untyped", tmp_path / "b.npz", "--byte-order", "big")
