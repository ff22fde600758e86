"""Taking a state apart into a tree of plain values, and tensors."""

import collections
import dataclasses
import enum
import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tensorkeep._native import DTYPES
from tensorkeep._state import nodes
from tensorkeep._state.codecs import codec_for
from tensorkeep._state.collector import collector_paused
from tensorkeep._state.nodes import Blob, Node, Shape, join, quoted
from tensorkeep._state.stateful import PerRank, accessors_of, unwrap
from tensorkeep._state.tensors import (
    Tensor,
    dtype_name,
    identity_of,
    imported_torch,
    is_instance,
    is_lazy,
    is_sharded,
    local_part,
)
from tensorkeep.errors import UnsupportedError

# The limits of a state tree.
_MAX_DEPTH = 64
_MAX_VALUE_BYTES = 2 * 2**20


class Piece(NamedTuple):
    """Values that this rank holds."""

    blob: Blob
    # Of a shard. None for the whole blob.
    offset: Shape | None
    data: Tensor


@dataclasses.dataclass
class Snapshot:
    """One rank's view of a state. Its tensors are not copied."""

    tree: Node = None
    blobs: list[Blob] = dataclasses.field(default_factory=list)
    aliases: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    pieces: list[Piece] = dataclasses.field(default_factory=list)
    # The list within each PerRank node of the tree, which has only this rank's value.
    per_rank: list[list[Node]] = dataclasses.field(default_factory=list)
    # The blobs and aliases within those.
    own_names: set[str] = dataclasses.field(default_factory=set)


