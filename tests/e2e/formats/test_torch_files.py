"""What torch.save writes goes in, and what comes out loads with torch.load."""

import argparse
import collections
import io
import json
import zipfile

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from tests.e2e.tensors import (
    assert_same_tree,
    assert_same_values,
    bytes_of,
    every_dtype,
    random_bits,
)

pytestmark = pytest.mark.quick

LEGACY = {"_use_new_zipfile_serialization": False}


@pytest.fixture
def push(tk, tmp_path):
    def save_and_push(state, *flags, **options):
        path = tmp_path / "in.pt"
        torch.save(state, path, **options)
        tk("push", path, "m", *flags)
        return path

    return save_and_push


@pytest.fixture
def pull(tk, tmp_path):
    def pull_and_load(*flags):
        tk("pull", "m", tmp_path / "out.pt", *flags)
        return torch.load(tmp_path / "out.pt", weights_only=True)

    return pull_and_load


def views():
    base = torch.randn(7, 8)
    numbers = torch.randn(3, 2, dtype=torch.complex64)
    return {
        "embed": base,
        "head": base,
        "transposed": base.t(),
        "window": base[2:5, 1:7:2],
        "broadcast": base[0, :4].expand(3, 4),
        "part": torch.randn(100)[10:13],
        "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "conj": numbers.conj(),
        "neg": numbers.conj().imag.clone()._neg_view(),
        "scalar": torch.tensor(1.5),
        "empty": torch.zeros(0),
        "empty_2d": torch.zeros(2, 0, dtype=torch.int16),
    }


def training_state():
    model = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(5, 6)).sum().backward()
    optimizer.step()
    return {
        "model": model.state_dict(),
        "optim": optimizer.state_dict(),
        "epoch": 7,
        25: torch.randn(2),
        "25": torch.randn(3),
        "a.b": torch.randn(1),
        "a": {"b": torch.nn.Parameter(torch.randn(4))},
        "plain": [None, True, -(2**31) - 1, 2**100, -(2**64), float("inf"), "é\n", b"\0\xff", (1,)],
        "typed": [{3}, 1 + 2j, bytearray(b"\x80"), collections.Counter("aab"), torch.Size([2, 3])],
        "torch": [torch.bfloat16, torch.device("cuda", 1)],
    }


@pytest.mark.parametrize(
    "options", [{}, LEGACY, {"pickle_protocol": 4}, LEGACY | {"pickle_protocol": 5}]
)
def test_views_give_their_logical_values_and_are_stored_once(tk, push, options):
    tensors = views()
    path = push(tensors, **options)
    for name, tensor in tensors.items():
        assert tk("cat", "m", name) == bytes_of(tensor.resolve_conj().resolve_neg()), name
    storages = {
        t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in tensors.values()
    }
    assert tk.json("show", "m")["logical_bytes"] == sum(storages.values())
    assert tk("pull", "m", "-") == path.read_bytes()


@pytest.mark.parametrize("order", ["little", "big"])
def test_a_new_file_keeps_state_ties_and_strides(tk, push, pull, order):
    state = training_state() | {"views": views()}
    push(state, **LEGACY)
    names = {blob["name"] for blob in tk.json("show", "m")["blobs"]}
    assert {"25", "25~2", "a.b", "a.b~2", "optim.state.0.exp_avg"} <= names

    loaded = pull("--format", "torch", "--byte-order", order)
    assert_same_values(loaded, state)
    assert loaded["model"]._metadata == state["model"]._metadata
    assert loaded["a"]["b"].requires_grad
    got = loaded["views"]
    assert got["head"].data_ptr() == got["embed"].data_ptr() == got["transposed"].data_ptr()
    assert got["channels_last"].is_contiguous(memory_format=torch.channels_last)
    assert got["part"].untyped_storage().nbytes() == 12


def test_the_other_order_is_marked_and_turns_back_into_the_very_file(tk, push, tmp_path):
    tensors = every_dtype() | {"args": argparse.Namespace(lr=0.1)}
    path = push(tensors)
    big = tk("pull", "m", "-", "--byte-order", "big")
    archive = zipfile.ZipFile(io.BytesIO(big))
    assert archive.testzip() is None
    assert archive.read("in/byteorder") == b"big"
    for key, tensor in enumerate(list(tensors.values())[:-1]):
        assert archive.read(f"in/data/{key}") == bytes_of(tensor, "big")
    tk("push", "-", "back", stdin=big)
    assert tk("pull", "back", "-") == path.read_bytes()


