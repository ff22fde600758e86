"""Binds each saved tensor to the memory that receives it: a live tensor's, or new memory like it.

The nodes passed in must be resolved for this rank, and so contain no ByRank node. The nodes
returned are for `Loader.prepare` and `Loader.build`.
"""

import copy
import functools
from typing import Any, NamedTuple

import numpy as np

from tensorkeep import _native
from tensorkeep._imported import imported_torch, is_instance
from tensorkeep._state import classes, composites, jax_arrays, nodes
from tensorkeep._state.composites import take_apart
from tensorkeep._state.jax_arrays import is_jax_array
from tensorkeep._state.nodes import (
    CompositeNode,
    Node,
    PartNode,
    Shape,
    TensorSpec,
    computed,
    kind_of,
)
from tensorkeep._state.restore.loader import Loader, is_castable
from tensorkeep._state.sharding import (
    Shard,
    UnknownLayoutError,
    dtensor_like,
    is_dtensor,
    is_sharded,
    sharding_of,
)
from tensorkeep._state.tensors import (
    Tensor,
    assign,
    dtype_name,
    has_memory,
    identity_at,
    identity_of,
    is_dense_tensor,
    is_expanded,
    is_plain,
    new_like,
)


class _InPlaceFill(NamedTuple):
    """The reads and updates that put a saved tensor's values into a live tensor."""

    # The arguments of `Loader.request`, for each plain tensor inside the live one.
    leaves: list[tuple[str, Shape | None, Tensor]]
    # Nodes that, when built, give each tensor subclass inside it its saved attributes.
    updates: list[Node]


def spec_of(target: Any) -> TensorSpec:
    if is_jax_array(target):
        return jax_arrays.spec_of_array(target)
    tensor = target.tensor if isinstance(target, Shard) else target
    return TensorSpec(dtype_name(tensor.dtype), tuple(target.shape))


def _boxes_of(target: Any) -> list[tuple[Shape | None, Tensor]]:
    if not is_sharded(target):
        return [(None, target)]
    sharded = sharding_of(target)
    return [(None if v.shape == sharded.shape else at, v) for at, v in sharded.boxes]


def _is_unwritable(tensor: Tensor) -> bool:
    return not tensor.flags.writeable if isinstance(tensor, np.ndarray) else not has_memory(tensor)


def _adopt(target: Tensor, source: Tensor) -> Tensor:
    """Gives the tensor subclass `target` the inner tensors and the attributes of `source`."""
    classes.set_attributes(target, classes.attributes_of(source))
    return target


def _copy_or_replace(target: Any, built: Any) -> Any:
    """Returns what takes the place of a target whose structure differs from the loaded tensor's.

    A target that other objects surely refer to, such as a parameter, is kept, and its class
    converts the values as it copies them.
    """
    if isinstance(target, Shard):
        assign(target.tensor, built.tensor)
        return target
    if isinstance(target, np.ndarray) or not is_instance(built, "torch", "Tensor"):
        return built
    kinds = [(type(each), each.layout, each.is_quantized) for each in (target, built)]
    is_alike = kinds[0] == kinds[1]
    if is_alike and hasattr(target, "__tensor_flatten__") and not is_dtensor(target):
        return _adopt(target, built)
    if not (is_alike or is_instance(target, "torch.nn", "Parameter")):
        return built
    with imported_torch().no_grad():
        if dtype_name(target.layout).startswith("sparse"):
            target.resize_as_sparse_(built)
        target.copy_(built)
    return target


