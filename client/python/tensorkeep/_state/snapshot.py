"""Taking a state apart into a tree of plain values, and tensors."""

import collections
import dataclasses
import enum
import functools
import pickle
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tensorkeep._native import DTYPES
from tensorkeep._state import classes, nodes
from tensorkeep._state.codecs import codec_for
from tensorkeep._state.collector import collector_paused
from tensorkeep._state.composites import Composite, take_apart
from tensorkeep._state.nodes import Blob, Node, Shape, join, map_of, quoted, tuple_of
from tensorkeep._state.optimizers import Member, members_of
from tensorkeep._state.sharding import (
    Box,
    Shard,
    Sharded,
    UnknownLayoutError,
    is_dtensor,
    is_sharded,
    sharding_of,
)
from tensorkeep._state.stateful import (
    RNG,
    PerRank,
    accessors_of,
    is_module,
    is_optimizer,
    plain_name,
    unwrap,
)
from tensorkeep._state.tensors import (
    Tensor,
    dtype_name,
    has_memory,
    identity_of,
    imported_torch,
    is_instance,
    is_lazy,
    is_plain,
    is_tensor,
    memory_order,
)
from tensorkeep._state.walking import MAX_DEPTH, Parameters
from tensorkeep.errors import UnsupportedError

# The most that a node of a state tree holds.
_MAX_VALUE_BYTES = 2 * 2**20


class Piece(NamedTuple):
    """Values that this rank holds."""

    blob: Blob
    # Of a shard. None for the whole blob.
    offset: Shape | None
    data: Tensor
    # No other rank can hold them.
    is_exclusive: bool = False


@dataclasses.dataclass(frozen=True)
class Expected:
    """Stands for a tensor that does not exist yet. It will differ between ranks if `like` does."""

    blob: Blob
    like: Tensor


@dataclasses.dataclass
class Snapshot:
    """One rank's view of a state. Its tensors are not copied."""

    tree: Node = None
    blobs: list[Blob] = dataclasses.field(default_factory=list)
    aliases: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    pieces: list[Piece] = dataclasses.field(default_factory=list)
    # The blobs of which this rank holds only boxes, or nothing.
    sharded: set[str] = dataclasses.field(default_factory=set)