def test_every_dtype_converts_from_safetensors_and_back(tk, write, pull, tmp_path):
    tensors = every_dtype() | {
        "f4": torch.randint(256, (3, 4), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    }
    source = write(tensors, metadata={"format": "pt"})
    tk("push", source, "m")
    assert_same_values(pull(), tensors)
    tk("push", tmp_path / "out.pt", "back")
    assert tk("pull", "back", "-", "--format", "safetensors") == source.read_bytes()


def test_weights_are_taken_out_of_a_training_checkpoint(tk, push, pull, tmp_path):
    state = training_state()
    push(state)
    out = tmp_path / "weights.safetensors"
    assert "cannot hold" in tk.fails(1, "pull", "m", out)
    assert not out.exists()
    assert '"epoch" (it is not a tensor)' in tk.json("pull", "m", out, "--lossy")["left_out"]

    flags = ["--only", "model.*", "--strip-prefix", "model."]
    tk("pull", "m", out, *flags)
    assert_same_values(load_file(out), dict(state["model"]))
    assert_same_values(pull(*flags), dict(state["model"]))
    assert_same_values(
        pull("--cast", "bf16")["model"]["0.weight"], state["model"]["0.weight"].bfloat16()
    )
    assert "no name begins" in tk.fails(1, "pull", "m", out, "--strip-prefix", "module.")


class Holder:
    def __init__(self):
        self.me, self.inner = self, {"w": torch.randn(3)}


@pytest.mark.parametrize("options", [{}, LEGACY])
def test_what_is_not_interpreted_comes_back_and_is_named(tk, push, pull, tmp_path, options):
    state = {
        "holder": Holder(),
        "module": torch.nn.Sequential(torch.nn.Linear(2, 3)),
        "quantized": torch.quantize_per_tensor(torch.randn(5), 0.1, 0, torch.qint32),
        "sparse": torch.eye(3).to_sparse(),
        "array": np.random.default_rng(0).random(400_000),
        "dense": torch.randn(4),
    }
    path = push(state, **options)
    shown = tk.json("show", "m")
    assert [text.split('"')[1] for text in shown["uninterpreted"]] == list(state)[:-1]
    assert "a quantized tensor" in tk.text("show", "m")
    assert {"holder.inner.w", "module.0.weight"} <= {blob["name"] for blob in shown["blobs"]}
    assert tk("pull", "m", "-") == path.read_bytes()

    tk("pull", "m", tmp_path / "big.pt", "--byte-order", "big")
    big = torch.load(tmp_path / "big.pt", weights_only=False)
    assert torch.equal(big["quantized"].dequantize(), state["quantized"].dequantize())
    assert torch.equal(big["sparse"].to_dense(), torch.eye(3))
    assert "quantized" in tk.fails(1, "pull", "m", tmp_path / "x.safetensors", "--only", "[dq]*")
    assert_same_values(
        pull("--cast", "f32", "--lossy")["module"], dict(state["module"].state_dict(keep_vars=True))
    )


def test_a_pickled_module_has_the_names_of_its_state_dict(tk, push, pull):
    shared = torch.nn.Linear(2, 2)
    model = torch.nn.ModuleDict({"a": shared, "b": shared, "rnn": torch.nn.LSTM(2, 2)})
    push({"ema": model, "model": model})
    assert pull("--only", "model.*", "--strip-prefix", "model.").keys() == model.state_dict().keys()
    model.register_buffer("graph", torch.eye(2).to_sparse())
    push({"model": model})
    assert "a sparse tensor" in tk.fails(1, "pull", "m", "-", "--only", "model.*")


def test_a_mask_does_not_hide_that_a_file_is_big_endian(tk, push, tmp_path):
    tensors = [torch.full((64, 64), torch.finfo().min), torch.randn(64, 64), torch.randn(99)]
    changes = {f"in/data/{key}": bytes_of(tensor, "big") for key, tensor in enumerate(tensors)}
    path = rezip(push(tensors), tmp_path / "big.pt", (changes | {"in/byteorder": None}).get)
    assert "--source-order big" in tk.fails(1, "push", path, "m")


def test_the_models_of_a_folder_are_not_merged_by_accident(tk, write, tmp_path):
    for part in ("unet", "vae"):
        write({part: torch.randn(2)}, f"in/{part}/model.safetensors")
    tk("push", tmp_path / "in", "m")
    tk("pull", "m", tmp_path / "same", "--format", "safetensors")
    assert_same_tree(tmp_path / "in", tmp_path / "same")
    assert "not parts of one model" in tk.fails(1, "pull", "m", tmp_path / "x", "--format", "torch")


def test_nothing_in_a_file_is_executed(tk, push, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    push({"x": Payload()})
    assert "open" in tk.json("show", "m")["uninterpreted"][0]
    assert not (tmp_path / "executed").exists()


def rezip(source, target, change=lambda name, data: data, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", method) as new:
        for name in old.namelist():
            if (data := change(name, old.read(name))) is not None:
                new.writestr(name, data)
    return target


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_an_unmarked_file_is_little_endian_unless_its_floats_say_otherwise(
    tk, push, pull, tmp_path, dtype
):
    weight = (torch.randn(64, 8) * 0.02).to(dtype)
    path = push({"w": weight})

    def unmarked(order):
        changes = {"in/byteorder": None, "in/data/0": bytes_of(weight, order)}
        return rezip(path, tmp_path / f"{order}.pt", changes.get)

    tk("push", unmarked("little"), "m")
    assert tk("cat", "m", "w") == bytes_of(weight)
    assert "--source-order big" in tk.fails(1, "push", unmarked("big"), "m")
    tk("push", tmp_path / "big.pt", "m", "--source-order", "big")
    assert_same_values(pull(), {"w": weight})
    assert tk("pull", "m", "-", "--byte-order", "source") == (tmp_path / "big.pt").read_bytes()
    assert "contradicts" in tk.fails(1, "push", path, "m", "--source-order", "big")


def unmarked_file(tensors, order, folder):
    torch.save(tensors, folder / "in.pt")
    changes = {f"in/data/{key}": bytes_of(tensor, order) for key, tensor in enumerate(tensors)}

    def change(name, data):
        return None if name == "in/byteorder" else changes.get(name, data)

    return rezip(folder / "in.pt", folder / f"{order}.pt", change)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.tensor(7),
        lambda: torch.randint(50_000, (3, 40)),
        lambda: torch.randint(-9, 0, (20,), dtype=torch.int32),
        lambda: torch.randint(1000, (500,), dtype=torch.int16),
        lambda: torch.tensor([2**31 - 1, -(2**31), 0, 3], dtype=torch.int32),
    ],
)
def test_an_unmarked_file_of_integers_is_judged_by_them(tk, tmp_path, make):
    tensor = make()
    tk("push", unmarked_file([tensor], "little", tmp_path), "m")
    assert tk("cat", "m", "0") == bytes_of(tensor)
    big = unmarked_file([tensor], "big", tmp_path)
    assert "integers are plausible only as big-endian" in tk.fails(1, "push", big, "m")
    tk("push", big, "m", "--source-order", "big")
    assert tk("cat", "m", "0") == bytes_of(tensor)


def test_integers_do_not_overrule_floats_and_random_bits_do_not_vote(tk, tmp_path):
    for tensors in (
        [torch.randn(99), torch.arange(99) << 56],
        [random_bits(dtype, 999) for dtype in (torch.int16, torch.int32, torch.int64)],
        [torch.randn(999).bfloat16().view(torch.int16)],
    ):
        tk("push", unmarked_file(tensors, "little", tmp_path), "m")
        assert tk("cat", "m", "0") == bytes_of(tensors[0])


def test_deflated_storages_and_missing_checksums_are_read(tk, push, pull, tmp_path):
    state = training_state()
    digest = tk.json("push", path := push(state), "plain")["digest"]
    deflated = rezip(path, tmp_path / "deflated.pt", method=zipfile.ZIP_DEFLATED)
    assert tk.json("push", deflated, "m")["digest"] == digest
    assert_same_values(pull(), state)
    torch.serialization.set_crc32_options(False)
    try:
        push(state)
    finally:
        torch.serialization.set_crc32_options(True)
    assert tk.json("show", "m")["digest"] == digest


def test_narrowed_values_get_fresh_checksums(tk, push):
    weight = torch.randn(50)
    push({"w": weight}, "--store-as", "*=bf16")
    pulled = io.BytesIO(tk("pull", "m", "-"))
    assert zipfile.ZipFile(pulled).testzip() is None
    pulled.seek(0)
    assert_same_values(torch.load(pulled)["w"], weight.bfloat16().float())


def test_a_sharded_set_comes_back_or_becomes_sharded_safetensors(tk, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    tensors = {f"layer.{i}.weight": torch.randn(100, 10) for i in range(6)}
    weight_map = {
        name: f"pytorch_model-0000{i // 3 + 1}-of-00002.bin" for i, name in enumerate(tensors)
    }
    for shard in set(weight_map.values()):
        torch.save(
            {name: tensors[name] for name in tensors if weight_map[name] == shard}, folder / shard
        )
    index = folder / "pytorch_model.bin.index.json"
    index.write_text(json.dumps({"weight_map": weight_map}))
    digest = tk.json("push", index, "m")["digest"]
    tk("pull", "m", tmp_path / "same")
    assert_same_tree(folder, tmp_path / "same")
    tk("pull", "m", tmp_path / "one.pt")
    assert_same_values(torch.load(tmp_path / "one.pt"), tensors)

    (folder / "config.json").write_text("{}")
    assert tk.json("push", folder, "m")["digest"] == digest
    tk("pull", "m", tmp_path / "half", "--cast", "f16")
    assert (
        torch.load(tmp_path / "half" / weight_map["layer.5.weight"])["layer.5.weight"].dtype
        == torch.float16
    )
    out = tmp_path / "converted"
    tk("pull", "m", out, "--format", "safetensors", "--max-shard-size", "9KB")
    written = json.loads((out / "model.safetensors.index.json").read_text())
    shards = [f"model-0000{i}-of-00003.safetensors" for i in (1, 2, 3)]
    assert sorted(path.name for path in out.iterdir()) == [
        "config.json",
        *shards,
        "model.safetensors.index.json",
    ]
    assert written["metadata"]["total_size"] == 24_000
    found = {
        name: safe_open(out / shard, "pt").get_tensor(name)
        for name, shard in written["weight_map"].items()
    }
    assert_same_values(found, tensors)

    tk("pull", "m", tmp_path / "beside/w.safetensors", "--max-shard-size", "12KB", "--lossy")
    assert tk.json("push", tmp_path / "beside/w.safetensors.index.json", "m")["digest"] == digest


def test_a_large_transposed_tensor_is_converted_and_compared(tk, push, tmp_path):
    tensor = torch.randn(3, 2100, 1700).permute(2, 0, 1)
    push({"t": tensor})
    tk("pull", "m", tmp_path / "out.safetensors")
    assert torch.equal(load_file(tmp_path / "out.safetensors")["t"], tensor)
    tk("push", tmp_path / "out.safetensors", "dense")
    assert tk.json("diff", "m", "dense")["changed"] == []


def test_a_script_keeps_its_code_and_names_its_tensors(tk, tmp_path):
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torch.nn.Sequential(torch.nn.Linear(4, 300), torch.nn.BatchNorm1d(300))
            self.constant = torch.randn(300)

        def forward(self, x):
            return self.inner(x) * self.constant

    model, x = Scaled().eval(), torch.randn(2, 4)
    torch.jit.save(torch.jit.trace(model, x), tmp_path / "in.pt")
    tk("push", tmp_path / "in.pt", "m")
    assert "TorchScript code" in tk.fails(1, "pull", "m", tmp_path / "w.safetensors")
    tk("pull", "m", tmp_path / "w.safetensors", "--lossy")
    assert_same_values(
        load_file(tmp_path / "w.safetensors"),
        {**model.state_dict(), "CONSTANTS.c0": model.constant},
    )

    for flags, length in [
        ([], b"X\0\0\0\x08training"),
        (["--little-pickles"], b"X\x08\0\0\0training"),
    ]:
        big = tk("pull", "m", "-", "--byte-order", "big", *flags)
        assert length in big
        assert bytes_of(model.constant, "big") in big
        tk("push", "-", "back", stdin=big)
        assert torch.equal(torch.jit.load(io.BytesIO(tk("pull", "back", "-")))(x), model(x))
