"""Matches a saved optimizer with a live one, which has no state before its first step.

A *slot* is one value of a parameter's state, such as Adam's `exp_avg`.
"""

import functools
from collections.abc import Mapping
from typing import Any

from tensorkeep._imported import is_instance
from tensorkeep._state import nodes
from tensorkeep._state.alternatives import is_partial
from tensorkeep._state.live.optimizers import Param, innermost, undo_casts
from tensorkeep._state.nodes import Node, computed, constant, join, kind_of, map_of, quoted
from tensorkeep._state.restore.binding import Binder, spec_of
from tensorkeep._state.restore.held_tensors import HeldTensors
from tensorkeep._state.restore.load_hooks import LoadHooks
from tensorkeep._state.restore.loader import is_castable
from tensorkeep._state.restore.matching import MatchContext
from tensorkeep._state.restore.optimizer_pairing import Pairing
from tensorkeep._state.sharding import empty_dtensor, is_dtensor
from tensorkeep._state.stateful import is_zero_redundancy
from tensorkeep._state.tensors import is_plain

# Settings that schedulers and wrappers add to the groups of any optimizer.
_ADDED_SETTINGS = {
    "initial_lr",
    "max_lr",
    "min_lr",
    "max_momentum",
    "base_momentum",
    "swa_lr",
    "param_names",
}
# In PyTorch's own optimizers, these slots have their parameter's shape.
_ELEMENTWISE_SLOTS = "exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum"


def check_same_class(
    context: MatchContext,
    target: object,
    live: Mapping[Any, Any],
    saved: Mapping[Any, Any],
    path: str,
) -> None:
    """Adds a mismatch if an optimizer group's or a scheduler's saved settings are another class's.

    New versions of a class add settings, so the classes count as different only if each side has
    settings that the other lacks.
    """
    ours, theirs = (
        {key for key in each if isinstance(key, str) and not key.startswith("_")} - _ADDED_SETTINGS
        for each in (live, saved)
    )
    if ours - theirs and theirs - ours:
        settings = f"settings such as {min(theirs - ours)!r}"
        context.mismatches.append(
            context.describe_difference(path, settings, f"a {type(target).__name__}")
        )


def match_scheduler(
    context: MatchContext, scheduler: object, template: Mapping[Any, Any], node: Node, path: str
) -> Node:
    saved = context.entries(node, path) or {}
    check_same_class(context, scheduler, template, saved, path)
    # A whole restore reports this for the optimizer, and a partial one would go on.
    rates = context.elements(saved.get("base_lrs"), path) if context.is_partial else None
    if rates is not None and len(rates) != (count := len(template.get("base_lrs", rates))):
        saved_groups = f"rates for {len(rates)} groups of parameters"
        context.mismatches.append(context.describe_difference(path, saved_groups, count))
    return context.resolver.resolve(node, path)


def _describe_change(param: Param, was: str, path: str) -> str:
    saved = f"the state of a parameter of {was}"
    return MatchContext.describe_difference(path, saved, f"one of {param.spec}")


