"""A conversion converts every weight, or names the files that it cannot convert."""

import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file

import tensorkeep
from tests.e2e.tensors import assert_same_tree, assert_same_values, bytes_of
from tests.support.programs import Cli

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.normal(size=300).astype("f4").tobytes()
CONVERSIONS = [["--byte-order", "big"], ["--cast", "f16"], ["--format", "safetensors"]]
CONVERSIONS += [["--format", "torch"], ["--max-shard-size", "1GB"]]


def tarred(name, data):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        info = tarfile.TarInfo(name)
        info.size = len(data)
        archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def zipped(name, data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, data)
    return file.getvalue()


def saved_model():
    """A SavedModel's version, and a graph with one tag."""
    return b"\x08\x01\x12\x09\x0a\x07\x22\x05serve"


def tensor_proto():
    return onnx.numpy_helper.from_array(np.frombuffer(VALUES, "f4").reshape(3, 100), "w")


# The contents of each file, and words that tell what it is.
UNREAD = {
    "tf_model.h5": (b"\x89HDF\r\n\x1a\n" + VALUES, "HDF5"),
    "flax_model.msgpack": (b"\x81\xa1w\xc5\x04\xb0" + VALUES, "Flax"),
    "rust_model.ot": (zipped("w", VALUES), "rust-bert"),
    "renamed.dat": (b"\x1c\0\0\0TFL3" + VALUES, "TensorFlow Lite"),
    "model.pte": (b"\x1c\0\0\0ET12" + VALUES, "ExecuTorch"),
    "saved_model.pb": (saved_model(), "SavedModel"),
    "variables/variables.data-00000-of-00001": (VALUES, "variables"),
    "coreml/model.mlmodel": (b"\x08\x04\x12\x05\x0a\x03\x0a\x01x" + VALUES, "Core ML"),
    "input_0.pb": (tensor_proto().SerializeToString(), "TensorProto"),
    "head.sav": (pickle.dumps({"w": RANDOM.normal(size=9)}), "pickle"),
    "weights.npy.gz": (gzip.compress(VALUES), "compressed"),
    "model.bundle": (tarred("w", VALUES), "archive"),
    "params/d/0.0": (VALUES, "no known format"),
    "openvino_model.bin": (VALUES, "no known format"),
    "sentencepiece_embeddings.bin": (VALUES, "no known format"),
    ".old/model.pt": (zipped("w", VALUES), "stored unread"),
}
HARMLESS = {
    "config.json": b"{}",
    "LICENSE": "Größe und Maß\r\n".encode("latin-1") * 9 + b"Permission is granted. " * 9,
    "vocab": "日本語\n中文\n".encode() * 500,
    "pieces.model": b"\x0a\x0e\x0a\x05<unk>\x15\0\0\0\0\x18\x02" * 9,
    "tokenizer.model": VALUES,
    "figure": b"\x89PNG\r\n\x1a\n" + VALUES,
    "runs/events.out.tfevents.1.host": VALUES,
    ".git/objects/ab/cd": VALUES,
    "._model.safetensors": VALUES,
    "not_fetched.h5": b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 5\n",
    "empty.pkl": b"",
}


@pytest.fixture
def weights():
    return {"wte.weight": torch.randn(6, 4), "ln.bias": torch.randn(4)}


@pytest.fixture
def folder_with(write, weights):
    def make(files):
        folder = write(weights, "in/model.safetensors").parent
        for name, contents in (HARMLESS | files).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(contents)
        return folder

    return make


@pytest.mark.quick
@pytest.mark.parametrize("name", UNREAD)
def test_each_conversion_refuses_unread_weights_unless_it_is_lossy(tk, folder_with, tmp_path, name):
    contents, words = UNREAD[name]
    folder = folder_with({name: contents})
    [unread] = tk.json("push", folder, "m")["unread"]
    assert name in unread
    assert words in unread
    for number, flags in enumerate(CONVERSIONS):
        out = tmp_path / f"out{number}"
        assert name in tk.fails(1, "pull", "m", out, *flags)
        assert not out.exists()
        [left] = tk.json("pull", "m", out, *flags, "--lossy")["left_out"]
        assert name in left
        assert (out / name).read_bytes() == contents


@pytest.mark.quick
def test_files_without_weights_do_not_stand_in_the_way(tk, folder_with, tmp_path):
    assert "could not read" not in tk.output("push", folder_with({}), "m")
    for number, flags in enumerate(CONVERSIONS):
        assert tk.json("pull", "m", tmp_path / f"out{number}", *flags)["left_out"] == []


