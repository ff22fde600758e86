"""Reads a checkpoint: first chooses the memory for each tensor, and then fills them all at once."""

import copy
import functools
import importlib
import importlib.util
import math
import pickle
import struct
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tensorkeep import _native, _notices
from tensorkeep._client import Checkpoint
from tensorkeep._imported import imported_torch
from tensorkeep._state import classes, jax_arrays, nodes
from tensorkeep._state.codecs import DECODERS, TAGS_WITH_CLASS
from tensorkeep._state.live.gc_pause import gc_paused
from tensorkeep._state.nodes import (
    Entry,
    Node,
    Shape,
    Span,
    TensorSpec,
    items_of,
    join,
    kind_of,
    quoted,
)
from tensorkeep._state.restore.batches import Batch, Read, Updater, batches_of, buffer_for
from tensorkeep._state.restore.slices import Slice
from tensorkeep._state.tensors import Tensor, dtype_name, identity_of, is_plain
from tensorkeep.errors import UnsupportedError

Framework: TypeAlias = Literal["torch", "numpy", "jax"]

_NOT_CAST = ("float4", "float8_e8m0")
_FLOAT4, FLOAT4_PAIRS = "float4_e2m1fn", "float4_e2m1fn_x2"
_READ_AS_BYTES = {"opaque", "string", *_native.PACKED_DTYPES}


class Part(NamedTuple):
    """The rank that opens a checkpoint. Its tree then lacks other ranks' own values, if a job of
    the same size saved it."""

    rank: int
    world_size: int
    holds_lease: bool


_WHOLE = Part(0, 1, holds_lease=True)


class WholeTreeNeededError(Exception):
    """A value is to be built from all ranks' values, of which a part has only one."""


def is_castable(dtype: str) -> bool:
    return "float" in dtype and dtype in _native.DTYPES and not dtype.startswith(_NOT_CAST)


def _must_not_cast(composite: nodes.CompositeNode) -> bool:
    """Whether the inner tensors must keep their dtypes. Casting a quantized tensor's scales, for
    example, would change its values and not its type."""
    return kind_of(composite.values) == "map" and not composite.form.startswith("sparse")


