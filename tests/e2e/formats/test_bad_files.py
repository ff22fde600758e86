"""Each is refused with its cause, in little memory, and nothing is committed."""

import io
import json
import pickle
import struct
import zipfile

import numpy as np
import pytest
import torch

pytestmark = pytest.mark.quick

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 5\n"


@pytest.fixture
def refuse(tk, tmp_path):
    def push(name, contents, in_folder=False):
        path = tmp_path / "in" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(contents)
        message = tk.fails(1, "push", path.parent if in_folder else path, "m")
        assert tk.json("ls") == tk.json("uploads") == []
        path.unlink()
        return message

    return push


def zipped(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def doubling(levels):
    value = [0]
    for _ in range(levels):
        value = [value, value]
    return pickle.dumps(value, 2)


PICKLES = {
    "nests deeper": b"\x80\x02" + b"]" * 100_000 + b"a" * 99_999 + b".",
    "open values": b"\x80\x02" + b"(" * 5_000_000,
    "expands past": doubling(50),
    "for one of its size": pickle.dumps(["x" * 2**20] * 200, 2),
    "cut short": b"\x80\x04\x8d" + struct.pack("<Q", 2**62),
    "never made": b"\x80\x02j\xff\xff\xff\xff.",
    "unknown opcode": b"\x80\x02\x82\x01.",
}


@pytest.mark.parametrize("message", PICKLES)
def test_a_pickle_without_bounds(refuse, message):
    assert message in refuse("m.pt", zipped({"m/data.pkl": PICKLES[message]}))


@pytest.mark.parametrize("extension", ["pt", "bin", "gguf", "npy", "npz", "onnx", "minidb"])
def test_a_git_lfs_pointer(refuse, extension):
    for in_folder in (False, True):
        assert "Git LFS pointer" in refuse(f"model.{extension}", LFS_POINTER, in_folder)


@pytest.mark.parametrize("declared", [200, 128 + 3_000_000])
def test_a_member_that_inflates_past_its_declared_size(refuse, declared):
    array = io.BytesIO()
    np.save(array, np.zeros(3_000_000, "u1"))
    file = bytearray(zipped({"a.npy": array.getvalue() + bytes(50_000_000)}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", file, file.rindex(b"PK\1\2") + 24, declared)
    assert "inflates past its declared size" in refuse("m.npz", file)


def saved_tensor(tensor):
    file = io.BytesIO()
    torch.save({"w": tensor}, file)
    return bytearray(file.getvalue())


@pytest.mark.parametrize("size", [100, 40_000_000])
def test_a_flipped_bit_in_a_zip(refuse, size):
    tensor = torch.randn(size)
    file = saved_tensor(tensor)
    file[file.index(tensor[-8:].numpy().tobytes())] ^= 1
    assert "does not match its CRC-32" in refuse("m.pt", file)


def test_a_tensor_that_reaches_past_its_storage(refuse):
    archive = zipfile.ZipFile(io.BytesIO(saved_tensor(torch.randn(77))))
    members = {name: archive.read(name) for name in archive.namelist()}
    longer = members["archive/data.pkl"].replace(b"KM\x85", b"KN\x85")
    assert "reaches past" in refuse("m.pt", zipped(members | {"archive/data.pkl": longer}))
    assert "needs 308" in refuse("m.pt", zipped(members | {"archive/data/0": bytes(304)}))
    assert "not little or big" in refuse("m.pt", zipped(members | {"archive/byteorder": "big\n"}))


@pytest.mark.parametrize("shard", ["../other.bin", "/etc/hostname"])
def test_an_index_that_leaves_its_folder(refuse, shard):
    index = json.dumps({"weight_map": {"w": shard}}).encode()
    assert "leaves the folder" in refuse("pytorch_model.bin.index.json", index)


def test_foreign_files_in_a_folder_are_kept_but_a_damaged_model_is_not(tk, refuse, tmp_path):
    assert "cut short" in refuse("pytorch_model.bin", saved_tensor(torch.ones(9))[:-30], True)
    assert "cut short" in refuse("checkpoint.pth.tar", saved_tensor(torch.ones(9))[:500], True)
    assert "empty" in refuse("optimizer.pt", b"", True)
    foreign = {
        "a.pt": zipped({"a/b": "c"}),
        "b.pt": pickle.dumps({}),
        "c.bin": b"\x08\x01\x12\xff",
        "G": b"G",
    }
    for name, contents in foreign.items():
        (tmp_path / "in" / name).write_bytes(contents)
    tk("push", tmp_path / "in", "m")
    assert {name: tk("cat", "m", name) for name in foreign} == foreign
