"""Finds the names, the tk.Shard declarations and the device meshes of a live state's tensors."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tensorkeep._imported import is_instance
from tensorkeep._state.live.walking import MAX_DEPTH, SCALARS, children_of
from tensorkeep._state.nodes import join
from tensorkeep._state.sharding import Shard, is_dtensor
from tensorkeep._state.stateful import (
    PerRank,
    accessors_of,
    is_module,
    is_optimizer,
    plain_name,
    unwrap,
)
from tensorkeep._state.tensors import Tensor, identity_of, is_plain


@dataclasses.dataclass
class Appearances:
    """Where one tensor appears in a state."""

    # The tensor's paths as a parameter of a module, and its other paths.
    in_modules: list[str] = dataclasses.field(default_factory=list)
    elsewhere: list[str] = dataclasses.field(default_factory=list)
    shard: Shard | None = None
    # A module of the state that holds it.
    module: Any = None

    @property
    def names(self) -> list[str]:
        """The tensor's paths, sorted so that the first does not depend on the state's order."""
        return list(dict.fromkeys(sorted(self.in_modules) + sorted(self.elsewhere)))


class Survey:
    """Looks tensors up in a state, which it walks on first use.

    `state_of` returns a stateful object's `state_dict`.
    """

    def __init__(self, state: Any, state_of: Callable[[Any], Any]) -> None:
        self._pending: list[Any] = [state]
        self._state_of = state_of
        self._found: dict[object, Appearances] = {}
        self._meshes: list[Any] = []

    def find(self, parameter: Tensor) -> Appearances | None:
        self._walk_once()
        return self._found.get(memory_key_of(parameter))

    def meshes(self) -> list[Any]:
        """Returns the distinct device meshes of the state's DTensors."""
        self._walk_once()
        return self._meshes

    def _walk_once(self) -> None:
        while self._pending:
            self._walk(self._pending.pop(), "", 0, looks_within=True)

    def _note(self, tensor: Tensor) -> Appearances:
        if is_dtensor(tensor) and tensor.device_mesh not in self._meshes:
            self._meshes.append(tensor.device_mesh)
        return self._found.setdefault(memory_key_of(tensor), Appearances())

    def _walk(self, value: Any, path: str, depth: int, looks_within: bool) -> None:
        value = unwrap(value)
        if isinstance(value, Shard):
            found = self._note(value.tensor)
            found.elsewhere.append(path)
            found.shard = value
        elif is_instance(value, "torch", "Tensor"):
            self._note(value).elsewhere.append(path)
        elif depth >= MAX_DEPTH:
            return
        elif isinstance(value, PerRank):
            # Asking a data loader for its state may start it.
            self._walk(value.value, path, depth + 1, looks_within=False)
        elif is_module(value):
            self._walk_module(value, path)
        elif is_optimizer(value):
            for parameter in parameters_of(value):
                if is_dtensor(parameter) and parameter.device_mesh not in self._meshes:
                    self._meshes.append(parameter.device_mesh)
        elif accessors_of(value):
            if looks_within:
                self._walk(self._state_of(value), path, depth + 1, looks_within)
        else:
            for key, inner in (children_of(value) or {}).items():
                if type(inner) not in SCALARS:
                    self._walk(inner, join(path, key), depth + 1, looks_within)

    def _walk_module(self, module: Any, path: str) -> None:
        for name, parameter in module.named_parameters(remove_duplicate=False):
            found = self._note(parameter)
            found.in_modules.append(join(path, plain_name(name)))
            found.module = module
        state = self._state_of(module)
        for value in state.values() if isinstance(state, Mapping) else ():
            if isinstance(value, Shard):
                self._note(value.tensor).shard = value


def parameters_of(optimizer: Any) -> Iterator[Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def memory_key_of(tensor: Tensor) -> object:
    """Identifies a tensor by its memory, which a parameter shares with its copy in a
    `state_dict`."""
    local = tensor._local_tensor if is_dtensor(tensor) else tensor
    return identity_of(local) if is_plain(local) and 0 not in local.shape else id(tensor)
