"""`diff` and "identical" cover plain values and uninterpreted bytes. The digest does not."""

import argparse
import collections
import dataclasses
import enum
import random

import gguf
import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file

import tensorkeep
from tests.support.programs import Cli, Server, run_server

pytestmark = pytest.mark.quick

WEIGHT = np.random.default_rng(0).normal(size=(3, 4)).astype("f4")


def pickled(path, **more):
    torch.save({"w": torch.from_numpy(WEIGHT), **more}, path)


def with_graph(path, number):
    node = onnx.helper.make_node("LeakyRelu", ["w"], ["y"], alpha=number)
    weight = onnx.numpy_helper.from_array(WEIGHT, "w")
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([node], "g", [], [], [weight])), path)


def with_metadata(path, number):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_float32("rope", number)
    writer.add_tensor("w", WEIGHT)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def with_config(path, number):
    path.mkdir(exist_ok=True)
    pickled(path / "model.pt")
    (path / "config.json").write_text(str(number))


# A file's name, what writes it with a number in one place, and what `diff` calls that place.
CASES = [
    ("m.pt", lambda path, n: pickled(path, groups=[{"lr": n}]), "groups.0.lr"),
    ("m.pt", lambda path, n: pickled(path, args=argparse.Namespace(lr=n)), "data.pkl"),
    ("m.pt", lambda path, n: pickled(path, mean=np.full(9, n)), "data.pkl"),
    ("m.npz", lambda path, n: np.savez(path, w=WEIGHT, v=np.full(9, n, ml_dtypes.bfloat16)), "v"),
    ("m.npz", lambda path, n: np.savez_compressed(path, w=WEIGHT, v=np.array([str(n)])), "v"),
    (
        "m.safetensors",
        lambda path, n: save_file({"w": torch.from_numpy(WEIGHT)}, path, {"lr": str(n)}),
        "metadata lr",
    ),
    ("m.gguf", with_metadata, "metadata rope"),
    ("m.onnx", with_graph, "bytes outside the tensors"),
    ("folder", with_config, "config.json"),
]


def names_of(difference):
    return {
        verb: [each["name"] for each in difference[verb]]
        for verb in ("added", "removed", "changed")
    }


@pytest.mark.parametrize(("name", "save", "place"), CASES)
def test_a_difference_outside_the_tensors_is_found(tk, tmp_path, name, save, place):
    infos = []
    for number in (0.25, 0.25, 0.75):
        save(tmp_path / name, number)
        infos.append(tk.json("push", tmp_path / name, "m"))
    assert len({info["digest"] for info in infos}) == 1
    assert [info["identical_to"] for info in infos] == [None, "default/m@1", None]
    assert "0 added, 0 removed, 0 changed" in tk.text("diff", "m@1", "m@2")
    assert names_of(tk.json("diff", "m@2", "m@3")) == {
        "added": [],
        "removed": [],
        "changed": [place],
    }
    assert "1 changed" in tk.text("diff", "m@2", "m@3")


def test_the_values_of_a_saved_state_are_listed_by_their_paths(tk, server):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.5)
    state = {"model": model, "optim": optimizer, "nan": float("nan"), "set": {"a", "b", 3}}
    before = {"gone": [1, 2], "kind": (1,), "zero": 0, "z": 1j, "type": torch.float16, 7: b"\0"}
    after = {"new": {"a": None}, "kind": [1], "zero": 0.0, "z": 2j, "type": torch.int8, 7: b"\1"}
    tensorkeep.save(state | before, "m", server=server.address)
    optimizer.param_groups[0]["lr"] = 0.25
    tensorkeep.save(state | after, "m", server=server.address)

    difference = tk.json("diff", "m@1", "m@2")
    changed = {
        each["name"]: (each["before"]["text"], each["text"]) for each in difference["changed"]
    }
    assert changed.keys() == {"optim.param_groups.0.lr", "kind", "zero", "z", "type", "7"}
    assert changed["optim.param_groups.0.lr"] == ("0.5", "0.25")
    assert changed["zero"] == ("0", "0.0")
    assert [(each["name"], each["text"]) for each in difference["added"]] == [
        ("new", '{"a": None}')
    ]
    assert [(each["name"], each["text"]) for each in difference["removed"]] == [("gone", "[1, 2]")]
    assert difference["unchanged_count"] == 2


class Mode(enum.Enum):
    TRAIN = 1
    TUNE = 2


@dataclasses.dataclass
class Settings:
    lr: float
    mode: Mode


@dataclasses.dataclass
class OtherSettings(Settings):
    pass


Betas = collections.namedtuple("Betas", "first second")


def value_rows(difference):
    return {
        each["name"]: (each.get("before", {}).get("text"), each["text"])
        for verb in ("added", "removed", "changed")
        for each in difference[verb]
        if each["kind"] == "value"
    }


