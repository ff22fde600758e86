"""Matching a checkpoint with a live state, so that nothing changes unless all of it suits."""

import warnings
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, TypeAlias

import numpy as np

from tensorkeep._ranks.group import Ranks
from tensorkeep._state import nodes
from tensorkeep._state.codecs import codec_for
from tensorkeep._state.collector import collector_paused
from tensorkeep._state.nodes import Node, items_of, join, kind_of, quoted, tensor_name
from tensorkeep._state.stateful import Accessors, PerRank, accessors_of, unwrap
from tensorkeep._state.tensors import (
    Tensor,
    dtype_name,
    imported_torch,
    is_instance,
    is_lazy,
    is_tensor,
)
from tensorkeep._transfer.loading import Loader
from tensorkeep.errors import MismatchError

# Run once the tensors are filled. Returns what is then to stand in the target's place.
Finish: TypeAlias = Callable[[], Any]

# What schedulers and wrappers add to any optimizer's groups.
_ADDED_SETTINGS = {
    "initial_lr",
    "max_lr",
    "min_lr",
    "max_momentum",
    "base_momentum",
    "swa_lr",
    "param_names",
}


def _is_live(value: Any) -> bool:
    """Whether it is, or holds, something that is restored in place."""
    if codec_for(value) is not None:
        return False
    if isinstance(value, Mapping):
        return any(map(_is_live, value.values()))
    if type(value) in (list, tuple):
        return any(map(_is_live, value))
    return is_tensor(value) or isinstance(value, PerRank) or accessors_of(value) is not None


def _replace(target: Any, value: Any) -> Any:
    """Keeps containers, which others may refer to, and which may be of a subclass."""
    if type(target) is list and type(value) is list:
        target[:] = value
    elif isinstance(target, dict) and isinstance(value, dict):
        items = {
            key: _replace(target.get(key), inner) if isinstance(inner, dict) else inner
            for key, inner in value.items()
        }
        target.clear()
        target.update(items)
    else:
        return value
    return target


def _resizing_prefixes(module: Any) -> tuple[str, ...]:
    """Quantization's observers take the shapes of whatever they load."""
    return tuple(
        f"{name}."
        for name, inner in module.named_modules()
        if is_instance(inner, "torch.ao.quantization", "ObserverBase")
        or is_instance(inner, "torch.ao.quantization", "FakeQuantizeBase")
    )


