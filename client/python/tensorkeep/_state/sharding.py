"""Tensors of which a rank holds only some boxes: DTensor, ShardedTensor and tk.Shard."""

import dataclasses
import importlib
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex

from tensorkeep._imported import imported_torch, is_instance
from tensorkeep._state.nodes import Shape
from tensorkeep._state.tensors import Tensor, is_tensor
from tensorkeep.errors import UsageError


class Shard:
    """Declares that a plain tensor is the box at `offset` of a larger one, whose shape is `shape`.

    Together, the ranks' boxes must cover the larger tensor; ranks may hold the same box, but no two
    boxes may overlap otherwise. A restore fills `tensor` with its box, however the save was cut.
    If the tensor is a parameter of an optimizer in the same state, the optimizer's tensors of its
    shape are cut alike.
    """

    def __init__(
        self, tensor: Any, offset: Sequence[SupportsIndex], shape: Sequence[SupportsIndex]
    ) -> None:
        if not is_tensor(tensor) or is_sharded(tensor):
            raise UsageError(f"a Shard holds a tensor or an array, not a {type(tensor).__name__}")
        self.tensor = tensor
        try:
            self.offset = tuple(map(operator.index, offset))
            self.shape = tuple(map(operator.index, shape))
        except TypeError:
            raise UsageError(
                "a Shard's offset and shape each have one integer for every dimension"
            ) from None
        if not len(self.offset) == len(self.shape) == tensor.ndim or any(
            start < 0 or start + length > end
            for start, length, end in zip(self.offset, tensor.shape, self.shape, strict=True)
        ):
            raise UsageError(
                f"a tensor of {list(tensor.shape)} at {list(self.offset)} is no box of one of "
                f"{list(self.shape)}; `shape` is that of the whole tensor"
            )

    def __repr__(self) -> str:
        return f"Shard({self.tensor!r}, offset={self.offset}, shape={self.shape})"


class Box(NamedTuple):
    offset: Shape
    values: Tensor


@dataclasses.dataclass(eq=False)
class Sharded:
    """The boxes that this rank holds of a tensor, however it is sharded. There may be none."""

    shape: Shape
    dtype: Any
    boxes: list[Box]
    requires_grad: bool = False
    # No other rank can hold these boxes, so there is nothing to compare them with.
    is_exclusive: bool = False


class UnknownLayoutError(Exception):
    """A DTensor's local values are not boxes of it. The message says why."""


def is_dtensor(value: object) -> bool:
    return is_instance(value, "torch.distributed.tensor", "DTensor")


def is_sharded(value: object) -> bool:
    return (
        isinstance(value, Shard | Sharded)
        or is_dtensor(value)
        or is_instance(value, "torch.distributed._shard.sharded_tensor", "ShardedTensor")
    )


def sharding_of(value: Any) -> Sharded:
    """Returns this rank's boxes of a value for which `is_sharded` is true.

    Raises UnknownLayoutError for a DTensor whose local values are not boxes of the whole.
    """
    if isinstance(value, Sharded):
        return value
    if isinstance(value, Shard):
        tensor = value.tensor
        requires_grad = getattr(tensor, "requires_grad", False)
        return Sharded(value.shape, tensor.dtype, [Box(value.offset, tensor)], requires_grad)
    if is_dtensor(value):
        boxes, ranks = _boxes_of_dtensor(value), value.device_mesh.size()
        is_cut = not any(each.is_replicate() for each in value.placements)
    else:
        boxes = [Box(tuple(s.metadata.shard_offsets), s.tensor) for s in value.local_shards()]
        ranks, is_cut = imported_torch().distributed.get_world_size(value._process_group), True
    dist = imported_torch().distributed
    is_exclusive = is_cut and dist.is_initialized() and ranks == dist.get_world_size()
    return Sharded(tuple(value.shape), value.dtype, boxes, value.requires_grad, is_exclusive)


def dtensor_like(like: Tensor, local: Tensor) -> Tensor:
    return type(like).from_local(
        local,
        like.device_mesh,
        like.placements,
        run_check=False,
        shape=like.shape,
        stride=like.stride(),
    )


def cuts_of(value: Any) -> list[int | None] | None:
    """Returns, for each axis of a DTensor's mesh, the dimension that it shards, or None if it
    replicates.

    The result is None for any other value, and for a DTensor with a strided placement.
    """
    if not is_dtensor(value) or any(getattr(p, "split_factor", 1) != 1 for p in value.placements):
        return None
    return [getattr(placement, "dim", None) for placement in value.placements]


def empty_dtensor(mesh: Any, shape: Shape, cuts: list[int | None]) -> Tensor:
    library = importlib.import_module("torch.distributed.tensor")
    placements = [library.Replicate() if cut is None else library.Shard(cut) for cut in cuts]
    return library.empty(shape, device_mesh=mesh, placements=placements)


def _boxes_of_dtensor(tensor: Tensor) -> list[Box]:
    if any(each.is_partial() for each in tensor.placements):
        raise UnknownLayoutError("it is a DTensor whose reduction is pending")
    coordinate = tensor.device_mesh.get_coordinate()
    if coordinate is None:
        return []
    local = tensor._local_tensor
    if is_instance(local, "torch.distributed._functional_collectives", "AsyncCollectiveTensor"):
        local = local.wait()
    if hasattr(local, "local_offsets"):
        pairs = zip(local.local_offsets(), local.local_shards(), strict=True)
        return [Box(tuple(offset), values) for offset, values in pairs]

    indices: list[Sequence[int]] = [range(length) for length in tensor.shape]
    for axis, placement in enumerate(tensor.placements):
        if placement.is_replicate():
            continue
        if not hasattr(placement, "dim"):
            raise UnknownLayoutError(f"it is a DTensor with the unknown placement {placement}")
        cut = tensor.device_mesh.size(axis), coordinate[axis]
        indices[placement.dim] = _cut(indices[placement.dim], placement, *cut)
    if list(local.shape) != [len(each) for each in indices]:
        raise UnknownLayoutError(
            f"it is a DTensor whose placements give this rank {[len(each) for each in indices]}, "
            f"but whose local tensor is {list(local.shape)}"
        )
    runs = list(itertools.product(*map(_runs, indices)))
    return [
        Box(
            tuple(start for start, _ in run),
            local if len(runs) == 1 else local.detach()[tuple(within for _, within in run)],
        )
        for run in runs
    ]


def _torch_chunk(indices: Sequence[int], count: int, number: int) -> Sequence[int]:
    """Returns the indices that torch.chunk would put in part `number` of `count`."""
    step = -(-len(indices) // count)
    return indices[number * step : (number + 1) * step]


def _cut(indices: Sequence[int], placement: Any, count: int, number: int) -> Sequence[int]:
    """Returns the indices that a placement gives to position `number` of `count` on a mesh axis.

    A strided placement first splits them into `split_factor` parts, and then shards each part.
    """
    parts = getattr(placement, "split_factor", 1)
    if parts == 1:
        return _torch_chunk(indices, count, number)
    return [
        i
        for part in range(parts)
        for i in _torch_chunk(_torch_chunk(indices, parts, part), count, number)
    ]


def _runs(indices: Sequence[int]) -> list[tuple[int, slice]]:
    """Returns, for each run of consecutive indices, its start in the whole tensor and its place in
    the local one."""
    if isinstance(indices, range) or not indices:
        return [(indices[0] if indices else 0, slice(None))]
    starts = [i for i, index in enumerate(indices) if i == 0 or index != indices[i - 1] + 1]
    return [(indices[a], slice(a, b)) for a, b in itertools.pairwise([*starts, len(indices)])]
