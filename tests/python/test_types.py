"""Classes and tensors of other kinds come back as what they were, without pickle."""

import collections
import contextlib
import dataclasses
import enum
import logging.config
import sys
import types
import typing
import unittest.mock

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from torch.testing._internal.logging_tensor import LoggingTensor
from torch.testing._internal.two_tensor import TwoTensor

import tensorkeep as tk
from tensorkeep._memory.pinned import pin
from tensorkeep._memory.spare_pages import new_pages
from tensorkeep._ranks.fingerprints import weighted_sums
from tests.e2e.tensors import assert_same_values, random_bits
from tests.python import scripts

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore:.*(Sparse|quantize)")]


class Mode(enum.Enum):
    FAST = "fast"
    ODD = (1, 2)


class Rights(enum.IntFlag):
    READ = 1
    WRITE = 2


class Pair(typing.NamedTuple):
    count: int
    values: torch.Tensor | None = None


@dataclasses.dataclass(frozen=True, slots=True)
class Config:
    rate: float
    mode: Mode = Mode.FAST


@dataclasses.dataclass
class Job:
    model: torch.nn.Module
    best: Pair
    config: Config
    step: int


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Text(str):
    pass


def test_instances_keep_their_class():
    @dataclasses.dataclass
    class Local:
        value: int

    state = {
        "enums": [Mode.FAST, Mode.ODD, Rights.READ | Rights.WRITE],
        "records": [Config(0.1), Local(3), types.SimpleNamespace(a=Pair(1))],
        "mappings": [
            Attributes(a=1),
            collections.UserDict(b=2),
            collections.defaultdict(list, c=[]),
        ],
        "others": [Text("a"), np.str_("b"), torch.__version__, slice(1, None), torch.channels_last],
        "in C": torch.arange(4).max(0),
        Config(2): {Pair(5)},
    }
    tk.save(state, "m")
    placeholders = dict.fromkeys(state)
    tk.Run("m").restore(placeholders)
    for loaded in tk.load("m"), placeholders:
        assert_same_values(loaded, state)
        assert loaded["mappings"][0].a == 1
        assert loaded["mappings"][2]["new"] == []


def test_dataclasses_and_named_tuples_are_restored_in_place():
    saved = Job(torch.nn.Linear(2, 2), Pair(4, torch.randn(3)), Config(0.5, Mode.ODD), 9)
    model, values = torch.nn.Linear(2, 2), torch.zeros(3)
    fresh = Job(model, Pair(0, values), Config(0), 0)
    tk.save(saved, "m")
    tk.Run("m").restore(fresh)
    assert (fresh.model, fresh.best.count, fresh.config, fresh.step) == (model, 4, saved.config, 9)
    assert type(fresh.best) is Pair
    assert_same_values([values, model.state_dict()], [saved.best.values, saved.model.state_dict()])


def test_a_reader_without_the_class_gets_plain_values_and_imports_nothing():
    tk.save({"config": Config(0.5), "pair": Pair(1)}, "m")
    output = scripts.run(f"""
        import sys, tensorkeep as tk
        assert tk.load("m") == {{"config": {{"rate": 0.5, "mode": "fast"}}, "pair": (1, None)}}
        assert {__name__!r} not in sys.modules
    """)
    assert f"the class {__name__}.Config is not defined here" in output


def test_what_cannot_keep_its_type_says_so():
    for value in types.MappingProxyType({"a": 1}), collections.defaultdict(lambda: 0, a=1):
        with pytest.warns(UserWarning, match="'value' will not come back as it is"):
            tk.save({"value": value}, "m")
        assert tk.load("m")["value"] == {"a": 1}


def test_an_omegaconf_config_keeps_its_interpolations_and_missing_values():
    root = OmegaConf.create({"size": 4, "model": {"width": "${size}", "path": "???", "l": [1]}})
    OmegaConf.set_struct(root, True)
    tk.save({"root": root, "part": root.model, "list": root.model.l}, "m")
    loaded = tk.load("m")
    assert [type(each) for each in loaded.values()] == [type(root), type(root), type(root.model.l)]
    assert OmegaConf.to_yaml(loaded["root"]) == OmegaConf.to_yaml(root)
    assert (loaded["part"].width, OmegaConf.is_missing(loaded["part"], "path")) == (4, True)
    assert OmegaConf.is_struct(loaded["root"])


class Tagged(torch.Tensor):
    pass


def tagged(values):
    tensor = values.as_subclass(Tagged)
    tensor.tag = float(values[0, 0])
    return tensor


def per_channel(values):
    return torch.quantize_per_channel(values, values[0].abs() / 9, torch.arange(4), 1, torch.qint8)


def uncoalesced(values):
    return torch.sparse_coo_tensor([[1, 0, 1]], values[:3], (4, 4))


# For each kind: how to make one from plain values, and what must come back.
TENSORS = {
    "coo": (uncoalesced, lambda t: [t._indices(), t._values(), t.is_coalesced()]),
    "csr": (lambda v: v.relu().to_sparse_csr(), lambda t: [t.layout, t.to_dense()]),
    "bsc": (lambda v: v.to_sparse_bsc(2), lambda t: [t.layout, t.to_dense()]),
    "per tensor": (
        lambda v: torch.quantize_per_tensor(v, v.std(), 3, torch.quint8),
        torch.dequantize,
    ),
    "per channel": (per_channel, torch.dequantize),
    "flattened": (lambda v: TwoTensor(v, v.cos()), lambda t: [t.a, t.b]),
    "nested": (
        lambda v: TwoTensor(TwoTensor(v, -v), TwoTensor(v * 2, v)),
        lambda t: [t.a.b, t.b.a],
    ),
    "wrapper": (LoggingTensor, lambda t: t.elem),
    "view": (tagged, lambda t: [t.tag, t.as_subclass(torch.Tensor)]),
}