class OptimizerMatcher:
    def __init__(
        self, context: MatchContext, binder: Binder, optimizer: Any, params: list[Param], path: str
    ) -> None:
        self._context, self._resolver, self._binder = context, context.resolver, binder
        self._optimizer, self._params, self._path = optimizer, params, path
        self._holder, self._exact_binder = innermost(optimizer), binder.without_casts()
        self._slots_path = join(path, "state")
        # The saved parameters' names and specs, by their saved numbers. Both are empty if the
        # checkpoint has only the optimizer's `state_dict`.
        self._names: dict[Any, Node] = {}
        self._specs: dict[Any, Node] = {}
        # Whether each rank saved the state of only some of its parameters, as under ZeRO.
        self._was_partitioned = False

    def _read_metadata(self, node: Node) -> Node:
        node = self._resolver.pick(node, self._path, essential=True)
        if kind_of(node) == nodes.OPTIMIZER:
            _, names, specs, was_partitioned = node[1]
            self._names = self._context.entries(names, self._path) or {}
            self._specs = self._context.entries(specs, self._path) or {}
            self._was_partitioned = self._resolver.pick(was_partitioned, self._path)
        return node

    def has_parameters_of(self, node: Node) -> bool:
        self._read_metadata(node)
        return Pairing(self._context, self._params, self._names, self._path).is_by_name()

    def match(self, node: Node, template: Mapping[str, Any]) -> Node:
        """Returns the node for `load_state_dict`, with the live optimizer's parameter numbers."""
        context, path, node = self._context, self._path, self._read_metadata(node)
        saved = context.entries(node, path) or {}
        state = context.entries(saved.get("state"), self._slots_path, essential=True)
        listed = context.elements(saved.get("param_groups"), join(path, "param_groups"), True)
        if state is None or listed is None:
            self._add_mismatch(context.describe(node), "an optimizer")
            return None
        pairing = Pairing(context, self._params, self._names, path)
        paired = pairing.pair(listed, template["param_groups"])
        if paired is None:
            return None
        if paired.groups and listed:
            check_same_class(
                context, self._optimizer, template["param_groups"][0], paired.groups[0], path
            )
        others = {key: saved[key] for key in saved.keys() - {"state", "param_groups"}}
        self._check_order(paired.numbers, others)

        values = {
            "state": self._state(state, paired.numbers, paired.saved_numbers, template["state"]),
            "param_groups": (
                "list",
                [map_of((constant(k), v) for k, v in g.items()) for g in paired.groups],
            ),
        }
        for key, value in others.items():
            if not self._resolver.is_foreign(value):
                values[key] = context.without_template(value, join(path, key), self._binder)
        loaded = map_of((constant(key), values[key]) for key in saved if key in values)
        return computed(functools.partial(self._mend_after_load, HeldTensors(self._holder)), loaded)

    def _mend_after_load(self, held: HeldTensors, loaded: dict[str, Any]) -> dict[str, Any]:
        # Leave out a parameter whose saved dtype is unknown. Its dtype may have changed since, and
        # then PyTorch's cast is right.
        params = [param for param in self._params if self._specs or param.in_state]
        slots = dict(loaded["state"])
        context = self._context
        context.at_end.append(lambda: undo_casts(self._holder, params, slots))
        context.at_end.append(lambda: held.put_back(context.in_place.is_bound, context.put_back))
        return loaded

    def _add_mismatch(self, saved: object, live: object, path: str = "") -> None:
        self._context.mismatches.append(
            self._context.describe_difference(path or self._path, saved, live)
        )

    def _check_order(self, numbers: dict[int, Any], others: Mapping[Any, Node]) -> None:
        """Adds a mismatch if the parameters were reordered and some state depends on their order.

        State that is not kept under one parameter, such as LBFGS's, cannot be moved by name.
        """
        is_positional = any(map(nodes.has_tensors, others.values())) or is_instance(
            self._holder, "torch.optim", "LBFGS"
        )
        own = [
            number for number, name in self._names.items() if not self._resolver.is_foreign(name)
        ]
        if is_positional and self._names and list(numbers.values()) != own:
            self._context.mismatches.append(
                f"{quoted(self._path)}: its parameters were in another order, on which a "
                f"{type(self._optimizer).__name__}'s state depends"
            )

    def _state(
        self,
        saved: dict[Any, Node],
        paired: dict[int, Any],
        numbers: set[Any],
        live: Mapping[Any, Any],
    ) -> Node:
        """In a partial restore, a parameter that is new or has changed keeps its `live` state."""
        context = self._context
        # torch.distributed.checkpoint turns every key into text.
        by_text = {str(number): number for number in numbers}
        saved = {by_text.get(key, key): slots for key, slots in saved.items()}
        state, resized = {}, []
        for param in self._params:
            number = paired.get(param.number)
            path = join(self._slots_path, param.name if param.in_state else param.number)
            was = self._resolver.pick(self._specs.get(number), path, essential=True)
            is_changed = self._has_changed(param, was)
            if number is None or (is_changed and context.is_partial):
                context.skipped += [_describe_change(param, was, path)] if is_changed else []
                if param.number in live:
                    state[param.number] = constant(live[param.number])
                continue
            if is_changed:
                resized.append((param, was, path))
            if number in saved and self._is_for_this_rank(param, saved[number], number):
                slots = self._resolver.resolve(saved[number], path, essential=True)
                saved_dtype = was.partition(" ")[0] if was else ""
                state[param.number] = self._slots(param, saved_dtype, slots, path)
        self._check_resized_params(resized)
        for key in saved.keys() - numbers:
            if not self._resolver.is_foreign(saved[key]):
                place = join(self._slots_path, key)
                state[key] = self._context.without_template(
                    saved[key], place, self._binder, essential=True
                )
        return map_of((constant(key), value) for key, value in state.items())

    def _has_changed(self, param: Param, was: str | None) -> bool:
        """Whether the parameter's spec differs from the saved one, by more than a cast."""
        if was is None or param.spec is None:
            return False
        dtype = was.partition(" ")[0]
        is_cast = self._binder.casts and is_castable(dtype) and is_castable(param.spec.dtype)
        return was != str(param.spec._replace(dtype=dtype) if is_cast else param.spec)

    def _check_resized_params(self, resized: list[tuple[Param, str, str]]) -> None:
        """Adds a mismatch for each parameter whose spec has changed, unless its module has
        third-party load hooks, which may resize it."""
        may_resize: dict[int, bool] = {id(None): False}
        for param, was, path in resized:
            module = param.in_state.module if param.in_state else None
            if id(module) not in may_resize:
                may_resize[id(module)] = LoadHooks(module).has_third_party
            if not may_resize[id(module)]:
                self._context.mismatches.append(_describe_change(param, was, path))

    def _is_for_this_rank(self, param: Param, slots: Node, number: Any) -> bool:
        if is_zero_redundancy(self._optimizer):
            return bool(self._optimizer._param_to_rank[param.tensor] == self._optimizer.rank)
        if self._was_partitioned or not is_partial(slots):
            return True
        # If this rank saved the parameter without state, it gets none. If the parameter is new to
        # this rank, it gets the state that another rank saved.
        return not self._resolver.is_foreign(slots) or self._resolver.is_foreign(
            self._names.get(number)
        )

    def _slots(self, param: Param, saved_dtype: str, node: Node, path: str) -> Node:
        """`saved_dtype` is that of the saved parameter. Only slots that had it follow its cast."""
        live = self._holder.state.get(param.tensor)
        items = nodes.items_of(node)
        if kind_of(node) not in ("map", nodes.KEY_ORDER) or items is None:
            return self._bind_slot(self._exact_binder, param, node, None, path)
        values = []
        for key, value in items:
            slot = live.get(key) if type(live) is dict and type(key) is str else None
            self._check_slot(param, key, value, join(path, key))
            if key != "step":
                spec = self._binder.spec(value)
                binder = self._binder if spec and spec.dtype == saved_dtype else self._exact_binder
                value = self._bind_slot(binder, param, value, slot, join(path, key))
            values.append((key, value))
        return map_of(values)

    def _check_slot(self, param: Param, key: Node, node: Node, path: str) -> None:
        """Checks a slot's shape against its parameter's, if the checkpoint has no specs."""
        saved, live = self._binder.spec(node), param.spec
        if self._specs or saved is None or live is None or key not in _ELEMENTWISE_SLOTS:
            return
        if saved.shape != live.shape and type(self._holder).__module__.startswith("torch.optim."):
            self._add_mismatch(list(saved.shape), f"a parameter of {list(live.shape)}", path)

    def _bind_slot(self, binder: Binder, param: Param, node: Node, slot: Any, path: str) -> Node:
        """Binds a saved slot. A tensor of the parameter's shape gets its device and its sharding.

        `slot` is the optimizer's current value, which is filled in place if it is suitable.
        """
        parameter, live = param.tensor, param.spec
        saved = binder.spec(node)
        if saved is None:
            if kind_of(node) in (None, nodes.STATE_OF):
                return self._context.without_template(node, path, binder)
            return (
                node[0],
                [self._bind_slot(binder, param, child, None, path) for child in node[1]],
            )
        like: Any = param.shard or parameter
        if live is None or saved.shape != live.shape or (is_dtensor(like) and not saved.shape):
            cuts = nodes.elements_of(node[1][1]) if kind_of(node) == nodes.PLACED else None
            if cuts is None or not is_dtensor(parameter):
                return node
            mesh = parameter.device_mesh
            like = empty_dtensor(
                mesh, saved.shape, cuts if len(cuts) == mesh.ndim else [None] * mesh.ndim
            )
        elif kind_of(node) == nodes.STRIDED and is_plain(parameter) and not param.shard:
            is_cast = binder.spec(node, live.dtype) != saved
            return binder.bind_new(like, node) if is_cast else node
        if obstacle := binder.obstacle(like, node):
            self._context.mismatches.append(f"{quoted(path)}: {obstacle}")
            return node
        if param.shard:
            return computed(lambda shard: shard.tensor, binder.bind_new(like, node))
        can_fill = (
            binder.loader is self._context.in_place.loader
            and nodes.tensor_name(node)
            and type(slot) is type(like.detach())
            and spec_of(slot) == binder.spec(node, live.dtype if live else "")
            and is_plain(slot._local_tensor if is_dtensor(slot) else slot)
        )
        if can_fill:
            return binder.bind(slot, node)
        return binder.bind_new(like, node)
