"""Looking through a live state, for what is restored in place and for its parameters' names."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tensorkeep._state import classes
from tensorkeep._state.codecs import codec_for
from tensorkeep._state.nodes import join
from tensorkeep._state.sharding import Shard, is_dtensor
from tensorkeep._state.stateful import PerRank, accessors_of, is_module, plain_name, unwrap
from tensorkeep._state.tensors import Tensor, identity_of, is_instance, is_plain, is_tensor

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
# A save refuses a state that nests deeper.
MAX_DEPTH = 64


def is_tensor_or_shard(value: object) -> bool:
    return is_tensor(value) or isinstance(value, Shard)


def children_of(value: Any) -> Mapping[Any, Any] | None:
    """What a container holds, by key, index or attribute. None for anything else."""
    if type(value) is dict:
        return value
    if type(value) in _SCALARS or codec_for(value) or accessors_of(value):
        return None
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return classes.attributes_of(value) if classes.is_record(value) else None


def is_live(value: Any) -> bool:
    """Whether it is, or holds, something that is restored in place."""
    if type(value) in _SCALARS or codec_for(value):
        return False
    if is_tensor_or_shard(value) or isinstance(value, PerRank) or accessors_of(value):
        return True
    return any(map(is_live, (children_of(value) or {}).values()))


def can_change_in_place(state: Any) -> bool:
    return (
        isinstance(state, dict | list | PerRank)
        or is_tensor_or_shard(state)
        or classes.is_record(state)
        or accessors_of(state) is not None
    )


class Known(NamedTuple):
    """What a state says about a parameter."""

    # Its path in the state. Of several, the least.
    name: str
    shard: Shard | None = None
    # The module of the state that holds it.
    module: Any = None


class Parameters:
    """The parameters that a state holds: in modules, as tensors, or in a `state_dict`."""

    def __init__(self, state: Any) -> None:
        self._known: dict[object, Known] = {}
        for tensor, known in self._walk(state, "", 0):
            key = self._key(tensor)
            first = self._known.setdefault(key, known)
            self._known[key] = Known(
                min(first.name, known.name),
                first.shard or known.shard,
                known.module if first.module is None else first.module,
            )

    def find(self, parameter: Tensor) -> Known | None:
        return self._known.get(self._key(parameter))

    @staticmethod
    def _key(tensor: Tensor) -> object:
        """A `state_dict` has other objects than the parameters, on the same memory."""
        local = tensor._local_tensor if is_dtensor(tensor) else tensor
        return identity_of(local) if is_plain(local) and 0 not in local.shape else id(tensor)

    def _walk(self, value: Any, path: str, depth: int) -> Iterator[tuple[Tensor, Known]]:
        value = unwrap(value)
        if isinstance(value, Shard):
            yield value.tensor, Known(path, value)
        elif is_instance(value, "torch", "Tensor"):
            yield value, Known(path)
        elif isinstance(value, PerRank):
            yield from self._walk(value.value, path, depth + 1)
        elif is_module(value):
            for name, parameter in value.named_parameters(remove_duplicate=False):
                yield parameter, Known(join(path, plain_name(name)), module=value)
        elif depth < MAX_DEPTH:
            for key, inner in (children_of(value) or {}).items():
                if type(inner) not in _SCALARS:
                    yield from self._walk(inner, join(path, key), depth + 1)
