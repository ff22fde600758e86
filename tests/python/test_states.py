"""What is saved comes back, and what cannot be is refused by its path."""

import argparse
import collections
import fractions
import pathlib
import random

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values, bytes_of, every_dtype

pytestmark = pytest.mark.quick


def test_plain_values_tensors_and_structure_come_back(cli):
    base = torch.randn(4, 6)
    numbers = torch.randn(3, dtype=torch.complex64)
    state = {
        "dtypes": every_dtype(),
        "odd": [
            base.t(),
            base[1:3, ::2],
            base[0].expand(3, 6),
            numbers.conj(),
            torch.nn.Parameter(base + 1),
        ],
        "keys": {
            25: base * 2,
            "25": base * 3,
            (1, "a"): None,
            1.5: True,
            "a.b": base * 4,
            "a": {"b": base * 5},
        },
        "numbers": (
            2**128 + 1,
            -(2**64),
            -0.0,
            float("nan"),
            float("-inf"),
            1 + 2j,
            np.float32(0.1),
            np.int8(-3),
        ),
        "text": ["é\0", b"\xff", bytearray(b"x"), "é" * 2**21, bytes(2**21 + 1)],
        "containers": [
            {1},
            frozenset("a"),
            collections.Counter("aab"),
            collections.deque([1], 5),
            range(3),
        ],
        "others": [
            pathlib.Path("a/b"),
            argparse.Namespace(lr=1),
            torch.Size([2]),
            torch.int8,
            torch.device("cuda", 1),
        ],
        "module": torch.nn.BatchNorm1d(2).state_dict(),
    }
    tk.save(state, "m")
    loaded = tk.load("m")
    assert_same_values(loaded, state)
    assert loaded["module"]._metadata == state["module"]._metadata
    assert loaded["odd"][4].requires_grad
    assert cli("cat", "m", "odd.0") == bytes_of(base.t())


def test_arrays_come_back_as_arrays_in_native_order():
    values = np.random.default_rng(0).normal(size=(3, 4))
    arrays = (values, values.T, values.astype(">f4"), np.array(5), np.zeros((2, 0), "u2"))
    tk.save({"arrays": arrays, "tensor": torch.ones(2)}, "m")
    for got, saved in zip(tk.load("m")["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(got, saved.astype(saved.dtype.newbyteorder("=")), strict=True)
    assert type(tk.load("m", framework="numpy")["tensor"]) is np.ndarray
    assert type(tk.load("m", framework="torch")["arrays"][0]) is torch.Tensor


def test_tied_tensors_are_stored_once_and_stay_tied():
    weight = torch.randn(100, 10)
    assert tk.save({"a": weight, "b": weight.detach()}, "m").logical_bytes == weight.nbytes
    loaded = tk.load("m")
    assert loaded["a"] is loaded["b"]
    untied = {"a": torch.zeros(100, 10), "b": torch.zeros(10, 100).t()}
    tk.Run("m").restore(untied)
    assert_same_values(untied, {"a": weight, "b": weight})


def test_a_part_is_selected_and_cast():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    tk.save({"model": model, "step": 3}, "team/m@5")
    halves = tk.load("team/m@healthy", select="model", dtype=torch.bfloat16)
    assert_same_values(halves, model.bfloat16().state_dict())
    assert tk.load("team/m", select="model.0").keys() == {"weight", "bias"}
    assert tk.load("team/m", select="*.bias").keys() == {"model.0.bias", "model.1.bias"}
    assert tk.load("team/m", select="step") == 3
    with pytest.raises(tk.NotFoundError, match="modle"):
        tk.load("team/m", select="modle")


class Scale:
    def __init__(self, factor):
        self.factor = factor


def test_an_unsupported_object_names_its_path_until_it_has_a_codec(cli):
    state = {"extras": [0, {"scale": Scale(torch.randn(3))}]}
    with pytest.raises(tk.UnsupportedError, match=r"'extras\.1\.scale'.*Scale"):
        tk.save(state, "m")
    assert cli.json("ls") == []
    tk.register_codec(Scale, lambda scale: scale.factor, lambda factor: Scale(factor.clone()))
    tk.save(state, "m")
    assert torch.equal(
        tk.load("m")["extras"][1]["scale"].factor, state["extras"][1]["scale"].factor
    )


def test_other_things_that_cannot_be_saved():
    endless = []
    endless.append(endless)
    freed = torch.randn(9)[3:]
    freed.untyped_storage().resize_(0)
    for value in (
        endless,
        freed,
        object(),
        torch.empty(1, device="meta"),
        np.array(["a"]),
        "\ud800",
    ):
        with pytest.raises(tk.UnsupportedError, match="'bad"):
            tk.save({"bad": value}, "m")


def test_pickle_takes_consent_on_both_sides():
    tk.save({"ratio": fractions.Fraction(1, 3)}, "m", allow_pickle=True)
    with pytest.raises(tk.UnsupportedError, match=r"'ratio'.*allow_pickle"):
        tk.load("m")
    assert tk.load("m", allow_pickle=True) == {"ratio": fractions.Fraction(1, 3)}


def test_generators_continue():
    def make():
        return [
            random.Random(1),
            np.random.default_rng(1),
            np.random.RandomState(1),
            torch.Generator(),
            tk.RNG(),
        ]

    def draw(own):
        globally = random.random(), np.random.normal(), torch.rand(1).item()
        return (
            *globally,
            own[0].random(),
            own[1].random(),
            own[2].normal(),
            torch.rand(1, generator=own[3]).item(),
        )

    state, fresh = make(), make()
    draw(state)
    tk.Run("m").save(state)
    expected = draw(state)
    tk.Run("m").restore(fresh)
    assert draw(fresh) == expected


def test_files_and_python_meet(cli, tmp_path):
    state = {"model": torch.nn.Linear(3, 2).state_dict(), "step": 4, "t": torch.randn(3, 4).t()}
    torch.save(state | {"args": argparse.Namespace()}, tmp_path / "in.pt")
    tk.push(tmp_path / "in.pt", "pushed")
    loaded = tk.load("pushed")
    assert loaded.pop("args") == tk.Uninterpreted("argparse.Namespace", {})
    assert_same_values(loaded, state)

    tk.save(state | {"rng": tk.RNG()}, "saved")
    pulled = torch.load(tk.pull("saved", tmp_path / "out.pt"), weights_only=True)
    assert len(pulled.pop("rng")) == 1
    assert_same_values(pulled, state)
    cli("pull", "saved", tmp_path / "w.safetensors", "--only", "model.*")
    tk.push(tmp_path / "w.safetensors", "flat")
    assert_same_values(tk.load("flat"), load_file(tmp_path / "w.safetensors"))
    assert_same_values(tk.load("flat", select="model"), dict(state["model"]))
