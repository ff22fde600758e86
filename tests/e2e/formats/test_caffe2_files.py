"""Caffe2's files, written and read here by the protobuf library."""

import runpy
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.e2e.tensors import bytes_of, random_bits

pytestmark = pytest.mark.quick

with tempfile.TemporaryDirectory() as generated:
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--python_out={generated}"]
    subprocess.run([*protoc, "caffe2.proto"], cwd=Path(__file__).parent, check=True)
    pb = SimpleNamespace(**runpy.run_path(f"{generated}/caffe2_pb2.py"))


def minidb(entries, mark="<"):
    pairs = [(key.encode(), blob.SerializeToString()) for key, blob in entries]
    return b"".join(
        struct.pack(mark + "ii", len(key), len(value)) + key + value for key, value in pairs
    )


def entries_of(file, mark="<"):
    entries = {}
    while file:
        key_size, size = struct.unpack_from(mark + "ii", file)
        value, rest = file[8 + key_size :][:size], file[8 + key_size + size :]
        entries[file[8 : 8 + key_size].decode()], file = pb.Blob.FromString(value), rest
    return entries


def chunk(name, number, begin, end, **fields):
    tensor = pb.Tensor(segment={"begin": begin, "end": end}, **fields)
    return f"{name}#%{number}", pb.Blob(name=name, type="Tensor", tensor=tensor)


@pytest.mark.parametrize("mark", ["<", ">"])
def test_chunks_strings_and_foreign_blobs_survive_a_change_of_order(tk, mark):
    shorts = np.random.default_rng(0).integers(-(2**15), 2**15, 12, dtype="<i2")
    narrow = torch.randn(4).bfloat16()
    common = {"dims": [3, 4], "data_type": 9, "device": {"type": 1, "id": 3}}
    entries = [
        chunk("shorts", 1, 5, 12, int32s=shorts[5:].tolist(), **common),
        ("note", pb.Blob(name="note", type="std::string", content=b"hello\0")),
        chunk("shorts", 0, 0, 5, byte_data=shorts[:5].tobytes(), **common),
        ("map#%0", pb.Blob(name="map", type="Map", content=b"part", content_chunks=2)),
        chunk("narrow", 0, 0, 4, dims=[4], data_type=1, data_format=1, raw=bytes_of(narrow)),
        chunk("words", 0, 0, 2, dims=[2], data_type=4, strings=[b"", b"two"]),
    ]
    tk("push", "-", "m", stdin=minidb(entries, mark))
    assert tk("cat", "m", "shorts") == shorts.tobytes()
    assert tk("cat", "m", "narrow") == bytes_of(narrow.float())
    assert tk("cat", "m", "note") == b"hello\0"
    assert {b["name"]: b["device"] for b in tk.json("show", "m")["blobs"]}["shorts"] == "cuda:3"
    assert tk("pull", "m", "-", "--byte-order", "source") == minidb(entries, mark)

    order, other = ("big", ">") if mark == "<" else ("little", "<")
    turned = entries_of(tk("pull", "m", "-", "--byte-order", order), other)
    assert list(turned["shorts#%0"].tensor.int32s) == shorts.tolist()
    assert turned["shorts#%0"].tensor.device.id == 3
    assert turned["narrow#%0"].tensor.raw == bytes_of(narrow)
    assert list(turned["words#%0"].tensor.strings) == [b"", b"two"]
    assert (turned["note"], turned["map#%0"]) == (entries[1][1], entries[3][1])


@pytest.mark.parametrize(
    ("segments", "message"),
    [
        ([(0, 2, 2)], 'no chunk of tensor "t" has element 2'),
        ([(0, 3, 3), (2, 4, 2)], "overlap"),
        ([(0, 2, 3), (2, 4, 1)], "more or fewer values"),
        ([(0, 4, 3)], "needs 16 bytes"),
    ],
)
def test_chunks_must_cover_their_tensor(tk, tmp_path, segments, message):
    chunks = [
        chunk("t", i, b, e, dims=[4], data_type=1, floats=[1] * n)
        for i, (b, e, n) in enumerate(segments)
    ]
    (tmp_path / "in").write_bytes(minidb(chunks))
    assert message in tk.fails(1, "push", tmp_path / "in", "m")


def test_any_checkpoint_becomes_a_minidb_in_chunks(tk, write, tmp_path):
    longs, halves = random_bits(torch.int64, 1500, 1000), random_bits(torch.float16, 9)
    tk("push", write({"longs": longs, "halves": halves, "a#%b": torch.ones(1)}), "m")
    out = tmp_path / "out.minidb"
    assert "#%" in tk.fails(1, "pull", "m", out)
    assert not out.exists()
    tk("pull", "m", out, "--lossy")
    entries = entries_of(out.read_bytes())
    assert [
        *entries["longs#%0"].tensor.int64s,
        *entries["longs#%1"].tensor.int64s,
    ] == longs.flatten().tolist()
    assert entries["longs#%1"].tensor.segment.begin == 1_000_000
    assert list(entries["halves#%0"].tensor.int32s) == halves.view(torch.uint16).tolist()


def test_an_init_net_gives_its_tensors(tk):
    floats = np.random.default_rng(0).normal(size=40_000).astype("f4")
    net = pb.Net(name="init")
    for name, kind, count, values in [
        ("floats", "GivenTensorFill", floats.size, {"floats": floats.tolist()}),
        ("doubles", "GivenTensorDoubleFill", 3, {"floats": floats[:3].tolist()}),
        ("ints", "GivenTensorIntFill", 2, {"ints": [-5, 2**30]}),
        ("bytes", "GivenTensorByteStringToUInt8Fill", 3, {"strings": [b"abc"]}),
        ("zeros", "ConstantFill", 9, {}),
    ]:
        arguments = [{"name": "shape", "ints": [count]}, {"name": "values", **values}]
        net.operators.add(output=[name], type=kind, arguments=arguments)
    tk("push", "-", "m", stdin=net.SerializeToString())
    assert tk("cat", "m", "floats", "--slice", "20000:") == floats[20_000:].tobytes()
    assert tk("cat", "m", "doubles") == floats[:3].astype("f8").tobytes()
    assert tk("cat", "m", "ints") == struct.pack("<ii", -5, 2**30)
    assert tk("cat", "m", "bytes") == b"abc"
    assert "ConstantFill" in tk.json("show", "m")["uninterpreted"][0]
    assert tk("pull", "m", "-") == net.SerializeToString()
