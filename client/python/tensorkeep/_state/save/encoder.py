"""Encodes a state as a tree of plain values and a list of tensors."""

import collections
import contextlib
import dataclasses
import enum
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from tensorkeep._imported import imported_torch, is_instance
from tensorkeep._native import DTYPES
from tensorkeep._state import classes, jax_arrays, nodes
from tensorkeep._state.codecs import codec_for
from tensorkeep._state.composites import Composite, take_apart
from tensorkeep._state.live.gc_pause import gc_paused
from tensorkeep._state.live.optimizers import (
    NAME_SEPARATOR,
    Param,
    could_be_state_of,
    optimizers_within,
    owner_of,
    params_of,
)
from tensorkeep._state.live.survey import Survey
from tensorkeep._state.live.walking import MAX_DEPTH
from tensorkeep._state.nodes import Node, Shape, join, map_of, quoted, tuple_of
from tensorkeep._state.pytrees import children_of_pytree, is_pytree
from tensorkeep._state.save.attachments import Files, attach
from tensorkeep._state.save.models import describe_models
from tensorkeep._state.save.snapshot import FutureTensor, Snapshot, SnapshotBuilder
from tensorkeep._state.sharding import (
    Box,
    Shard,
    Sharded,
    UnknownLayoutError,
    cuts_of,
    is_sharded,
    sharding_of,
)
from tensorkeep._state.stateful import (
    RNG,
    PerRank,
    accessors_of,
    is_module,
    is_optimizer,
    is_zero_redundancy,
    plain_name,
    unwrap,
)
from tensorkeep._state.tensors import Tensor, dtype_name, is_lazy, is_plain, is_tensor, memory_order
from tensorkeep.errors import UnsupportedError

# A longer str or bytes is stored as a blob, and not in the tree.
_MAX_VALUE_BYTES = 2 * 2**20


@dataclasses.dataclass(frozen=True)
class _Scope:
    """What the encoder knows about the surroundings of the value that it is encoding."""

    # Whether the value is inside a stateful object's state, and the optimizers that the object
    # wraps.
    is_in_object: bool = False
    optimizers: tuple[Any, ...] = ()
    # Whether the value is inside an optimizer's state or a tensor subclass. Libraries keep small
    # objects of their own there, and a restore allocates new tensors for it.
    is_in_library: bool = False
    # Whether a restore is sure to find a live sharded tensor here, so that no placement is saved.
    has_live_shards: bool = False