class Binder:
    def __init__(self, loader: Loader, casts: bool = False) -> None:
        """With `casts`, a floating-point tensor can go to a target of any floating-point dtype."""
        self.loader, self.casts = loader, casts
        # The stored tensor that each live tensor is bound to, by the live tensor's `identity_of`.
        self._bound: dict[object, str] = {}

    def without_casts(self) -> "Binder":
        """Returns a binder that shares this one's loader, and its record of what is bound."""
        other = copy.copy(self)
        other.casts = False
        return other

    def spec(self, node: Node, dtype: str = "") -> TensorSpec | None:
        """Returns the saved dtype and shape as a target of `dtype` would hold them, or None if the
        node is not a tensor."""
        node = nodes.unwrapped(node)
        if kind_of(node) == "tensor":
            spec = self.loader.spec(node[1], dtype)
            is_cast = self.casts and is_castable(spec.dtype) and is_castable(dtype)
            return spec._replace(dtype=dtype) if is_cast else spec
        if kind_of(node) not in (nodes.COMPOSITE, nodes.PART):
            return None
        whole = (CompositeNode if node[0] == nodes.COMPOSITE else PartNode)(*node[1])
        return TensorSpec(whole.dtype, tuple(whole.shape[1]))

    def obstacle(self, target: Any, node: Node) -> str | None:
        """Returns why the target cannot take a saved tensor of its dtype and shape, or None."""
        if is_jax_array(target):
            return jax_arrays.why_unlike(target, node)
        try:
            boxes = _boxes_of(target)
        except UnknownLayoutError as error:
            return str(error)
        if any(is_plain(values) and _is_unwritable(values) for _, values in boxes):
            return "it is read-only, freed, or on the meta device"
        node = nodes.unwrapped(node)
        if kind_of(node) == nodes.PART and not self._has_same_boxes(target, node):
            return "each rank saved its part of it as it was, and this rank now has another part"
        if kind_of(node) != nodes.COMPOSITE:
            return None
        is_one_box = len(boxes) == 1 and (is_dtensor(target) or isinstance(target, Shard))
        if not is_sharded(target) or (
            is_one_box and (boxes[0][0] is None or self._is_elementwise(node))
        ):
            return None
        kind = CompositeNode(*node[1]).class_name.replace(":", ".")
        return f"it was saved whole, as a {kind} that cannot be cut"

    def has_expanded_values(self, target: Any, node: Node) -> bool:
        """Whether the target, or a tensor inside it, `is_expanded`. `obstacle` must have returned
        None."""
        if is_jax_array(target) or is_dense_tensor(target):
            return False
        fill = self._in_place_fill(target, nodes.unwrapped(node))
        return any(is_expanded(part[-1]) for part in (fill.leaves if fill else _boxes_of(target)))

    def reserve(self, target: Any, node: Node) -> None:
        """Claims the target's memory for a tensor that the target's owner will copy in."""
        if not is_jax_array(target) and (
            fill := self._in_place_fill(target, nodes.unwrapped(node))
        ):
            self._claim(fill)

    def is_bound(self, tensor: Tensor) -> bool:
        """Whether this plain tensor's memory is to receive a stored tensor."""
        return identity_of(tensor) in self._bound

    def _claim(self, fill: _InPlaceFill) -> bool:
        """Claims the live memory. Returns False if any is expanded or bound to another tensor."""
        for name, _, values in fill.leaves:
            stored = self.loader.entries[name].first_name
            if 0 not in values.shape and (
                is_expanded(values) or self._bound.setdefault(identity_of(values), stored) != stored
            ):
                return False
        return True

    def is_alike(self, target: Any, node: Node) -> bool:
        """Whether the target is a dense tensor, with the dtype and the shape of a plain saved one.

        That is the common case, which `bind_alike` handles several times faster than `bind` does.
        It has no obstacle.
        """
        if type(node) is not tuple or node[0] != "tensor" or not is_dense_tensor(target):
            return False
        entry = self.loader.entries[node[1]]
        return (
            target.shape == entry.shape
            and dtype_name(target.dtype) == entry.dtype
            and entry.size > 0
            and entry.dtype in _native.DTYPES
            and target.data_ptr() != 0
            and target.untyped_storage().nbytes()
            >= target.storage_offset() * target.element_size() + entry.size
        )

    def bind_alike(self, target: Any, node: Node) -> bool:
        """Binds the target if it `is_alike`, and is not bound to another tensor. Returns whether
        it did."""
        if not self.is_alike(target, node):
            return False
        entry = self.loader.entries[node[1]]
        if target.is_cpu and not (target.is_conj() or target.is_neg()):
            address = target.data_ptr()
            identity = identity_at(address, target.dtype, entry.shape)
        else:
            address, identity = None, identity_of(target)
        if self._bound.setdefault(identity, entry.first_name) != entry.first_name:
            return False
        self.loader.request_whole(entry, target, identity, address)
        return True

    def bind(self, target: Any, node: Node) -> Node:
        """Arranges for the target to be filled in place. `obstacle` must have returned None.

        If the target is already bound to a tensor that the checkpoint does not tie to this one, a
        new tensor receives the values. So it does for a JAX array, which cannot be filled.
        """
        if is_jax_array(target):
            return self.bind_new(target, node)
        node = nodes.unwrapped(node)
        if self.bind_alike(target, node):
            return target
        fill = self._in_place_fill(target, node)
        if fill is None:
            return computed(
                lambda built: _copy_or_replace(target, built), self.bind_new(target, node)
            )
        if not self._claim(fill):
            return self.bind_new(target, node)
        for leaf in fill.leaves:
            self.loader.request(*leaf)
        if kind_of(node) == "tensor" and not isinstance(target, Shard):
            self.loader.share_with_tied(node[1], target)
        return computed(lambda *_: target, *fill.updates) if fill.updates else target

    def bind_new(self, like: Any, node: Node) -> Node:
        """Arranges for a new tensor to be filled, with the device and the sharding of `like`, and
        the saved dtype and class."""
        if is_jax_array(like):
            request = functools.partial(self.loader.request, nodes.unwrapped(node)[1])
            return jax_arrays.array_like(like, node, request)
        node = nodes.unwrapped(node)
        if isinstance(like, Shard):
            local = self._bind_new_box(*_boxes_of(like)[0], node)
            return computed(lambda values: Shard(values, like.offset, like.shape), local)
        if is_dtensor(like):
            boxes = _boxes_of(like)
            if len(boxes) == 1:
                local = self._bind_new_box(*boxes[0], node)
            else:
                # The DTensor's local tensor consists of several boxes, or of none.
                local = new_like(like._local_tensor, self._dtype(node, like))
                self._request_all(dtensor_like(like, local), node)
            return computed(lambda values: dtensor_like(like, values), local)
        if is_sharded(like):
            return self._request_all(like.clone(), node)
        if kind_of(node) != "tensor":
            return node
        return self._bind_new_box(None, like, node)

    def _dtype(self, node: Node, like: Tensor) -> str:
        spec = self.spec(node, dtype_name(like.dtype))
        assert spec is not None
        return spec.dtype

    def _request_all(self, target: Any, node: Node) -> Any:
        """Requests every box of a target that is new, plain, and sharded as the node requires."""
        fill = self._in_place_fill(target, node)
        assert fill is not None
        for leaf in fill.leaves:
            self.loader.request(*leaf)
        return target

    def _bind_new_box(self, offset: Shape | None, local: Tensor, node: Node) -> Node:
        if kind_of(node) == nodes.PART:
            part = PartNode(*node[1])
            boxes = part.values[1]
            return self.bind_new(local, boxes[0]) if boxes else new_like(local, part.dtype)
        if kind_of(node) == "tensor":
            values = new_like(local, self._dtype(node, local))
            self.loader.request(node[1], offset, values)
            return values
        if offset is None:
            return node
        whole = CompositeNode(*node[1])
        inner = {
            name: self._bind_new_box(offset, local, nodes.unwrapped(each))
            if self._shape(each)
            else each
            for name, each in whole.inner.items()
        }
        values = (
            nodes.map_of(inner.items()) if kind_of(whole.values) == "map" else inner.popitem()[1]
        )
        return whole._replace(values=values, shape=nodes.tuple_of(local.shape)).node()

    def _shape(self, node: Node) -> Shape | None:
        spec = self.spec(node)
        return spec and spec.shape

    def _is_elementwise(self, node: Node) -> bool:
        composite = CompositeNode(*node[1])
        shapes = set(map(self._shape, composite.inner.values()))
        return composite.form in composites.SUBCLASS_FORMS and shapes - {()} == {self._shape(node)}

    def _has_same_boxes(self, target: Any, node: Node) -> bool:
        if not is_sharded(target):
            return False
        part = PartNode(*node[1])
        saved = [
            (tuple(at[1]), self._shape(v))
            for at, v in zip(part.offsets[1], part.values[1], strict=True)
        ]
        return saved == [(at, v.shape) for at, v in sharding_of(target).boxes if 0 not in v.shape]

    def _in_place_fill(self, target: Any, node: Node) -> _InPlaceFill | None:
        """Returns None if the target's dtype, class or inner tensors differ from those saved."""
        fill, boxes = _InPlaceFill([], []), _boxes_of(target)
        if kind_of(node) != nodes.PART:
            fits = all(self._add_box(*box, node, fill) for box in boxes)
        else:
            held = [values for _, values in boxes if 0 not in values.shape]
            fits = self._has_same_boxes(target, node) and all(
                self._add_whole(values, part, fill)
                for values, part in zip(held, PartNode(*node[1]).values[1], strict=True)
            )
        return fill if fits else None

    def _add_whole(self, tensor: Tensor, node: Node, fill: _InPlaceFill) -> bool:
        return self._shape(node) == tuple(tensor.shape) and self._add_box(None, tensor, node, fill)

    def _add_box(
        self, offset: Shape | None, tensor: Tensor, node: Node, fill: _InPlaceFill
    ) -> bool:
        node, dtype = nodes.unwrapped(node), dtype_name(tensor.dtype)
        spec = self.spec(node, dtype)
        if spec is None or spec.dtype != dtype or kind_of(node) == nodes.PART:
            return False
        if is_plain(tensor):
            fill.leaves.append((node[1], offset, tensor))
            return kind_of(node) == "tensor" and not _is_unwritable(tensor)
        live = None if is_sharded(tensor) else take_apart(tensor)
        if live is None or live.form not in composites.SUBCLASS_FORMS or kind_of(node) == "tensor":
            return False
        composite = CompositeNode(*node[1])
        if composite.class_name != classes.name_of(type(tensor)):
            return False

        saved = composite.inner
        if saved.keys() != live.inner.keys() or not (offset is None or live.is_elementwise):
            return False
        for name, values in live.inner.items():
            is_cut = offset is not None and values.shape == tensor.shape
            if is_cut and self._shape(saved[name]) != spec.shape:
                return False
            if not (
                self._add_box(offset, values, saved[name], fill)
                if is_cut
                else self._add_whole(values, saved[name], fill)
            ):
                return False
        names, shape = tuple(live.inner), tuple(tensor.shape)

        def update(context: Any) -> None:
            saved = composites.put_together(
                live.inner, type(tensor), live.form, names, dtype, shape, False, context
            )
            _adopt(tensor, saved)

        fill.updates.append(computed(update, composite.context))
        return True
