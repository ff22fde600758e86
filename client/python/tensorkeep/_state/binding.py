"""Finding the memory that a saved tensor goes into: a live tensor's, or new memory like it.

The nodes that are given here have no alternatives left in them. Those that are returned are for
`Loader.prepare` and `Loader.build`.
"""

from typing import Any, NamedTuple

import numpy as np

from tensorkeep._state import classes, composites, nodes
from tensorkeep._state.composites import take_apart
from tensorkeep._state.nodes import Node, Outline, Shape, computed, kind_of, tensor_name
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
    dtype_name,
    has_memory,
    identity_of,
    imported_torch,
    is_instance,
    is_plain,
    new_like,
    plain_like,
    repeats_memory,
)
from tensorkeep._transfer.loading import Loader


class _Filling(NamedTuple):
    """How a live tensor takes a saved one's values."""

    # For each plain tensor within it: a stored name, the offset of a box, and that tensor.
    leaves: list[tuple[str, Shape | None, Tensor]]
    # Each gives a subclass within it the attributes that it was saved with.
    updates: list[Node]


def outline_of(target: Any) -> Outline:
    tensor = target.tensor if isinstance(target, Shard) else target
    return Outline(dtype_name(tensor.dtype), tuple(target.shape))


def _boxes_of(target: Any) -> list[tuple[Shape | None, Tensor]]:
    if not is_sharded(target):
        return [(None, target)]
    sharded = sharding_of(target)
    return [(None if v.shape == sharded.shape else at, v) for at, v in sharded.boxes]


def _is_unfit(tensor: Tensor) -> bool:
    return not tensor.flags.writeable if isinstance(tensor, np.ndarray) else not has_memory(tensor)


def _adopt(target: Tensor, source: Tensor) -> Tensor:
    """Gives a subclass another's inner tensors and attributes."""
    classes.set_attributes(target, classes.attributes_of(source))
    return target