class Encoder:
    """Adds to one snapshot. A tensor's name is its path, joined with dots."""

    def __init__(self, rank: int = 0, allow_pickle: bool = False) -> None:
        self.snapshot = Snapshot()
        self._rank = rank
        self._allow_pickle = allow_pickle
        self._torch = imported_torch()
        self._state: Any = None
        self._names: set[str] = set()
        self._tied: dict[object, str] = {}
        self._buffer_paths: set[str] = set()
        # Whether this is an optimizer's state, or the inside of a tensor subclass. Libraries keep
        # small objects of their own there, and a restore makes the tensors anew.
        self._within_library = False
        self._within_per_rank = False
        self._at_end: list[Callable[[], None]] = []

    @collector_paused()
    def take(self, state: Any) -> Snapshot:
        self._state = state
        return self.finish(self.encode(state, ""))

    def finish(self, tree: Node) -> Snapshot:
        """`tree` is made of what `encode` returned."""
        for step in self._at_end:
            step()
        self._at_end.clear()
        self.snapshot.tree = tree
        return self.snapshot

    def encode(self, value: Any, path: str, depth: int = 0) -> Node:
        kind = type(value)
        if value is None or kind in (bool, int, float):
            return value
        if depth >= MAX_DEPTH:
            self._refuse(path, f"it nests deeper than {MAX_DEPTH} levels, or holds itself")
        if self._torch is not None and isinstance(value, self._torch.Tensor):
            if kind is not self._torch.Tensor and codec_for(value):
                return self._object(value, path, depth)
            return self._torch_tensor(value, path, depth)
        if kind in (np.ndarray, np.memmap) and dtype_name(value.dtype) in DTYPES:
            blob = Blob(self._claim(path), dtype_name(value.dtype), value.shape)
            return (nodes.ARRAY, [self._whole(blob, value, identity_of(value))])
        if kind in (str, bytes):
            return self._text(value, path)
        if kind in (list, tuple, set):
            items = [self.encode(v, join(path, i), depth + 1) for i, v in enumerate(value)]
            # The order of a set differs from one process to the next.
            return (kind.__name__, sorted(items, key=nodes.spelled) if kind is set else items)
        if kind is dict:
            return self._map(value, path, depth)
        return self._object(value, path, depth)

    def slots_of(self, optimizer: Any, members: list[Member], slots: Mapping[Any, Any]) -> Any:
        """What is saved of an optimizer's state for its parameters."""
        return slots

    def _object(self, value: Any, path: str, depth: int) -> Node:
        if codec := codec_for(value):
            return (codec.tag, [self.encode(part, path, depth + 1) for part in codec.encode(value)])
        if type(value) is collections.OrderedDict:
            parts = value, vars(value)
            return (nodes.ORDERED_DICT, [self._map(part, path, depth + 1) for part in parts])
        if isinstance(value, PerRank):
            return self._per_rank(value, path, depth)
        if isinstance(value, Shard | Sharded):
            return self._sharded(value, path, depth)
        if isinstance(value, Expected):
            blob = value.blob._replace(name=self._claim(path))
            return self._whole(blob, value.like, blob.name)
        value = unwrap(value)
        if accessors := accessors_of(value):
            return self._stateful(value, accessors.get(), path, depth)
        return self._instance(value, path, depth)

    def _instance(self, value: Any, path: str, depth: int) -> Node:
        kind = type(value)
        name = classes.name_of(kind)
        if isinstance(value, enum.Enum):
            return (nodes.ENUM, [classes.describe_member(value), name, value.name])
        if base := classes.base_of(kind):
            return self._subtype(value, base, path, depth)
        if classes.is_record(value) or (self._within_library and classes.is_only_attributes(kind)):
            return (nodes.RECORD, [self._map(classes.attributes_of(value), path, depth + 1), name])
        if isinstance(value, Mapping):
            self._warn(path, f"it is a {kind.__name__}, and is saved as a dict")
            return self._map(value, path, depth)
        if is_instance(value, "torch.utils.data", "DataLoader"):
            self._refuse(path, "a DataLoader has no state_dict; torchdata's StatefulDataLoader has")
        what = f"an array of {value.dtype}" if kind is np.ndarray else f"a {name.replace(':', '.')}"
        return self._pickled(value, path, what)

    def _subtype(self, value: Any, base: type, path: str, depth: int) -> Node:
        contents, attributes, is_complete = classes.split_subtype(value, base)
        if not is_complete:
            self._warn(path, "the function that makes its missing values is not saved")
        plain = self.encode(contents, path, depth + 1)
        try:
            Encoder(self._rank, self._allow_pickle).encode(attributes, path, depth + 1)
        except UnsupportedError as error:
            self._warn(path, f"it is saved as a plain {type(contents).__name__}, since we {error}")
            return plain
        name = classes.name_of(type(value))
        return (nodes.SUBTYPE, [plain, name, self._map(attributes, path, depth + 1)])

    def _stateful(self, value: Any, state: Any, path: str, depth: int) -> Node:
        if is_module(value):
            buffers = value.named_buffers(remove_duplicate=False)
            self._buffer_paths.update(join(path, plain_name(name)) for name, _ in buffers)
        if not is_optimizer(value):
            return self.encode(state, path, depth + 1)
        members = members_of(value, state, self._parameters)
        if members is None:
            return self._in_library(self.encode, state, path, depth + 1)
        return self._in_library(self._optimizer, value, state, members, path, depth)

    @functools.cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self._state)

    def _in_library(self, encode: Callable[..., Node], *arguments: Any) -> Node:
        before, self._within_library = self._within_library, True
        node = encode(*arguments)
        self._within_library = before
        return node

    def _optimizer(
        self, optimizer: Any, state: dict[str, Any], members: list[Member], path: str, depth: int
    ) -> Node:
        """Its tree is that of its `state_dict`, but its tensors are named for their parameters."""
        by_number = {member.number: member for member in members}
        slots_path, slots = join(path, "state"), []
        for key, value in self.slots_of(optimizer, members, state["state"]).items():
            member = by_number.get(key)
            inner = join(slots_path, member.name if member and member.known else key)
            if member and type(value) is dict:
                node = map_of(
                    (self.encode(k, inner), self._slot(member, v, join(inner, k), depth + 4))
                    for k, v in value.items()
                )
            else:
                node = self.encode(value, inner, depth + 3)
            slots.append((self.encode(key, inner, depth + 3), node))
        whole = map_of(
            (
                self.encode(key, path),
                map_of(slots) if key == "state" else self.encode(value, join(path, key), depth + 2),
            )
            for key, value in state.items()
        )
        names = map_of((m.number, m.name) for m in by_number.values())
        outlines = map_of((m.number, m.outline and str(m.outline)) for m in by_number.values())
        return (nodes.OPTIMIZER, [whole, names, outlines])

    def _slot(self, member: Member, slot: Any, path: str, depth: int) -> Node:
        parameter, shard = member.tensor, member.shard
        if shard and is_tensor(slot) and slot.shape == parameter.shape:
            slot = Shard(slot, shard.offset, shard.shape)
        node = self.encode(slot, path, depth + 1)
        if not (is_dtensor(slot) and is_dtensor(parameter)) or slot.shape == parameter.shape:
            return node
        # A new optimizer has no such tensor, and its parameter does not tell how to cut it.
        return (nodes.PLACED, [node, tuple_of(getattr(p, "dim", None) for p in slot.placements)])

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
        leaf = self._whole(blob, np.frombuffer(raw, np.uint8), blob.name)
        return leaf if raw is text else (nodes.LONG_TEXT, [leaf])

    def _pickled(self, value: Any, path: str, what: str) -> Node:
        if not self._allow_pickle:
            self._refuse(path, f"it is {what}; give its class a codec, or pass allow_pickle=True")
        try:
            return (nodes.PICKLED, [self._text(pickle.dumps(value), path)])
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            self._refuse(path, f"it is {what}, and cannot be pickled ({error})")

    def _per_rank(self, wrapper: PerRank, path: str, depth: int) -> Node:
        values: list[Node] = []

        def add_value() -> None:
            before, self._within_per_rank = self._within_per_rank, True
            values.append(self.encode(wrapper.value, join(path, self._rank), depth + 2))
            self._within_per_rank = before

        # Taking another object's state may draw random numbers.
        if isinstance(wrapper, RNG):
            self._at_end.append(add_value)
        else:
            add_value()
        return (nodes.PER_RANK, [("list", values)])

    def _torch_tensor(self, tensor: Tensor, path: str, depth: int) -> Node:
        if is_plain(tensor) and dtype_name(tensor.dtype) in DTYPES:
            self._require_values(tensor, path)
            node = self._whole(self._blob(path, tensor, tensor), tensor, identity_of(tensor))
            if self._within_library and not tensor.is_contiguous():
                # Kernels round otherwise on another layout, or refuse it.
                node = (nodes.STRIDED, [node, tuple_of(memory_order(tensor))])
        elif is_sharded(tensor):
            return self._sharded(tensor, path, depth)
        elif is_lazy(tensor):
            self._refuse(path, "it has no values yet, being lazy")
        elif composite := take_apart(tensor):
            node = self._composite(composite, composite.inner, tuple(tensor.shape), path, depth)
        else:
            what = f"a {type(tensor).__name__} of {dtype_name(tensor.dtype)} and {tensor.layout}"
            return self._pickled(tensor, path, what)
        is_parameter = type(tensor) is self._torch.nn.Parameter or hasattr(tensor, "_is_param")
        return (nodes.PARAMETER, [node]) if is_parameter else node

    def _composite(
        self, composite: Composite, inner: Mapping[str, Any], shape: Shape, path: str, depth: int
    ) -> Node:
        if composite.is_transparent:
            values = self.encode(next(iter(inner.values())), path, depth + 1)
        else:
            if path in self._buffer_paths:
                self._buffer_paths.update(join(path, name) for name in inner)
            values = self._in_library(self._map, inner, path, depth + 1)
        outer = composite.outer
        return (
            nodes.COMPOSITE,
            [
                values,
                classes.name_of(type(outer)),
                composite.form,
                tuple_of(inner),
                dtype_name(outer.dtype),
                tuple_of(shape),
                outer.requires_grad,
                self._in_library(self.encode, composite.context, path, depth + 1),
            ],
        )

    def _sharded(self, value: Any, path: str, depth: int) -> Node:
        try:
            sharded = sharding_of(value)
        except UnknownLayoutError as error:
            self._refuse(path, str(error))
        boxes, dtype = sharded.boxes, dtype_name(sharded.dtype)
        if dtype in DTYPES and all(is_plain(box.values) for box in boxes):
            return self._boxes(sharded, path)
        composite = take_apart(boxes[0].values) if len(boxes) == 1 else None
        if composite and (composite.is_elementwise or boxes[0].values.shape == sharded.shape):
            inner = {
                name: dataclasses.replace(
                    sharded, dtype=t.dtype, boxes=[Box(boxes[0].offset, t)], requires_grad=False
                )
                if t.shape == composite.outer.shape != sharded.shape
                else t
                for name, t in composite.inner.items()
            }
            return self._composite(composite, inner, sharded.shape, path, depth)
        # Boxes of its inner tensors mean nothing, so each rank's are kept as they are.
        boxes = [box for box in boxes if 0 not in box.values.shape]
        paths = [path] if len(boxes) == 1 else [join(path, i) for i in range(len(boxes))]
        values = [self.encode(b.values, p, depth + 2) for b, p in zip(boxes, paths, strict=True)]
        return nodes.part_of(values, dtype, sharded.shape, [box.offset for box in boxes])

    def _boxes(self, sharded: Sharded, path: str) -> Node:
        boxes = sharded.boxes
        for box in boxes:
            self._require_values(box.values, path)
        first = boxes[0].values if boxes else None
        blob = self._blob(path, sharded, first)
        identity = (sharded.shape, *((b.offset, identity_of(b.values)) for b in boxes))
        if self._is_new(blob, identity if boxes else blob.name):
            self.snapshot.sharded.add(blob.name)
            self.snapshot.pieces += (
                Piece(blob, offset, values, sharded.is_exclusive)
                for offset, values in boxes
                if 0 not in values.shape
            )
        leaf = ("tensor", blob.name)
        return (nodes.ARRAY, [leaf]) if isinstance(first, np.ndarray) else leaf

    def _blob(self, path: str, of: Tensor | Sharded, local: Tensor | None) -> Blob:
        device = ""
        if local is not None and not isinstance(local, np.ndarray):
            device = "cpu" if local.is_cpu else local.device.type
        return Blob(
            self._claim(path),
            dtype_name(of.dtype),
            tuple(of.shape),
            device,
            of.requires_grad,
            path in self._buffer_paths,
        )

    def _require_values(self, tensor: Tensor, path: str) -> None:
        if not has_memory(tensor):
            self._refuse(path, "it has no values: it is on the meta device, or has been freed")

    def _whole(self, blob: Blob, data: Tensor, identity: object) -> Node:
        if self._is_new(blob, identity):
            self.snapshot.pieces.append(Piece(blob, None, data, self._within_per_rank))
        return ("tensor", blob.name)

    def _is_new(self, blob: Blob, identity: object) -> bool:
        """Adds it as a blob or, if its memory has been met before, as an alias."""
        if self._within_per_rank:
            identity = PerRank, identity
        first_name = blob.name if 0 in blob.shape else self._tied.setdefault(identity, blob.name)
        if first_name == blob.name:
            self.snapshot.blobs.append(blob)
        else:
            self.snapshot.aliases.append((blob.name, first_name))
        return first_name == blob.name

    def _claim(self, path: str) -> str:
        return nodes.claim_name(path or "tensor", self._names)

    def _warn(self, path: str, what: str) -> None:
        warnings.warn(f"{quoted(path)} will not come back as it is: {what}", stacklevel=1)

    def _refuse(self, path: str, reason: str) -> NoReturn:
        raise UnsupportedError(f"cannot save {quoted(path)}: {reason}")
