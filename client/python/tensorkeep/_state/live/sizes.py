"""Guesses how large a state will be, without asking any object for its `state_dict`."""

from collections.abc import Iterator
from typing import Any

from tensorkeep._state.jax_arrays import is_jax_array
from tensorkeep._state.live.survey import parameters_of
from tensorkeep._state.live.walking import MAX_DEPTH, children_of
from tensorkeep._state.sharding import Shard
from tensorkeep._state.stateful import is_module, is_optimizer
from tensorkeep._state.tensors import Tensor, is_lazy, is_plain, is_tensor

# An optimizer that has no state yet is taken to be like Adam.
_SLOTS_TO_COME = 2


def staged_bytes_of(state: Any, world_size: int) -> int:
    """Returns roughly how many bytes this rank will copy for a save, once training has begun.

    Ranks divide among them what all of them have, so every tensor but a Shard counts in part.
    """
    sizes = dict(_sizes_within(state, world_size, set(), 0))
    return sum(sizes.values())


def _size_of(tensor: Tensor) -> int:
    if is_lazy(tensor) or getattr(tensor, "is_meta", False):
        return 0
    return int(tensor.nbytes) if is_plain(tensor) or hasattr(tensor, "device_mesh") else 0


def _sizes_within(
    value: Any, world_size: int, seen: set[int], depth: int
) -> Iterator[tuple[object, int]]:
    """Yields a key and a size for each tensor. A tensor that appears twice has one key."""
    if isinstance(value, Shard):
        yield id(value.tensor), _size_of(value.tensor)
    elif is_tensor(value):
        yield id(value), _size_of(value) // world_size
    elif is_jax_array(value):
        yield id(value), value.size * value.dtype.itemsize // world_size
    elif is_module(value):
        for tensor in (*value.parameters(), *value.buffers()):
            yield id(tensor), _size_of(tensor) // world_size
    elif is_optimizer(value):
        trained = (parameter for parameter in parameters_of(value) if parameter.requires_grad)
        yield id(value), _SLOTS_TO_COME * sum(map(_size_of, trained)) // world_size
    elif depth < MAX_DEPTH and id(value) not in seen:
        seen.add(id(value))
        for inner in (children_of(value) or {}).values():
            yield from _sizes_within(inner, world_size, seen, depth + 1)
