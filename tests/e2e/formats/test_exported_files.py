"""What torch.export.save writes goes in, and what comes out loads with torch.export.load."""

import io
import zipfile

import pytest
import torch
from safetensors.torch import load_file
from torch.export.pt2_archive._package import package_pt2
from torch.testing._internal.two_tensor import TwoTensor

import tensorkeep
from tests.e2e.tensors import assert_same_values, bytes_of

pytestmark = pytest.mark.filterwarnings("ignore:No complete tensor")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.tied = torch.nn.Linear(3, 4), torch.nn.Linear(3, 4)
        self.tied.weight = self.first.weight
        self.register_buffer("window", torch.randn(9)[1::2])
        self.register_buffer("steps", torch.randint(9, (4,)), persistent=False)
        self.register_buffer("empty", torch.zeros(0))
        self.scale = torch.randn(4).bfloat16()

    def forward(self, x):
        return (self.first(x) + self.tied(x) + self.window + self.steps) * self.scale


def tensors_of(program):
    return {name: each.detach() for name, each in (program.state_dict | program.constants).items()}


@pytest.fixture
def program():
    return torch.export.export(Model(), (torch.randn(2, 3),))


@pytest.fixture
def path(program, tmp_path):
    (tmp_path / "in").mkdir()
    torch.export.save(program, tmp_path / "in/model.pt2")
    return tmp_path / "in/model.pt2"


def members_of(file):
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        assert archive.testzip() is None
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def assert_holds(tk, name, tensors):
    assert {blob["name"] for blob in tk.json("show", name)["blobs"]} == tensors.keys()
    for key, tensor in tensors.items():
        assert tk("cat", name, key) == bytes_of(tensor), key


def test_its_tensors_are_read_and_it_comes_back(tk, server, program, path, tmp_path):
    tk("push", path, "m")
    assert_holds(tk, "m", tensors_of(program))
    loaded = tensorkeep.load("m", server=server.address)
    assert loaded["first.weight"].data_ptr() == loaded["tied.weight"].data_ptr()
    assert tk("pull", "m", "-") == path.read_bytes()
    out = tmp_path / "w.safetensors"
    assert "the exported program" in tk.fails(1, "pull", "m", out)
    tk("pull", "m", out, "--only", "*")
    assert_same_values(load_file(out), tensors_of(program))


def test_a_folder_of_it_is_converted_or_refused(tk, program, path, tmp_path):
    (path.parent / "config.json").write_text("{}")
    assert tk.json("push", path.parent, "m")["unread"] == []
    tk("pull", "m", tmp_path / "big", "--byte-order", "big")
    members = members_of((tmp_path / "big/model.pt2").read_bytes())
    assert members["model/byteorder"] == b"big"
    for name in ("first.weight", "steps", "scale"):
        assert bytes_of(tensors_of(program)[name], "big") in members.values()
    tk("push", tmp_path / "big/model.pt2", "back")
    assert tk("pull", "back", "-") == path.read_bytes()

    for flags in (["--cast", "f16"], ["--format", "safetensors"]):
        assert "model.pt2" in tk.fails(1, "pull", "m", tmp_path / "out", *flags)
    tk("pull", "m", tmp_path / "out", "--format", "safetensors", "--lossy")
    assert_same_values(load_file(tmp_path / "out/model.safetensors"), tensors_of(program))
    [left] = tk.json("pull", "m", tmp_path / "uncast", "--cast", "f16", "--lossy")["left_out"]
    assert "model.pt2" in left


def test_the_model_beside_it_keeps_the_plain_names(tk, write, path):
    bias = torch.randn(4)
    write({"first.bias": bias}, "in/model.safetensors")
    tk("push", path.parent, "m")
    assert tk("cat", "m", "first.bias") == bytes_of(bias)
    assert {"model.pt2:first.bias", "scale"} <= {
        blob["name"] for blob in tk.json("show", "m")["blobs"]
    }


def test_narrowed_weights_load(tk, program, path):
    tk("push", path, "m", "--store-as", "first.*=bf16")
    pulled = tk("pull", "m", "-")
    members_of(pulled)
    weight = torch.export.load(io.BytesIO(pulled)).state_dict["first.weight"].detach()
    assert_same_values(weight, tensors_of(program)["first.weight"].bfloat16().float())


def test_several_programs_and_compiled_code(tk, program, tmp_path):
    other = torch.export.export(torch.nn.Linear(2, 2), (torch.randn(1, 2),))
    programs = {"encoder": program, "decoder": other}
    package_pt2(tmp_path / "two.pt2", exported_programs=programs, executorch_files={"m.pte": b"x"})
    assert "data/executorch" in tk.output("push", tmp_path / "two.pt2", "m")
    expected = {
        f"{key}.{name}": tensor
        for key, each in programs.items()
        for name, tensor in tensors_of(each).items()
    }
    assert_holds(tk, "m", expected)
    assert "data/executorch" in tk.fails(1, "pull", "m", "-", "--byte-order", "big")


def test_a_tensor_subclass_is_converted_within_its_own_archive(tk, tmp_path):
    model, parts = torch.nn.Linear(3, 4, bias=False), [torch.randn(4, 3), torch.randn(4, 3)]
    model.weight = torch.nn.Parameter(TwoTensor(*parts))
    torch.export.save(torch.export.export(model, (torch.randn(2, 3),)), tmp_path / "m.pt2")
    tk("push", tmp_path / "m.pt2", "m")
    assert_holds(tk, "m", {"weight.3.a": parts[0], "weight.3.b": parts[1]})
    inner = members_of(tk("pull", "m", "-", "--byte-order", "big"))["m/data/weights/weight_0"]
    assert bytes_of(parts[0], "big") in members_of(inner).values()
    assert_same_values(torch.load(io.BytesIO(inner), weights_only=False).b.detach(), parts[1])


@pytest.mark.parametrize(
    ("weights", "constants", "others"),
    [
        (
            "serialized_state_dict.pt",
            "serialized_constants.pt",
            {"serialized_exported_program.json": "{}"},
        ),
        ("m/data/weights/model.pt", "m/data/constants/model.pt", {"m/archive_format": "pt2"}),
    ],
    ids=["2.7", "2.8"],
)
def test_the_older_forms(tk, program, weights, constants, others):
    file = zipped(
        others | {weights: saved(program.state_dict), constants: saved(program.constants)}
    )
    tk("push", "-", "m", stdin=file)
    assert_holds(tk, "m", tensors_of(program))
    assert tk("pull", "m", "-") == file
    big = tk("pull", "m", "-", "--byte-order", "big")
    inner = members_of(big)[weights]
    assert bytes_of(tensors_of(program)["first.bias"], "big") in members_of(inner).values()
    assert_same_values(torch.load(io.BytesIO(inner)), program.state_dict)
    tk("push", "-", "back", stdin=big)
    assert_holds(tk, "back", tensors_of(program))


def test_a_damaged_one_stops_the_push(tk, path):
    whole = path.read_bytes()
    members = members_of(whole)
    record, config = "model/data/weights/weight_0", "model/data/weights/model_weights_config.json"
    for message, damaged in {
        "cut short": whole[:-100],
        "reaches past": zipped(members | {record: members[record][:-4]}),
        "lacks the record": zipped({k: v for k, v in members.items() if k != record}),
        "does not describe tensors": zipped(members | {config: b'{"config": {"w": 1}}'}),
        "more values than the limit": zipped(members | {config: b"[" * 5_000_000}),
    }.items():
        path.write_bytes(damaged)
        assert message in tk.fails(1, "push", path.parent, "m")