class Restorer:
    def __init__(self, loader: Loader, ranks: Ranks, strict: bool) -> None:
        self._loader, self._ranks, self._strict = loader, ranks, strict
        self._mismatches: list[str] = []
        # Set by `plan` if the checkpoint has keys at its top level that the state lacks.
        self.leaves_out = False

    @collector_paused()
    def plan(self, state: Any) -> Callable[[], None]:
        """Changes nothing, and returns the function that does."""
        finish = self._plan(state, self._loader.tree(), "")
        if self._mismatches:
            raise MismatchError(self._loader.checkpoint.name, self._mismatches)

        def restore() -> None:
            self._loader.fill()
            finish()

        return restore

    def _mismatch(self, path: str, saved: object, live: object) -> None:
        self._mismatches.append(f"{quoted(path)}: the checkpoint has {saved}, the state {live}")

    def _plan(self, target: Any, node: Node, path: str, own: bool = False) -> Finish:
        """`own` holds within a PerRank."""
        if isinstance(target, PerRank):
            return self._plan_per_rank(target, node, path)
        is_top = not path and type(target) is dict and bool(target)
        if not (is_top or _is_live(target)):
            self._loader.prepare(node, path)
            return lambda: _replace(target, self._loader.build(node))
        if is_tensor(target):
            if kind_of(node) == nodes.PICKLED:
                return self._plan(None, node, path)
            self._bind(target, node, path)
            return lambda: self._loader.build(("tensor", tensor_name(node)))
        if accessors := accessors_of(unwrap(target)):
            return self._plan_stateful(target, accessors, node, path, own)

        steps = {
            key: self._plan(value, inner, join(path, key), own)
            for key, value, inner in self._pair(target, node, path, self._strict or bool(path))
        }

        def finish() -> Any:
            values = {key: step() for key, step in steps.items()}
            if type(target) is tuple:
                return tuple(values.values())
            for key, value in values.items():
                if target[key] is not value and isinstance(target, list | MutableMapping):
                    target[key] = value
            return target

        return finish

    def _pair(
        self, target: Any, node: Node, path: str, strict: bool
    ) -> list[tuple[Any, Any, Node]]:
        """Each key of a container, with its value and its node."""
        if not isinstance(target, Mapping):
            if kind_of(node) in ("list", "tuple") and len(node[1]) == len(target):
                return list(zip(range(len(target)), target, node[1], strict=True))
            self._mismatch(
                path, self._describe(node), f"a {type(target).__name__} of {len(target)}"
            )
            return []
        saved = self._dict_of(node, path)
        if saved is None:
            return []
        for key in target:
            if key not in saved:
                self._mismatches.append(f"{quoted(join(path, key))}: not in the checkpoint")
        self.leaves_out |= not path and any(key not in target for key in saved)
        for key in saved if strict else ():
            if key not in target:
                self._mismatches.append(f"{quoted(join(path, key))}: not in the state")
        return [(key, value, saved[key]) for key, value in target.items() if key in saved]

    def _dict_of(self, node: Node, path: str) -> dict[Any, Node] | None:
        items = items_of(node)
        if items is None:
            self._mismatch(path, self._describe(node), "a dict")
            return None
        for key, _ in items:
            self._loader.prepare(key, path)
        return {self._loader.build(key): value for key, value in items}

    def _describe(self, node: Node) -> str:
        if (name := tensor_name(node)) is not None:
            entry = self._loader.entries[name]
            return f"{entry.dtype} {list(entry.shape)}"
        return (
            f"a {node[0]} of {len(node[1])}"
            if kind_of(node) in ("list", "tuple")
            else f"a {kind_of(node) or type(node).__name__}"
        )

    def _bind(self, target: Tensor, node: Node, path: str, in_place: bool = True) -> None:
        name, dtype = tensor_name(node), dtype_name(target.dtype)
        entry = None if name is None else self._loader.entries[name]
        if entry is None or (entry.dtype, entry.shape) != (dtype, target.shape):
            self._mismatch(path, self._describe(node), f"{dtype} {list(target.shape)}")
        elif not target.flags.writeable if isinstance(target, np.ndarray) else target.is_meta:
            self._mismatches.append(f"{quoted(path)}: it is read-only, or on the meta device")
        else:
            self._loader.bind(entry.name, target, in_place)

    def _plan_stateful(
        self, target: Any, accessors: Accessors, node: Node, path: str, own: bool
    ) -> Finish:
        inner = unwrap(target)
        if is_instance(inner, "torch.optim", "Optimizer"):
            node = self._bind_optimizer(inner, node, path)
        elif is_instance(inner, "torch.nn", "Module"):
            resizing = _resizing_prefixes(inner)
            for key, value, saved in self._pair(accessors.get(), node, path, strict=True):
                if not (key.startswith(resizing) or key.endswith("_extra_state") or is_lazy(value)):
                    self._bind_within(value, saved, join(path, key), in_place=True)
        elif is_instance(inner, "torch.optim.lr_scheduler", "LRScheduler"):
            self._check_kind(inner, accessors.get(), node, path)
        elif not own:
            # Its `load_state_dict` may clear its own tensors before it reads the new ones.
            self._bind_within(accessors.get(), node, path, in_place=False)
        self._loader.prepare(node, path)

        def finish() -> Any:
            accessors.set(self._loader.build(node))
            return target

        return finish

    def _bind_within(self, template: Any, node: Node, path: str, in_place: bool) -> None:
        """An object's state may grow, so only the tensors that it has now must match."""
        if not _is_live(template) or kind_of(node) == nodes.PICKLED:
            return
        if is_tensor(template):
            self._bind(template, node, path, in_place)
        elif isinstance(template, Mapping | list | tuple):
            for key, value, inner in self._pair(template, node, path, strict=False):
                self._bind_within(value, inner, join(path, key), in_place)

    def _check_kind(
        self, target: object, settings: Mapping[str, Any], node: Node, path: str
    ) -> None:
        """Versions add settings, so it is of another class only if each side lacks some."""
        live = {key for key in settings if not key.startswith("_")} - _ADDED_SETTINGS
        saved = {
            key
            for key, _ in items_of(node) or ()
            if isinstance(key, str) and not key.startswith("_")
        } - _ADDED_SETTINGS
        if live - saved and saved - live:
            self._mismatch(
                path, f"settings such as {min(saved - live)!r}", f"a {type(target).__name__}"
            )

    def _bind_optimizer(self, optimizer: Any, node: Node, path: str) -> Node:
        """Before its first step it has no state, so that is laid out as its parameters are."""
        saved = dict(items_of(node) or ())
        if kind_of(saved.get("param_groups")) != "list" or items_of(saved.get("state")) is None:
            self._mismatch(path, self._describe(node), "an optimizer")
            return node
        saved_groups = saved["param_groups"][1]
        ids = [dict(items_of(group) or ()).get("params", ("list", []))[1] for group in saved_groups]
        groups = [group["params"] for group in optimizer.param_groups]
        sizes = [[len(group) for group in each] for each in (ids, groups)]
        if sizes[0] != sizes[1]:
            self._mismatch(path, *(f"groups of {each} parameters" for each in sizes))
            return node
        self._check_kind(optimizer, optimizer.param_groups[0], saved_groups[0], path)

        parameters = {
            i: p for pair in zip(ids, groups, strict=True) for i, p in zip(*pair, strict=True)
        }
        # torch.distributed.checkpoint turns every key into text.
        by_text = {str(number): number for number in parameters}
        state = [(by_text.get(key, key), slots) for key, slots in items_of(saved["state"]) or ()]
        for number, slots in state:
            for key, leaf in items_of(slots) or ():
                name = tensor_name(leaf)
                if (
                    number in parameters
                    and key != "step"
                    and name
                    and not is_lazy(parameters[number])
                ):
                    self._bind_slot(
                        optimizer,
                        parameters[number],
                        key,
                        name,
                        f"{join(path, 'state')}.{number}.{key}",
                    )
        return nodes.map_of([*{**saved, "state": nodes.map_of(state)}.items()])

    def _bind_slot(self, optimizer: Any, parameter: Tensor, key: str, name: str, path: str) -> None:
        torch, entry = imported_torch(), self._loader.entries[name]
        if entry.shape == tuple(parameter.shape):
            slot, dtype = optimizer.state.get(parameter, {}).get(key), getattr(torch, entry.dtype)
            suits = is_tensor(slot) and (slot.shape, slot.dtype) == (parameter.shape, dtype)
            self._loader.bind(name, slot if suits else torch.empty_like(parameter, dtype=dtype))
        elif key in ("exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum"):
            # Other slots, such as factored moments, have shapes of their own.
            self._mismatch(path, list(entry.shape), f"a parameter of {list(parameter.shape)}")

    def _plan_per_rank(self, target: PerRank, node: Node, path: str) -> Finish:
        if kind_of(node) != nodes.PER_RANK:
            self._mismatch(path, self._describe(node), "a PerRank")
            return lambda: target
        values, rank = node[1][0][1], self._ranks.rank
        if len(values) != self._ranks.size and rank == 0:
            warnings.warn(
                f"{quoted(path)} was saved by {len(values)} ranks, and is restored on "
                f"{self._ranks.size}: each gets that of its number, or else keeps its own",
                stacklevel=1,
            )
        if rank >= len(values):
            return lambda: target
        step = self._plan(target.value, values[rank], join(path, rank), own=True)

        def finish() -> PerRank:
            target.value = step()
            return target

        return finish
