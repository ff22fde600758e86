"""Trial loads: an object is given a state that differs from its own, to see whether it accepts it.

Afterwards the object gets its former state back.
"""

import copy
import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorkeep._state.live.walking import children_of
from tensorkeep._state.nodes import Node, join, quoted
from tensorkeep._state.sharding import Shard
from tensorkeep._state.stateful import Accessors, is_module
from tensorkeep._state.tensors import dtype_name, is_lazy, is_tensor


@dataclasses.dataclass
class Doubts:
    """Differences between a saved state and an object's, which its `load_state_dict` may accept."""

    lines: list[str] = dataclasses.field(default_factory=list)
    # The saved dtypes that differ from the object's, by path. It must adopt them, and not cast.
    dtypes: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Trial:
    path: str
    target: Any
    accessors: Accessors
    # The object's state before the restore.
    template: Any
    node: Node
    doubts: Doubts

    def run(self, state: Any) -> list[str]:
        """Loads the state into the object, and returns any mismatches. Call `undo` afterwards."""
        self._backup = cloned(self.template)
        self._attributes = dict(getattr(self.target, "__dict__", {}))
        try:
            self.accessors.set(cloned(state))
        except Exception as error:
            return [*self.doubts.lines, f"{quoted(self.path)} refuses that: {error!r}"]
        if not self.doubts.dtypes:
            return []
        now = dict(_dtypes_in(self.accessors.get(), self.path))
        return [
            f"{quoted(path)}: the checkpoint has {saved}, the state {now[path]}"
            for path, saved in self.doubts.dtypes.items()
            if now.get(path, saved) != saved
        ]

    def undo(self, will_load: bool) -> None:
        """Gives the object its former state back, unless it is a module about to load anyway."""
        if "_backup" not in vars(self) or (will_load and is_module(self.target)):
            return
        # An object may have replaced its attributes, or changed their contents.
        self._put_attributes_back()
        try:
            self.accessors.set(self._backup)
        except Exception as error:
            if not will_load:
                message = f"{quoted(self.path)} did not take back its own state: {error!r}"
                warnings.warn(message, stacklevel=1)
        self._put_attributes_back()

    def _put_attributes_back(self) -> None:
        if hasattr(self.target, "__dict__"):
            vars(self.target).clear()
            vars(self.target).update(self._attributes)


def cloned(value: Any) -> Any:
    """Copies the containers and the tensors in a value. All other objects are shared."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if is_tensor(value) and not is_lazy(value):
        return (
            copy.deepcopy(value)
            if value.requires_grad and value.is_leaf
            else value.detach().clone()
        )
    if isinstance(value, Shard):
        return Shard(cloned(value.tensor), value.offset, value.shape)
    if type(value) in (list, tuple):
        return type(value)(map(cloned, value))
    if not isinstance(value, dict):
        return value
    clone = copy.copy(value)
    clone.update({key: cloned(inner) for key, inner in value.items()})
    return clone


def _dtypes_in(value: Any, path: str) -> Iterator[tuple[str, str]]:
    tensor = value.tensor if isinstance(value, Shard) else value
    if is_tensor(tensor):
        yield path, dtype_name(tensor.dtype)
    for key, inner in (children_of(value) or {}).items():
        yield from _dtypes_in(inner, join(path, key))