@pytest.mark.parametrize("kind", TENSORS)
def test_a_tensor_that_is_made_of_others(kind):
    make, contents = TENSORS[kind]
    saved, target = make(torch.randn(4, 4)), make(torch.randn(4, 4))
    tk.save({"t": saved}, "m")
    state = {"t": target}
    tk.Run("m").restore(state)
    for got in state["t"], tk.load("m")["t"]:
        assert type(got) is type(saved)
        assert_same_values(contents(got), contents(saved))
    if kind in ("flattened", "nested", "wrapper", "view"):
        assert state["t"] is target


def test_a_tensor_that_only_pretends_to_have_values_is_refused():
    with torch._subclasses.FakeTensorMode():
        fake = torch.randn(3)
    with pytest.raises(tk.UnsupportedError, match="'t'"):
        tk.save({"t": fake}, "m")


def test_a_shard_must_be_a_box_of_its_tensor():
    for offset, shape in ((0,), (4, 3)), ((3, 0), (4, 3)), ((-1, 0), (4, 3)), (0, (4, 3)):
        with pytest.raises(tk.UsageError):
            tk.Shard(torch.zeros(2, 3), offset, shape)
    with pytest.raises(tk.UnsupportedError, match="other ranks hold parts"):
        tk.save(tk.Shard(torch.zeros(2, 3), (2, 0), (4, 3)), "m")


def test_pinned_memory_has_its_exact_size_and_is_unpinned_when_dropped(monkeypatch):
    runtime = unittest.mock.Mock(**{"cudaHostRegister.return_value": 0})
    monkeypatch.setattr(torch.cuda, "cudart", lambda: runtime)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    pages = new_pages(33 * 2**20)
    whole = np.frombuffer(pages, np.uint8)
    pin(whole, pages, "cuda:1")
    part = whole[1:]
    del whole
    address, size, _ = runtime.cudaHostRegister.call_args.args
    assert (address + 1, size) == (part.ctypes.data, 33 * 2**20)
    runtime.cudaHostUnregister.assert_not_called()
    del part
    runtime.cudaHostUnregister.assert_called_once_with(address)


def test_a_devices_fingerprint_sees_every_bit_and_the_order_but_not_the_layout():
    """The same operations run on a GPU."""
    keys = torch.randint(-(2**63), 2**63 - 1, (2, 4)) | 1
    values = random_bits(torch.bfloat16, 3, 7)
    seen = {tuple(weighted_sums(values, keys).tolist())}
    for same in values.t().contiguous().t(), torch.cat([values[:1, 0], values.flatten()])[1:]:
        assert tuple(weighted_sums(same, keys).tolist()) in seen
    for bit in range(8 * values.nbytes):
        changed = values.clone()
        changed.view(-1).view(torch.uint8)[bit // 8] ^= 1 << bit % 8
        seen.add(tuple(weighted_sums(changed, keys).tolist()))
    seen.add(tuple(weighted_sums(values.flatten().roll(8), keys).tolist()))
    assert len(seen) == 8 * values.nbytes + 2


class Ring(list):
    pass


@dataclasses.dataclass
class Progress:
    epoch: int = 0


def test_a_state_itself_and_its_containers_attributes_are_restored():
    def ring(position):
        made = Ring([torch.randn(2)])
        made.position, made.total = position, torch.randn(3)
        return made

    saved, fresh = ring(7), ring(0)
    tk.save(saved, "ring")
    tk.Run("ring").restore(fresh)
    assert_same_values([fresh, vars(fresh)], [saved, vars(saved)])

    progress, empty = Progress(), {}
    tk.save({"epoch": 5}, "dict")
    tk.Run("dict").restore(progress)
    progress.best = 0.5
    tk.save(progress, "record")
    for target in empty, (progress := Progress()):
        tk.Run("record").restore(target)
    assert empty == vars(progress) == {"epoch": 5, "best": 0.5}


def test_a_librarys_class_that_acts_on_its_attributes_is_made_only_on_trust():
    tk.save({"c": logging.config.ConvertingDict(a=1)}, "m")
    with pytest.warns(
        UserWarning, match="ConvertingDict has methods that a checkpoint could misuse"
    ):
        assert type(tk.load("m")["c"]) is dict
    assert type(tk.load("m", allow_pickle=True)["c"]) is logging.config.ConvertingDict


def test_what_a_save_accepts_can_be_loaded():
    parent = Attributes()
    parent["children"] = [Ring(), Ring()]
    for child in parent["children"]:
        child.parent = parent
    square = torch.randn(9, 9).relu().to_sparse_csr()
    rows = [collections.namedtuple("Row", fields)(0, 9) for fields in ("lo hi", "hi lo")]
    with pytest.warns(UserWarning, match="will not come back as it is"):
        tk.save([parent, sys.version_info, square @ square, rows], "m")
    loaded = tk.load("m")
    assert loaded[:2] == [{"children": [[], []]}, tuple(sys.version_info)]
    assert torch.equal(loaded[2].to_dense(), (square @ square).to_dense())
    assert [row.lo for row in loaded[3]] == [0, 9]