def test_values_within_instances_are_listed_by_their_paths(tk, server):
    before = {
        "run": Settings(0.5, Mode.TRAIN),
        "b": Betas(0.5, 0.75),
        "q": collections.deque([1], 2),
    }
    after = {
        "run": OtherSettings(0.25, Mode.TUNE),
        "b": Betas(0.5, 1.0),
        "q": collections.deque([2]),
    }
    for state in (before, after | {"sparse": torch.eye(2).to_sparse()}):
        tensorkeep.save(state, "m", server=server.address)
    assert value_rows(tk.json("diff", "m@1", "m@2")) == {
        "run.lr": ("0.5", "0.25"),
        "run.mode": ("<Mode.TRAIN: 1>", "<Mode.TUNE: 2>"),
        "run (class)": (f'"{__name__}:Settings"', f'"{__name__}:OtherSettings"'),
        "b.1": ("0.75", "1.0"),
        "q.0": ("1", "2"),
        "q (maxlen)": ("2", "None"),
    }


def test_a_pull_writes_a_dataclass_and_an_enum_as_plain_values_and_says_so(tk, server, tmp_path):
    tensorkeep.save({"run": Settings(0.5, Mode.TUNE)}, "m", server=server.address)
    [note] = tk.json("pull", "m", tmp_path / "m.pt")["notes"]
    assert "plain" in note
    assert torch.load(tmp_path / "m.pt") == {"run": {"lr": 0.5, "mode": 2}}


def test_an_optimizers_state_is_compared_by_the_names_of_its_parameters(tk, server):
    model = torch.nn.ParameterDict({"a": torch.ones(2), "b": torch.ones(2, 3)})
    for order, count in (("ab", 1), ("ba", 2)):
        optimizer = torch.optim.SGD([model[name] for name in order], lr=1 / count)
        optimizer.state[model["a"]] = {"count": count, "moment": torch.zeros(2)}
        moment = torch.zeros(2, 3) if count == 1 else torch.zeros(3, 2).t()
        optimizer.state[model["b"]] = {"count": 0, "moment": moment}
        tensorkeep.save({"model": model, "optim": optimizer}, "m", server=server.address)
    assert value_rows(tk.json("diff", "m@1", "m@2")) == {
        "optim.param_groups.0.lr": ("1.0", "0.5"),
        "optim.state.model.a.count": ("1", "2"),
    }


def test_many_changes_in_one_list_take_one_row(tk, tmp_path):
    numbers = []
    for seed in (1, 2):
        state = random.Random(seed).getstate()
        numbers.append(state[1])
        pickled(tmp_path / "m.pt", python=state)
        tk("push", tmp_path / "m.pt", "m")
    [change] = tk.json("diff", "m@1", "m@2")["changed"]
    assert change["name"] == "python.1"
    assert change["differing_count"] == sum(a != b for a, b in zip(*numbers, strict=True))


def test_the_values_of_a_quantized_tensor_are_compared(tk, tmp_path):
    for _ in range(2):
        pickled(
            tmp_path / "m.pt", q=torch.quantize_per_tensor(torch.randn(50), 0.1, 0, torch.qint8)
        )
        tk("push", tmp_path / "m.pt", "m")
    assert names_of(tk.json("diff", "m@1", "m@2"))["changed"] == ["unnamed storage 0"]


def test_a_change_in_a_tensor_is_not_also_put_down_to_the_bytes_around_it(tk, tmp_path):
    for _ in range(2):
        pickled(tmp_path / "m.pt", b=torch.randn(3), args=argparse.Namespace(lr=0.1))
        tk("push", tmp_path / "m.pt", "m")
    assert names_of(tk.json("diff", "m@1", "m@2"))["changed"] == ["b"]


def test_the_same_tensors_in_another_format_are_identical(tk, write, tmp_path):
    tk("push", write({"w": torch.randn(3), "b": torch.randn(2)}), "m")
    for name in ("m.pt", "m.npz"):
        tk("pull", "m@1", tmp_path / name, "--byte-order", "big")
        assert tk.json("push", tmp_path / name, "m")["identical_to"]
        assert "0 added, 0 removed, 0 changed" in tk.text("diff", "m@1", "m")


def test_a_rebuilt_catalog_knows_which_are_identical(tmp_path):
    with Server(tmp_path / "store") as server:
        if server.places:
            pytest.skip("the catalog is not in the data folder")
        for number in (1, 1, 2):
            with_config(tmp_path / "in", number)
            Cli(server.address)("push", tmp_path / "in", "m")
        server.stop()
    (server.data / "catalog.db").unlink()
    assert run_server("rebuild", "--data", server.data).returncode == 0
    with Server(server.data) as server:
        infos = Cli(server.address).json("ls")
        assert [info["identical_to"] for info in infos] == [None, "default/m@1", None]