@pytest.mark.quick
def test_the_readmes_pulls_work_beside_unread_copies(tk, folder_with, weights, tmp_path):
    folder = folder_with({name: contents for name, (contents, _) in UNREAD.items()})
    said = tk.output("push", folder, "m")
    assert all(name in said for name in UNREAD)
    assert tk.json("pull", "m", tmp_path / "copy")["notes"] == []
    assert_same_tree(folder, tmp_path / "copy")
    tk("pull", "m", tmp_path / "little", "--byte-order", "little")
    tk("pull", "m", tmp_path / "m.pt", "--only", "*.weight", "--byte-order", "big")
    assert_same_values(torch.load(tmp_path / "m.pt"), {"wte.weight": weights["wte.weight"]})
    rows = tk("cat", "m", "wte.weight", "--slice", "0:4,:", "--byte-order", "big")
    assert rows == bytes_of(weights["wte.weight"][:4], "big")


def test_a_plain_pull_on_s390x_names_what_it_cannot_convert(tk, server, folder_with, tmp_path):
    folder = folder_with({"tf_model.h5": UNREAD["tf_model.h5"][0]})
    tk("push", folder, "m")
    s390x = Cli(server.address, "s390x")
    [note] = s390x.json("pull", "m", tmp_path / "copy")["notes"]
    assert 'could not convert "tf_model.h5"' in note
    assert_same_tree(folder, tmp_path / "copy")
    assert "tf_model.h5" in s390x.fails(1, "pull", "m", tmp_path / "x", "--byte-order", "big")


@pytest.mark.quick
def test_python_passes_the_notes_on_as_warnings(server, folder_with, weights, tmp_path):
    folder = folder_with({"tf_model.h5": UNREAD["tf_model.h5"][0]})
    # A big-endian neighbour shows that the folder was made for another machine.
    np.save(folder / "mean.npy", np.arange(3, dtype=">f4"))
    with pytest.warns(UserWarning, match="could not read.*tf_model.h5") as caught:
        tensorkeep.push(folder, "m", server=server.address)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="could not convert.*tf_model.h5.*little-endian"):
        tensorkeep.pull("m", tmp_path / "copy", server=server.address)
    with pytest.warns(UserWarning, match="tf_model.h5.*not loaded"):
        loaded = tensorkeep.load("m", server=server.address)
    assert_same_values(loaded, weights | {"array": torch.arange(3.0)})


@pytest.mark.quick
def test_a_model_that_was_pushed_unread_is_not_passed_off_as_converted(tk, server, tmp_path):
    (tmp_path / "in").mkdir()
    torch.save({"w": torch.randn(9)}, tmp_path / "in/pytorch_model.bin")
    tk("push", tmp_path / "in", "folder", "--opaque")
    tk("push", tmp_path / "in/pytorch_model.bin", "file", "--opaque")
    for name in ("folder", "file"):
        for flags in CONVERSIONS:
            assert "pytorch_model.bin" in tk.fails(1, "pull", name, tmp_path / "out", *flags)
        with pytest.raises(tensorkeep.UnsupportedError, match=r"pytorch_model\.bin"):
            tensorkeep.load(name, server=server.address)


@pytest.mark.quick
def test_a_cast_does_not_pass_by_arrays_in_a_pickle(tk, folder_with, weights, tmp_path):
    folder = folder_with({})
    torch.save({"numpy": np.random.RandomState(0).get_state()}, folder / "rng_state.pth")
    tk("push", folder, "m")
    tk("pull", "m", tmp_path / "half", "--cast", "f16")
    halves = {name: tensor.half() for name, tensor in weights.items()}
    assert_same_values(load_file(tmp_path / "half/model.safetensors"), halves)
    torch.save({"head": RANDOM.normal(size=9)}, folder / "head.pt")
    assert "head.pt" in tk.output("push", folder, "m")
    for flags in CONVERSIONS[1:3]:
        assert '"head.pt"' in tk.fails(1, "pull", "m", tmp_path / "out", *flags)


@pytest.mark.quick
def test_a_cast_says_which_types_it_leaves(tk, write, tmp_path):
    packed = torch.randint(256, (3, 4), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    tk("push", write({"q": packed, "n": torch.arange(3), "w": torch.randn(3)}), "m")
    [note] = tk.json("pull", "m", tmp_path / "out.safetensors", "--cast", "f16")["notes"]
    assert "float4_e2m1fn cannot be cast" in note


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("input_0.pb", tensor_proto().SerializeToString(), "bare ONNX TensorProto"),
        ("tensor.onnx", tensor_proto().SerializeToString(), "bare ONNX TensorProto"),
        ("saved_model.pb", saved_model(), "TensorFlow SavedModel"),
        ("renamed.pb", saved_model(), "TensorFlow SavedModel"),
        ("frozen.pb", b"\x0a\x0a\x0a\x01w\x12\x05Const", "TensorFlow graph"),
        ("model.mlmodel", UNREAD["coreml/model.mlmodel"][0], "Core ML"),
        ("model.tflite", UNREAD["renamed.dat"][0], "TensorFlow Lite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_model_is_named_for_what_it_is(tk, tmp_path, name, contents, words):
    (tmp_path / name).write_bytes(contents)
    message = tk.fails(1, "push", tmp_path / name, "m")
    assert words in message
    assert "cut short" not in message
