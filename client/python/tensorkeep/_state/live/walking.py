"""Walks a live state's containers, to find the values that are restored in place."""

from collections.abc import Mapping
from typing import Any

from tensorkeep._state import classes
from tensorkeep._state.codecs import codec_for
from tensorkeep._state.jax_arrays import is_jax_array
from tensorkeep._state.pytrees import children_of_pytree, is_mutable_pytree, is_pytree
from tensorkeep._state.sharding import Shard
from tensorkeep._state.stateful import PerRank, accessors_of
from tensorkeep._state.tensors import is_tensor

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
# A save refuses a state that nests deeper.
MAX_DEPTH = 64


def is_tensor_or_shard(value: object) -> bool:
    return is_tensor(value) or isinstance(value, Shard) or is_jax_array(value)


def children_of(value: Any) -> Mapping[Any, Any] | None:
    """Returns a container's children by key, index or attribute, or None for any other value."""
    if type(value) is dict:
        return value
    if type(value) in SCALARS or codec_for(value) or accessors_of(value):
        return None
    if is_pytree(value):
        return children_of_pytree(value)
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return classes.attributes_of(value) if classes.is_record(value) else None


def restores_in_place(value: Any) -> bool:
    """Whether the value is, or contains, a tensor, a PerRank, a stateful object or a pytree."""
    if type(value) in SCALARS or codec_for(value):
        return False
    if is_tensor_or_shard(value) or isinstance(value, PerRank) or accessors_of(value):
        return True
    return is_pytree(value) or any(map(restores_in_place, (children_of(value) or {}).values()))


def can_change_in_place(state: Any) -> bool:
    """Whether `Run.restore` can take this as the whole state, which it has no way to replace."""
    if is_jax_array(state) or (is_pytree(state) and accessors_of(state) is None):
        return is_mutable_pytree(state)
    return (
        isinstance(state, dict | list | PerRank)
        or is_tensor_or_shard(state)
        or classes.is_record(state)
        or accessors_of(state) is not None
    )