class Binder:
    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        # For the memory of each live tensor that is bound, the stored tensor that it stands for.
        self._bound: dict[object, str] = {}

    def outline(self, node: Node, dtype: str = "") -> Outline | None:
        """None if the node is no tensor. `dtype` is that of the tensor that it is to go into."""
        node = nodes.unwrapped(node)
        if kind_of(node) == "tensor":
            return self.loader.outline(node[1], dtype)
        if kind_of(node) == nodes.COMPOSITE:
            return Outline(node[1][4], tuple(node[1][5][1]))
        return Outline(node[1][1], tuple(node[1][2][1])) if kind_of(node) == nodes.PART else None

    def obstacle(self, target: Any, node: Node) -> str | None:
        """Why the target cannot take a saved tensor of its own dtype and shape, if it cannot."""
        try:
            boxes = _boxes_of(target)
        except UnknownLayoutError as error:
            return str(error)
        if any(is_plain(values) and _is_unfit(values) for _, values in boxes):
            return "it is read-only, freed, or on the meta device"
        node = nodes.unwrapped(node)
        if kind_of(node) == nodes.PART and not self._is_cut_alike(target, node):
            return "each rank saved its part of it as it was, and this rank now has another part"
        if kind_of(node) != nodes.COMPOSITE or tensor_name(node) is not None:
            return None
        is_one_box = len(boxes) == 1 and (is_dtensor(target) or isinstance(target, Shard))
        if not is_sharded(target) or (
            is_one_box and (boxes[0][0] is None or self._is_elementwise(node))
        ):
            return None
        return f"it was saved whole, as a {node[1][2]} tensor that cannot be cut"

    def bind(self, target: Any, node: Node) -> Node:
        """The target takes the values in place. If it already stands for a tensor that the
        checkpoint does not tie to this one, a new tensor takes them. Requires no obstacle."""
        node = nodes.unwrapped(node)
        filling = self._filling(target, node)
        if filling is None:
            return computed(lambda built: self._take_over(target, built), self.renew(target, node))
        for name, _, values in filling.leaves:
            stored = self.loader.entries[name].first_name
            if 0 not in values.shape and (
                repeats_memory(values)
                or self._bound.setdefault(identity_of(values), stored) != stored
            ):
                return self.renew(target, node)
        for leaf in filling.leaves:
            self.loader.want(*leaf)
        if kind_of(node) == "tensor" and not isinstance(target, Shard):
            self.loader.let_stand(node[1], target)
        return computed(lambda *_: target, *filling.updates) if filling.updates else target

    def renew(self, model: Any, node: Node, on_host: bool = False) -> Node:
        """A new tensor takes the values, on the model's device and cut as the model is. Its dtype
        and class are the saved ones. With `on_host`, one that is not cut stays off the GPU."""
        node = nodes.unwrapped(node)
        if isinstance(model, Shard):
            local = self._renew_box(*_boxes_of(model)[0], node)
            return computed(lambda values: Shard(values, model.offset, model.shape), local)
        if is_dtensor(model):
            boxes = _boxes_of(model)
            if len(boxes) == 1:
                local = self._renew_box(*boxes[0], node)
            else:
                # Its local tensor is several boxes, or none.
                local = new_like(model._local_tensor, self._dtype(node, model))
                self._want_all(dtensor_like(model, local), node)
            return computed(lambda values: dtensor_like(model, values), local)
        if is_sharded(model):
            return self._want_all(model.clone(), node)
        if kind_of(node) != "tensor":
            return node
        if on_host and is_plain(model):
            return self._want_all(plain_like(model), node)
        return self._renew_box(None, model, node)

    def _dtype(self, node: Node, model: Tensor) -> str:
        outline = self.outline(node, dtype_name(model.dtype))
        assert outline is not None
        return outline.dtype

    def _want_all(self, target: Any, node: Node) -> Any:
        """The target is new, plain, and cut as the node requires."""
        filling = self._filling(target, node)
        assert filling is not None
        for leaf in filling.leaves:
            self.loader.want(*leaf)
        return target

    def _renew_box(self, offset: Shape | None, local: Tensor, node: Node) -> Node:
        if kind_of(node) == nodes.PART:
            return (
                self.renew(local, node[1][0][1][0])
                if node[1][0][1]
                else new_like(local, node[1][1])
            )
        if kind_of(node) == "tensor":
            values = new_like(local, self._dtype(node, local))
            self.loader.want(node[1], offset, values)
            return values
        if offset is None:
            return node
        values, kind, form, names, dtype, _, *rest = node[1]
        inner = [
            self._renew_box(offset, local, nodes.unwrapped(each)) if self._shape(each) else each
            for each in self._inner(node).values()
        ]
        if kind_of(values) == "map":
            inner = [nodes.map_of(zip(names[1], inner, strict=True))]
        return (
            nodes.COMPOSITE,
            [*inner, kind, form, names, dtype, nodes.tuple_of(local.shape), *rest],
        )

    def _shape(self, node: Node) -> Shape | None:
        outline = self.outline(node)
        return outline and outline.shape

    @staticmethod
    def _inner(composite: Node) -> dict[str, Node]:
        values, names = composite[1][0], composite[1][3][1]
        return dict(nodes.items_of(values) or zip(names, [values], strict=False))

    def _is_elementwise(self, node: Node) -> bool:
        shapes = set(map(self._shape, self._inner(node).values()))
        return node[1][2] in composites.SUBCLASS_FORMS and shapes - {()} == {self._shape(node)}

    def _is_cut_alike(self, target: Any, part: Node) -> bool:
        saved = zip(part[1][3][1], part[1][0][1], strict=True)
        live = sharding_of(target).boxes if is_sharded(target) else None
        return live is not None and [
            (at, tuple(v.shape)) for at, v in live if 0 not in v.shape
        ] == [(tuple(at[1]), self._shape(values)) for at, values in saved]

    def _filling(self, target: Any, node: Node) -> _Filling | None:
        """None if the target is not made as the saved tensor was."""
        filling, boxes = _Filling([], []), _boxes_of(target)
        if kind_of(node) != nodes.PART:
            fits = all(self._fill_box(*box, node, filling) for box in boxes)
        else:
            held = [values for _, values in boxes if 0 not in values.shape]
            fits = self._is_cut_alike(target, node) and all(
                self._fill_whole(values, part, filling)
                for values, part in zip(held, node[1][0][1], strict=True)
            )
        return filling if fits else None

    def _fill_whole(self, tensor: Tensor, node: Node, filling: _Filling) -> bool:
        return self._shape(node) == tuple(tensor.shape) and self._fill_box(
            None, tensor, node, filling
        )

    def _fill_box(
        self, offset: Shape | None, tensor: Tensor, node: Node, filling: _Filling
    ) -> bool:
        node, dtype = nodes.unwrapped(node), dtype_name(tensor.dtype)
        outline = self.outline(node, dtype)
        if outline is None or outline.dtype != dtype or kind_of(node) == nodes.PART:
            return False
        if is_plain(tensor):
            name = tensor_name(node)
            filling.leaves.append((name or "", offset, tensor))
            return name is not None and not _is_unfit(tensor)
        live = None if is_sharded(tensor) else take_apart(tensor)
        if live is None or live.form not in composites.SUBCLASS_FORMS:
            return False
        if kind_of(node) != nodes.COMPOSITE or node[1][1] != classes.name_of(type(tensor)):
            only = next(iter(live.inner.values()), None)
            return live.is_transparent and self._fill_box(offset, only, node, filling)

        saved = self._inner(node)
        if saved.keys() != live.inner.keys() or not (offset is None or live.is_elementwise):
            return False
        for name, values in live.inner.items():
            is_cut = offset is not None and values.shape == tensor.shape
            if is_cut and self._shape(saved[name]) != outline.shape:
                return False
            if not (
                self._fill_box(offset, values, saved[name], filling)
                if is_cut
                else self._fill_whole(values, saved[name], filling)
            ):
                return False
        names, shape = tuple(live.inner), tuple(tensor.shape)

        def update(context: Any) -> None:
            saved = composites.put_together(
                live.inner, type(tensor), live.form, names, dtype, shape, False, context
            )
            _adopt(tensor, saved)

        filling.updates.append(computed(update, node[1][7]))
        return True

    @staticmethod
    def _take_over(target: Any, built: Any) -> Any:
        """For a target that is not made as the saved tensor was. A parameter, which others refer
        to, stays the object that it is."""
        is_alike = type(built) is type(target) and is_instance(target, "torch", "Tensor")
        is_alike = is_alike and (built.layout, built.is_quantized) == (
            target.layout,
            target.is_quantized,
        )
        if is_alike and hasattr(target, "__tensor_flatten__") and not is_dtensor(target):
            return _adopt(target, built)
        if not is_instance(target, "torch.nn", "Parameter") and not (
            is_alike and not is_sharded(target)
        ):
            return built
        with imported_torch().no_grad():
            if is_alike and dtype_name(target.layout).startswith("sparse"):
                target.resize_as_sparse_(built)
            return target.copy_(built)
