"""Forms that no current PyTorch writes, built here from their descriptions."""

import io
import json
import struct
import zipfile

import onnx
import pytest
import torch

from tests.e2e.tensors import assert_same_values, bytes_of

pytestmark = pytest.mark.quick


def container(order, version, records):
    """Returns the file. A record may be a function of the keys of those before it."""
    pair = {"little": "<QQ", "big": ">QQ"}[order]
    file, keys = struct.pack(pair, 0x314843524F545950, version).ljust(64, b"\xef"), []
    for record in records:
        payload = record(keys) if callable(record) else record
        keys.append(len(file))
        file += struct.pack(pair, 1, len(payload)).ljust(64, b"\xef")
        file += payload + b"\xef" * (64 - len(payload) % 64)
    return file + struct.pack(pair, 2, keys[-1]).ljust(64, b"\xef")


def model_json(keys):
    weight = {"dataType": "FLOAT", "data": {"key": keys[0]}, "device": "cuda:1"}
    tensors = [
        weight | {"dims": ["4", "6"], "strides": ["6", "1"], "requiresGrad": True},
        weight | {"dims": ["3"], "strides": ["6"], "offset": "2"},
        {"dataType": "INT64", "data": {"key": keys[1]}},
    ]
    inner = [
        {"name": "column", "tensorId": "1"},
        {"name": "count", "tensorId": "2", "isBuffer": True},
    ]
    module = {
        "parameters": [{"name": "weight"}],
        "submodules": [{"name": "sub", "parameters": inner}],
    }
    return json.dumps({"mainModule": module, "tensors": tensors}).encode()


def onnx_record(keys):
    model = onnx.ModelProto(ir_version=3)
    for name, data_type, dims, descriptor in [
        ("weight", 1, [4, 6], [0, 1, keys[0], 0, 6, 1]),
        ("sub.column", 1, [3], [0, 0, keys[0], 2, 6]),
        ("sub.count", 7, [], [1, 0, keys[1], 0]),
    ]:
        model.graph.initializer.add(
            name=name, data_type=data_type, dims=dims, int64_data=descriptor
        )
    model.graph.node.add(name="forward")
    return model.SerializeToString()


@pytest.fixture
def tensors():
    weight = torch.randn(4, 6)
    return {"weight": weight, "sub.column": weight[:3, 2], "sub.count": torch.tensor(2**40 + 3)}


def assert_holds(tk, file, tensors, *flags):
    tk("push", "-", "m", *flags, stdin=file)
    blobs = {blob["name"]: blob for blob in tk.json("show", "m")["blobs"]}
    assert [name for name in blobs if blobs[name]["is_buffer"]] == ["sub.count"]
    assert [name for name in blobs if blobs[name]["requires_grad"]] == ["weight"]
    assert (blobs["sub.column"]["offset"], blobs["sub.column"]["strides"]) == (2, [6])
    assert tk("pull", "m", "-", "--byte-order", "source") == file
    assert "TorchScript" in tk.fails(1, "pull", "m", "-", "--format", "torch")
    converted = tk("pull", "m", "-", "--format", "torch", "--lossy")
    assert_same_values(torch.load(io.BytesIO(converted)), tensors)


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("version", [1, 2])
def test_the_container_of_2018(tk, tensors, order, version):
    stray = b"\xff" * 160
    storages = [bytes_of(tensors[name], order) + stray for name in ("weight", "sub.count")]
    last = onnx_record if version == 1 else lambda keys: model_json([*map(str, keys)])
    assert_holds(tk, container(order, version, [*storages, last]), tensors)
    assert tk.json("show", "m")["healthy"]


@pytest.mark.parametrize("order", ["little", "big"])
def test_a_script_with_model_json(tk, tensors, order):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("m/version", "1\n")
        archive.writestr("m/code/m.py", "def forward(self): pass", zipfile.ZIP_DEFLATED)
        archive.writestr("m/tensors/0", bytes_of(tensors["weight"], order))
        archive.writestr("m/tensors/1", bytes_of(tensors["sub.count"], order))
        archive.writestr("m/model.json", model_json(["tensors/0", "tensors/1"]))
    assert_holds(tk, file.getvalue(), tensors, "--source-order", order)

    other = {"little": "big", "big": "little"}[order]
    turned = zipfile.ZipFile(io.BytesIO(tk("pull", "m", "-", "--byte-order", other)))
    assert turned.read("m/tensors/0") == bytes_of(tensors["weight"], other)
    assert turned.read("m/code/m.py") == b"def forward(self): pass"
    assert turned.read("m/byteorder") == other.encode()