def _in_elements(entry: Entry, dimensions: Shape) -> Shape:
    """Converts a packed tensor's offset or shape from bytes to elements, in the last dimension."""
    return (*dimensions[:-1], dimensions[-1] * math.prod(entry.shape) // entry.size)


def _split_strings(raw: bytes, shape: Shape) -> Any:
    strings, at = np.empty(shape, object), 0
    for index in np.ndindex(shape):
        [size] = struct.unpack_from("<Q", raw, at)
        strings[index] = raw[at + 8 : at + 8 + size]
        at += 8 + size
    return strings


class Loader:
    """An open checkpoint. Call `prepare` on a node, then `fill`, and then `build` on that node."""

    @gc_paused()
    def __init__(
        self,
        client: _native.Client,
        name: str,
        allow_pickle: bool = False,
        framework: Framework | None = None,
        dtype: Any = None,
        device: Any = None,
        part: Part = _WHOLE,
    ) -> None:
        """If `device` is None, a tensor saved from a GPU goes onto the current GPU, if any."""
        self._client, self._name = client, name
        self._opened: list[_native.Checkpoint] = []
        self._open(part)
        self.checkpoint = Checkpoint(**self.stored.info())
        self._allow_pickle, self._framework, self._device = allow_pickle, framework, device
        self._cast = None if dtype is None else dtype_name(dtype)
        # If set, the tensors that are filled in place get only their differences.
        self.updater: Updater | None = None
        self._tensors: dict[str, Tensor] = {}
        self._requests: list[tuple[str, Shape | None, Tensor]] = []
        # The requests whose memory is known already, and their targets.
        self._direct_spans: list[Span] = []
        self._direct_targets: list[Tensor] = []
        self._requested_memory: set[object] = set()
        self._uncast: set[str] = set()
        # The part to load of some of the tensors that `prepare` allocates, by name.
        self.slices: dict[str, Slice] = {}
        self._is_in_place = False
        # Each buffer that `build` is to turn into a JAX array, by its id, and then that array.
        self._for_jax: dict[int, Any] = {}
        self._find_class = functools.cache(lambda name: classes.find_class(name, allow_pickle))

    def _open(self, part: Part) -> None:
        self.stored = self._client.open_part(self._name, *part)
        self._opened.append(self.stored)
        self.entries = {fields[0]: Entry._make(fields) for fields in self.stored.entries()}

    def open_whole(self) -> None:
        """Replaces a rank's part by the whole tree. Call it before any request."""
        self._open(_WHOLE._replace(holds_lease=False))

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for each in self._opened:
            each.close()

    def tree(self) -> Node:
        """Returns the state tree. Tensors that it omits are added at the top, by name."""
        tree: Node = self.stored.tree() if self.stored.has_tree() else ("map", [])
        reached = set(nodes.tensor_names(tree))
        if len(reached) == len(self.entries):
            return tree
        others = [
            (name, ("tensor", name))
            for name, entry in self.entries.items()
            if name not in reached and entry.type_name != nodes.FILE_TYPE
        ]
        items = items_of(tree) if others else None
        return (
            nodes.map_of([*([("state", tree)] if items is None else items), *others])
            if others
            else tree
        )

    def fork(self, in_place: bool = False) -> "Loader":
        """Returns a loader of the same open checkpoint, which fills only its own requests."""
        forked = copy.copy(self)
        forked._is_in_place = in_place
        forked._tensors, forked._requested_memory, forked._for_jax = {}, set(), {}
        forked._requests, forked._direct_spans, forked._direct_targets = [], [], []
        return forked

    def requested_names(self) -> set[str]:
        return {each[0] for each in self._requests} | {each[0] for each in self._direct_spans}

    def spec(self, name: str, dtype: str = "") -> TensorSpec:
        """Returns a stored tensor's dtype and shape, as a target of `dtype` would hold it.

        Packed values can be read as bytes, or as PyTorch's pairs of float4.
        """
        entry = self.entries[name]
        if entry.dtype not in _native.PACKED_DTYPES:
            return TensorSpec(entry.dtype, entry.shape)
        rows = math.prod(entry.shape[:-1])
        has_rows = bool(entry.shape) and rows > 0 and entry.size % rows == 0
        shape = (*entry.shape[:-1], entry.size // rows) if has_rows else (entry.size,)
        is_pairs = dtype == FLOAT4_PAIRS and entry.dtype == _FLOAT4 and has_rows
        if dtype == "uint8" or (is_pairs and entry.shape[-1] % 2 == 0):
            return TensorSpec(dtype, shape)
        return TensorSpec(entry.dtype, entry.shape)

    def request(self, name: str, offset: Shape | None, target: Tensor) -> None:
        """Has the next `fill` read the slice at `offset`, of the target's shape, into the target.

        The values are cast to the target's dtype. An offset of None means the whole tensor.
        """
        identity = identity_of(target) if is_plain(target) else id(target)
        # Tied targets are filled once.
        if 0 not in target.shape and identity not in self._requested_memory:
            self._requested_memory.add(identity)
            self._requests.append((name, offset, target))

    def request_whole(
        self, entry: Entry, target: Tensor, identity: object, address: int | None
    ) -> None:
        """A quicker `request` and `share_with_tied`, for a target with the entry's dtype and shape,
        whose `identity_of` and `address_of` the caller knows."""
        self._tensors[entry.name] = target
        if identity in self._requested_memory:
            return
        self._requested_memory.add(identity)
        if address is None:
            self._requests.append((entry.name, None, target))
        else:
            self._direct_spans.append((entry.name, None, entry.shape, address, entry.size))
            self._direct_targets.append(target)

    def share_with_tied(self, name: str, target: Tensor) -> None:
        """Makes `target` the result for this tensor, and for tied ones that have no target."""
        self._tensors[name] = target

    def prepare(self, node: Node, path: str = "", as_array: bool = False) -> None:
        """Allocates and requests the node's tensors that have no target yet.

        Raises UnsupportedError if `build` could not build the node.
        """
        kind = kind_of(node)
        if kind == "tensor":
            if node[1] not in self._tensors:
                self._allocate(self.entries[node[1]], as_array)
        elif kind == "map":
            for key, value in items_of(node) or ():
                if type(key) is tuple:
                    self.prepare(key, path)
                self.prepare(value, join(path, key))
        elif kind is not None:
            if kind == nodes.PER_RANK and len(node[1]) > 1:
                raise WholeTreeNeededError
            if kind == nodes.PICKLED and not self._allow_pickle:
                raise UnsupportedError(
                    f"cannot load {quoted(path)}: it is pickled, and loading that can run any "
                    "code; pass allow_pickle=True if you trust its writer"
                )
            if kind != nodes.PICKLED and kind not in DECODERS:
                raise UnsupportedError(
                    f"cannot load {quoted(path)}: no codec is registered as {kind!r}"
                )
            if kind == nodes.COMPOSITE or str(kind).startswith(("torch.", "tensorkeep.torch.")):
                self._default_framework()
            if kind == nodes.COMPOSITE and _must_not_cast(nodes.CompositeNode(*node[1])):
                self._uncast.update(nodes.tensor_names(node))
            for index, child in enumerate(node[1]):
                if type(child) is tuple:
                    inner = join(path, index) if kind in ("list", "tuple") else path
                    self.prepare(child, inner, as_array=kind == nodes.ARRAY)

    @gc_paused()
    def fetch(self) -> None:
        """With an updater, does all of `fill` that can fail, and changes no tensor yet."""
        if self.updater and self._is_in_place:
            self.updater.fetch(self.stored, self._batches())

    @gc_paused()
    def fill(self) -> None:
        """With an updater, `fetch` must come first."""
        if self.updater and self._is_in_place:
            self.updater.apply()
        else:
            batches = self._batches()
            bounce = buffer_for(batches)
            for batch in batches:
                batch.load(self.stored, bounce)
                if self.updater:
                    self.updater.fetched_bytes += batch.size()
        self._warn_of_overflow()
        self._requests, self._direct_spans, self._direct_targets = [], [], []

    def _batches(self) -> list[Batch]:
        direct: list[Span] = []
        for span, target in zip(self._direct_spans, self._direct_targets, strict=True):
            # An object's own code may have run since the request, and moved the tensor.
            if target.data_ptr() == span[3]:
                direct.append(span)
            else:
                self._requests.append((span[0], None, target))
        reads = []
        for name, offset, target in self._requests:
            entry, shape, dtype = self.entries[name], target.shape, dtype_name(target.dtype)
            if entry.dtype in _READ_AS_BYTES:
                if offset is not None:
                    offset, shape = _in_elements(entry, offset), _in_elements(entry, shape)
                dtype = entry.dtype
            reads.append(Read(name, offset, shape, dtype, target))
        return batches_of(direct, reads)

    def _warn_of_overflow(self) -> None:
        """float16 ends at 65,504, which real values exceed."""
        names = [
            repr(name)
            for name, _, target in self._requests
            if dtype_name(target.dtype) == "float16" != self.entries[name].dtype
            and (abs(target) == math.inf).any()
        ]
        if names:
            _notices.warn(f"there is Inf in {_notices.listed(names)} after the cast to float16")

    def build(self, node: Node) -> Any:
        """Returns the object for a prepared node. Its tensors have values only after `fill`."""
        kind = kind_of(node)
        if kind is None:
            return node
        if kind == "tensor":
            entry, tensor = self.entries[node[1]], self._tensors[node[1]]
            if entry.dtype == "string":
                return _split_strings(tensor.tobytes(), entry.shape)
            if id(tensor) in self._for_jax:
                if self._for_jax[id(tensor)] is None:
                    self._for_jax[id(tensor)] = jax_arrays.from_host(tensor)
                return self._for_jax[id(tensor)]
            return tensor.tobytes() if entry.dtype == "opaque" else tensor
        children = [self.build(child) for child in node[1]]
        if kind in TAGS_WITH_CLASS:
            children[1] = self._find_class(children[1])
        return pickle.loads(*children) if kind == nodes.PICKLED else DECODERS[kind](*children)

    def _default_framework(self) -> Framework:
        if self._framework in (None, "torch") and imported_torch() is None:
            if self._framework is None and importlib.util.find_spec("torch") is None:
                return "numpy"
            importlib.import_module("torch")
        return self._framework or "torch"

    def _allocate(self, entry: Entry, as_array: bool) -> None:
        if part := self.slices.get(entry.name):
            tensor = self._new_tensor(entry._replace(shape=part.result_shape), as_array)
            self._tensors[entry.name] = tensor
            self.request(entry.name, part.offset, tensor.reshape(part.shape))
            return
        tie = entry.name if entry.first_name in self.slices else entry.first_name
        first = self._tensors.get(tie)
        if first is None:
            first = self._tensors[tie] = self._new_tensor(entry, as_array)
            self.request(entry.name, None, first)
        self._tensors[entry.name] = first

    def _new_tensor(self, entry: Entry, as_array: bool) -> Tensor:
        if entry.dtype in ("opaque", "string"):
            return np.empty(entry.size, np.uint8)
        is_cast = is_castable(entry.dtype) and entry.name not in self._uncast
        name = (self._cast if is_cast else None) or entry.dtype
        shape = entry.shape
        if entry.dtype in _native.PACKED_DTYPES:
            name, shape = self.spec(entry.name, "uint8")
        # A restore gives a JAX program its own arrays back, even where the state has none yet.
        is_restored_to_jax = self._device is None and entry.device == jax_arrays.JAX_DEVICE
        is_for_jax = self._framework == "jax" or (is_restored_to_jax and jax_arrays.imported_jax())
        is_array = as_array and self._framework != "torch"
        if is_array or is_for_jax or self._default_framework() == "numpy":
            try:
                if not is_for_jax:
                    return np.empty(shape, name)
                importlib.import_module("jax")
                buffer = jax_arrays.aligned_empty(shape, name)
                self._for_jax[id(buffer)] = None
                return buffer
            except TypeError:
                raise UnsupportedError(
                    f"cannot load {entry.name!r}: NumPy has no {name}; pass dtype='float32'"
                ) from None
        torch, device = imported_torch(), self._device
        if device is None:
            was_on_gpu = entry.device.startswith("cuda")
            device = "cuda" if was_on_gpu and torch.cuda.is_available() else "cpu"
        return torch.empty(
            shape,
            dtype=getattr(torch, name),
            device=device,
            requires_grad=entry.requires_grad,
        )