class Encoder:
    """Builds one snapshot. A tensor's name is its path in the state, joined with dots."""

    def __init__(self, rank: int = 0, allow_pickle: bool = False) -> None:
        self._rank, self._allow_pickle = rank, allow_pickle
        self._torch = imported_torch()
        self._tensors = SnapshotBuilder()
        self._survey = Survey(None, self._state_of)
        # Each stateful object and its state, by the object's id.
        self._states: dict[int, tuple[Any, Any]] = {}
        self._modules: list[tuple[str, Any]] = []
        self._scope = _Scope()
        # The ids of the container subclass instances that are being encoded, to detect cycles.
        self._in_progress: set[int] = set()
        self._is_dry_run = False
        self._at_end: list[Callable[[], None]] = []

    @gc_paused()
    def take_snapshot(self, state: Any, files: Files = (), models: bytes | None = None) -> Snapshot:
        """Rank 0 attaches the files, and a description of the state's models unless `models` is
        one."""
        self._survey = Survey(state, self._state_of)
        snapshot = self.finish(self.encode(state, ""))
        if self._rank == 0:
            attach(snapshot, files, models or describe_models(self._modules, self._tensors.names))
        return snapshot

    def finish(self, tree: Node) -> Snapshot:
        """Returns the snapshot with this tree, which is made of nodes that `encode` returned."""
        for step in self._at_end:
            step()
        self._at_end.clear()
        self._tensors.snapshot.tree = tree
        return self._tensors.snapshot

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
            return (nodes.ARRAY, [self._tensors.add_tensor(path, value)])
        if kind in (str, bytes):
            return self._text(value, path)
        if kind in (list, tuple, set):
            items = [self.encode(v, join(path, i), depth + 1) for i, v in enumerate(value)]
            # The order of a set differs from one process to the next.
            return (kind.__name__, sorted(items, key=nodes.to_bytes) if kind is set else items)
        if kind is dict:
            if self._scope.optimizers and (owner := owner_of(value, self._scope.optimizers)):
                return self._optimizer(owner, value, path, depth)
            return self._map(value, path, depth)
        return self._object(value, path, depth)

    def slots_of(self, optimizer: Any, params: list[Param], slots: Mapping[Any, Any]) -> Any:
        """Returns the per-parameter state to save for an optimizer. An estimate overrides this."""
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
            return self._placed(value, path, depth)
        if isinstance(value, FutureTensor):
            return self._tensors.add_future(path, value)
        if jax_arrays.is_jax_array(value):
            return self._tensors.add_jax_array(path, value)
        value = unwrap(value)
        if accessors_of(value):
            return self._stateful(value, path, depth)
        if is_pytree(value):
            return self._map(children_of_pytree(value), path, depth)
        return self._instance(value, path, depth)

    @contextlib.contextmanager
    def _scoped(self, **changes: Any) -> Iterator[None]:
        before, self._scope = self._scope, dataclasses.replace(self._scope, **changes)
        try:
            yield
        finally:
            self._scope = before

    def _instance(self, value: Any, path: str, depth: int) -> Node:
        kind = type(value)
        name = classes.name_of(kind)
        if isinstance(value, enum.Enum):
            return (nodes.ENUM, [classes.describe_member(value), name, value.name])
        if base := classes.base_of(kind):
            return self._subtype(value, base, path, depth)
        if classes.is_record(value) or (
            self._scope.is_in_library and classes.is_only_attributes(kind)
        ):
            return (nodes.RECORD, [self._map(classes.attributes_of(value), path, depth + 1), name])
        if isinstance(value, Mapping):
            self._warn(path, f"it is a {kind.__name__}, and is saved as a dict")
            return self._map(value, path, depth)
        if is_instance(value, "torch.utils.data", "DataLoader"):
            self._refuse(path, "a DataLoader has no state_dict; torchdata's StatefulDataLoader has")
        what = f"an array of {value.dtype}" if kind is np.ndarray else f"a {name.replace(':', '.')}"
        return self._pickled(value, path, what)

    def _subtype(self, value: Any, base: type, path: str, depth: int) -> Node:
        if id(value) in self._in_progress:
            self._refuse(path, "it holds itself")
        contents, attributes, is_complete = classes.split_subtype(value, base)
        if not is_complete:
            self._warn(path, "the function that makes its missing values is not saved")
        self._in_progress.add(id(value))
        try:
            plain = self.encode(contents, path, depth + 1)
            obstacle = self._why_unsavable(attributes, path, depth)
            if not classes.can_reconstruct(value, contents):
                obstacle = "its class cannot make it again"
            if obstacle:
                self._warn(path, f"it is saved as a plain {type(contents).__name__} ({obstacle})")
                return plain
            name = classes.name_of(type(value))
            return (nodes.SUBTYPE, [plain, name, self._map(attributes, path, depth + 1)])
        finally:
            self._in_progress.remove(id(value))

    def _why_unsavable(self, attributes: dict[str, Any], path: str, depth: int) -> str | None:
        """Returns why the attributes cannot be saved, or None. A dry run finds that out."""
        if self._is_dry_run or not attributes:
            return None
        other = Encoder(self._rank, self._allow_pickle)
        other._is_dry_run, other._in_progress, other._scope = (
            True,
            set(self._in_progress),
            self._scope,
        )
        try:
            other.encode(attributes, path, depth + 1)
        except UnsupportedError as error:
            return str(error)
        return None

    def _state_of(self, value: Any) -> Any:
        if id(value) not in self._states and (accessors := accessors_of(value)):
            self._states[id(value)] = value, accessors.get()
        return self._states[id(value)][1]

    def _stateful(self, value: Any, path: str, depth: int) -> Node:
        state, is_within_another = self._state_of(value), self._scope.is_in_object
        depth += is_within_another
        if is_module(value):
            self._modules.append((path, value))
            buffers = value.named_buffers(remove_duplicate=False)
            self._tensors.buffer_paths.update(join(path, plain_name(name)) for name, _ in buffers)
        with self._scoped(
            is_in_object=True,
            optimizers=() if is_optimizer(value) else tuple(optimizers_within(value)),
            is_in_library=self._scope.is_in_library or is_optimizer(value),
            has_live_shards=is_module(value),
        ):
            if is_optimizer(value) and could_be_state_of(value, state):
                node = self._optimizer(value, state, path, depth)
            else:
                node = self.encode(state, path, depth + 1)
        return (nodes.STATE_OF, [node, classes.name_of(type(value))]) if is_within_another else node

    def _optimizer(self, optimizer: Any, state: dict[str, Any], path: str, depth: int) -> Node:
        """Encodes an optimizer's `state_dict`, and names its tensors after their parameters."""
        params = {param.number: param for param in params_of(optimizer, state, self._survey)}
        items = []
        with self._scoped(optimizers=(), is_in_library=True):
            for key, value in state.items():
                if key == "state":
                    slots = self.slots_of(optimizer, list(params.values()), value)
                    node = self._slots(params, slots, join(path, key), depth + 2)
                else:
                    node = self.encode(value, join(path, key), depth + 2)
                items.append((self.encode(key, path), node))
        names = map_of((n, NAME_SEPARATOR.join(param.names)) for n, param in params.items())
        specs = map_of((n, m.spec and str(m.spec)) for n, m in params.items())
        return (nodes.OPTIMIZER, [map_of(items), names, specs, is_zero_redundancy(optimizer)])

    def _slots(
        self, params: dict[int, Param], slots: Mapping[Any, Any], path: str, depth: int
    ) -> Node:
        items = []
        for key, value in slots.items():
            param = params.get(key)
            inner = join(path, param.name if param and param.in_state else key)
            if param and type(value) is dict:
                node = map_of(
                    (self.encode(k, inner), self._slot(param, v, join(inner, k), depth + 2))
                    for k, v in value.items()
                )
            else:
                node = self.encode(value, inner, depth + 1)
            items.append((self.encode(key, inner, depth + 1), node))
        return map_of(items)

    def _slot(self, param: Param, slot: Any, path: str, depth: int) -> Node:
        """Encodes one optimizer value. A tensor of the parameter's shape is sharded like it."""
        if not is_tensor(slot) or param.spec is None or slot.shape != param.tensor.shape:
            return self.encode(slot, path, depth)
        if shard := param.shard:
            slot = Shard(slot, shard.offset, shard.shape)
        return (
            self._sharded(slot, path, depth) if is_sharded(slot) else self.encode(slot, path, depth)
        )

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
        leaf = self._tensors.add_bytes(path, raw)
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
            before, self._tensors.is_within_per_rank = self._tensors.is_within_per_rank, True
            with self._scoped(is_in_object=False):
                values.append(self.encode(wrapper.value, join(path, self._rank), depth + 2))
            self._tensors.is_within_per_rank = before

        # Another object's `state_dict` may draw random numbers, so the generators are read last.
        if isinstance(wrapper, RNG):
            self._at_end.append(add_value)
        else:
            add_value()
        return (nodes.PER_RANK, [("list", values)])

    def _torch_tensor(self, tensor: Tensor, path: str, depth: int) -> Node:
        if is_plain(tensor) and dtype_name(tensor.dtype) in DTYPES:
            node = self._tensors.add_tensor(path, tensor)
            if self._scope.is_in_library and not tensor.is_contiguous():
                # Record the memory order: with another one, kernels round differently or refuse to
                # run.
                node = (nodes.STRIDED, [node, tuple_of(memory_order(tensor))])
        elif is_sharded(tensor):
            return self._placed(tensor, path, depth)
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
        outer, buffers = composite.outer, self._tensors.buffer_paths
        if composite.is_transparent:
            with self._scoped(has_live_shards=True):
                values = self.encode(next(iter(inner.values())), path, depth + 1)
        with self._scoped(is_in_library=True, has_live_shards=True):
            if not composite.is_transparent:
                buffers.update([join(path, name) for name in inner if path in buffers])
                values = self._map(inner, path, depth + 1)
            context = self.encode(composite.context, path, depth + 1)
        return nodes.CompositeNode(
            values,
            classes.name_of(type(outer)),
            composite.form,
            tuple_of(inner),
            dtype_name(outer.dtype),
            tuple_of(shape),
            outer.requires_grad,
            context,
        ).node()

    def _placed(self, value: Any, path: str, depth: int) -> Node:
        """Encodes a sharded tensor, and its placement unless a restore is sure to find a live
        sharded tensor in its place."""
        if self._scope.has_live_shards or isinstance(value, Sharded):
            return self._sharded(value, path, depth)
        node, cuts = self._sharded(value, path, depth + 1), cuts_of(value)
        is_declared = isinstance(value, Shard)
        return (nodes.PLACED, [node, None if cuts is None else tuple_of(cuts), is_declared])

    def _sharded(self, value: Any, path: str, depth: int) -> Node:
        try:
            sharded = sharding_of(value)
        except UnknownLayoutError as error:
            self._refuse(path, str(error))
        boxes, dtype = sharded.boxes, dtype_name(sharded.dtype)
        if dtype in DTYPES and all(is_plain(box.values) for box in boxes):
            return self._tensors.add_boxes(path, sharded)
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
        # The inner tensors cannot be cut along the outer tensor's boxes, so each rank's boxes are
        # saved as they are.
        boxes = [box for box in boxes if 0 not in box.values.shape]
        paths = [path] if len(boxes) == 1 else [join(path, i) for i in range(len(boxes))]
        values = [self.encode(b.values, p, depth + 2) for b, p in zip(boxes, paths, strict=True)]
        return nodes.part_of(values, dtype, sharded.shape, [box.offset for box in boxes])

    def _warn(self, path: str, what: str) -> None:
        if not self._is_dry_run:
            warnings.warn(f"{quoted(path)} will not come back as it is: {what}", stacklevel=1)

    def _refuse(self, path: str, reason: str) -> NoReturn:
        raise UnsupportedError(f"cannot save {quoted(path)}: {reason}")