class Encoder:
    """Adds to one snapshot. A tensor's name is its path, joined with dots."""

    def __init__(self, rank: int = 0, allow_pickle: bool = False) -> None:
        self.snapshot = Snapshot()
        self.names: set[str] = set()
        self._rank = rank
        self._allow_pickle = allow_pickle
        self._tied: dict[object, str] = {}
        self._buffers: set[object] = set()
        self._torch = imported_torch()

    @collector_paused()
    def take(self, state: Any) -> Snapshot:
        self.snapshot.tree = self.encode(state, "")
        return self.snapshot

    def encode(self, value: Any, path: str, depth: int = 0) -> Node:
        kind = type(value)
        if value is None or kind in (bool, int, float):
            return value
        if depth >= _MAX_DEPTH:
            self._refuse(path, f"it nests deeper than {_MAX_DEPTH} levels, or holds itself")
        if self._torch is not None and isinstance(value, self._torch.Tensor):
            if kind is not self._torch.Tensor and codec_for(value):
                return self._object(value, path, depth)
            leaf = self._torch_tensor(value, path)
            return (nodes.PARAMETER, [leaf]) if kind is self._torch.nn.Parameter else leaf
        if kind in (np.ndarray, np.memmap) and dtype_name(value.dtype) in DTYPES:
            blob = Blob(self._claim(path), dtype_name(value.dtype), value.shape)
            return (nodes.ARRAY, [self._tensor(blob, None, value, identity_of(value))])
        if kind in (str, bytes):
            return self._text(value, path)
        if kind in (list, tuple, set):
            return (
                kind.__name__,
                [self.encode(v, join(path, i), depth + 1) for i, v in enumerate(value)],
            )
        if kind is dict:
            return self._map(value, path, depth)
        return self._object(value, path, depth)

    def state_of(self, stateful: Any, state: Any) -> Any:
        """What is saved of an object that gave this state."""
        return state

    def _object(self, value: Any, path: str, depth: int) -> Node:
        if codec := codec_for(value):
            return (codec.tag, [self.encode(part, path, depth + 1) for part in codec.encode(value)])
        if type(value) is collections.OrderedDict:
            parts = value, vars(value)
            return (nodes.ORDERED_DICT, [self._map(part, path, depth + 1) for part in parts])
        if isinstance(value, PerRank):
            return self._per_rank(value.value, path, depth)
        if isinstance(value, Blob):
            self.snapshot.blobs.append(value._replace(name=self._claim(path)))
            return ("tensor", self.snapshot.blobs[-1].name)
        value = unwrap(value)
        if accessors := accessors_of(value):
            if is_instance(value, "torch.nn", "Module"):
                self._buffers.update(
                    identity_of(local_part(each)[1])
                    for each in value.buffers()
                    if not is_lazy(each) and each.layout == self._torch.strided
                )
            return self.encode(self.state_of(value, accessors.get()), path, depth + 1)
        if isinstance(value, Mapping):
            return self._map(value, path, depth)
        if isinstance(value, str) and not isinstance(value, enum.Enum):
            return self._text(str(value), path)
        if is_instance(value, "torch.utils.data", "DataLoader"):
            self._refuse(path, "a DataLoader has no state_dict; torchdata's StatefulDataLoader has")
        kind = type(value)
        what = (
            f"an array of {value.dtype}"
            if kind is np.ndarray
            else f"a {kind.__module__}.{kind.__qualname__}"
        )
        return self._pickled(value, path, what)

    def _map(self, mapping: Mapping[Any, Any], path: str, depth: int) -> Node:
        children: list[Node] = []
        for key, value in mapping.items():
            inner = join(path, key)
            children += self.encode(key, inner, depth + 1), self.encode(value, inner, depth + 1)
        return ("map", children)

    def _text(self, text: str | bytes, path: str) -> Node:
        try:
            raw = text.encode() if isinstance(text, str) else text
        except UnicodeEncodeError:
            self._refuse(path, "it is not valid Unicode")
        if len(raw) <= _MAX_VALUE_BYTES:
            return text
        blob = Blob(self._claim(path), "opaque", (len(raw),))
        leaf = self._tensor(blob, None, np.frombuffer(raw, np.uint8), blob.name)
        return leaf if raw is text else (nodes.LONG_TEXT, [leaf])

    def _pickled(self, value: Any, path: str, what: str) -> Node:
        if not self._allow_pickle:
            self._refuse(path, f"it is {what}; give its class a codec, or pass allow_pickle=True")
        try:
            return (nodes.PICKLED, [self._text(pickle.dumps(value), path)])
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            self._refuse(path, f"it is {what}, and cannot be pickled ({error})")

    def _per_rank(self, value: Any, path: str, depth: int) -> Node:
        # Ranks may tie different things, so no tie crosses into here.
        tied, self._tied = self._tied, {}
        place = len(self.snapshot.per_rank)
        values = [self.encode(value, join(path, self._rank), depth + 2)]
        self._tied = tied
        self.snapshot.per_rank[place:] = [values]
        self.snapshot.own_names.update(nodes.tensor_names(values[0]))
        return (nodes.PER_RANK, [("list", values)])

    def _torch_tensor(self, tensor: Tensor, path: str) -> Node:
        torch, offset, local = self._torch, None, tensor
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) and is_sharded(tensor):
            if any(placement.is_partial() for placement in tensor.placements):
                self._refuse(path, "it is a DTensor whose reduction is pending")
            offset, local = local_part(tensor)
        dtype = dtype_name(tensor.dtype)
        if local.is_meta or (type(local) is not torch.Tensor and is_lazy(local)):
            self._refuse(path, "it has no values yet, being lazy or on the meta device")
        is_dense = local.layout is torch.strided and not local.is_nested
        if (
            not is_dense
            or dtype not in DTYPES
            or type(local) not in (torch.Tensor, torch.nn.Parameter)
        ):
            return self._pickled(
                tensor, path, f"a {type(tensor).__name__} of {dtype} and {tensor.layout}"
            )
        identity = identity_of(local)
        device = "cpu" if local.is_cpu else local.device.type
        blob = Blob(
            self._claim(path),
            dtype,
            tuple(tensor.shape),
            device,
            tensor.requires_grad,
            identity in self._buffers,
        )
        return self._tensor(
            blob, offset, local, identity if offset is None else (identity, blob.shape)
        )

    def _tensor(self, blob: Blob, offset: Shape | None, data: Tensor, identity: object) -> Node:
        first_name = blob.name if 0 in blob.shape else self._tied.setdefault(identity, blob.name)
        if first_name == blob.name:
            self.snapshot.blobs.append(blob)
            self.snapshot.pieces.append(Piece(blob, offset, data))
        else:
            self.snapshot.aliases.append((blob.name, first_name))
        return ("tensor", blob.name)

    def _claim(self, path: str) -> str:
        name, number = path or "tensor", 1
        while name in self.names:
            number += 1
            name = f"{path}~{number}"
        self.names.add(name)
        return name

    def _refuse(self, path: str, reason: str) -> NoReturn:
        raise UnsupportedError(f"cannot save {quoted(path)}: {reason}")
