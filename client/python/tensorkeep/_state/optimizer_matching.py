"""Matching a saved optimizer with a live one, which before its first step has no state at all."""

import importlib
from collections.abc import Mapping
from typing import Any

from tensorkeep._state import nodes
from tensorkeep._state.binding import outline_of
from tensorkeep._state.matching import Matching
from tensorkeep._state.module_matching import LoadingCode
from tensorkeep._state.nodes import Node, computed, given, join, kind_of, map_of, quoted
from tensorkeep._state.optimizers import UNNAMED, Member, innermost
from tensorkeep._state.sharding import is_dtensor
from tensorkeep._state.stateful import is_zero_redundancy
from tensorkeep._state.tensors import imported_torch, is_instance, is_plain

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
# In PyTorch's own optimizers, these have their parameter's shape.
_ELEMENTWISE_SLOTS = "exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum"


def check_kind(
    matching: Matching, target: object, live: Mapping[Any, Any], saved: Mapping[Any, Any], path: str
) -> None:
    """Of an optimizer's group, or a scheduler. Versions add settings, so the checkpoint's is of
    another class only if each side lacks some."""
    ours, theirs = (
        {key for key in each if isinstance(key, str) and not key.startswith("_")} - _ADDED_SETTINGS
        for each in (live, saved)
    )
    if ours - theirs and theirs - ours:
        settings = f"settings such as {min(theirs - ours)!r}"
        matching.mismatches.append(matching.differs(path, settings, f"a {type(target).__name__}"))


class OptimizerMatcher:
    def __init__(
        self, matching: Matching, optimizer: Any, members: list[Member], path: str
    ) -> None:
        self._matching, self._view = matching, matching.view
        self._optimizer, self._members, self._path = optimizer, members, path
        self._holder = innermost(optimizer)
        self._slots_path = join(path, "state")
        # By the numbers in the checkpoint. Both are empty if it has only the `state_dict`.
        self._names: dict[Any, Node] = {}
        self._outlines: dict[Any, Node] = {}

    def match(self, node: Node, template: Mapping[str, Any]) -> Node:
        """The value for its `load_state_dict`, numbered as the live optimizer is."""
        matching, path = self._matching, self._path
        node = self._view.pick(node, path, essential=True)
        if kind_of(node) == nodes.OPTIMIZER:
            self._names = matching.entries(node[1][1], path) or {}
            self._outlines = matching.entries(node[1][2], path) or {}
        saved = matching.entries(node, path) or {}
        state = matching.entries(saved.get("state"), self._slots_path, essential=True)
        groups_path = join(path, "param_groups")
        listed = matching.elements(saved.get("param_groups"), groups_path, essential=True)
        if state is None or listed is None:
            self._differ(matching.describe(node), "an optimizer")
            return None
        groups = [matching.entries(g, join(groups_path, i)) or {} for i, g in enumerate(listed)]
        numbers = [matching.plain(group.get("params"), groups_path) or [] for group in groups]
        if groups:
            check_kind(matching, self._optimizer, template["param_groups"][0], groups[0], path)

        paired = self._pair(numbers)
        if paired is None:
            return None
        sources = self._source_groups(paired, numbers, groups)
        others = {key: saved[key] for key in saved.keys() - {"state", "param_groups"}}
        if sources is None or not self._allows_order(paired, others):
            return None
        values = {
            "state": self._state(state, paired, {n for group in numbers for n in group}),
            "param_groups": (
                "list",
                [self._group(i, groups[s], numbers[s], paired) for i, s in enumerate(sources)],
            ),
        }
        for key, value in others.items():
            if not self._view.is_foreign(value):
                values[key] = matching.fit(
                    template.get(key), value, join(path, key), matching.in_place, []
                )
        return map_of((given(key), values[key]) for key in saved if key in values)

    def _differ(self, saved: object, live: object, path: str = "") -> None:
        self._matching.mismatches.append(self._matching.differs(path or self._path, saved, live))

    def _pair(self, numbers: list[list[Any]]) -> dict[int, Any] | None:
        """For each live parameter's number, its number in the checkpoint."""
        view, members = self._view, self._members
        by_name = {
            view.pick(name, ""): number
            # Where ranks had one parameter in different groups, this rank's comes last.
            for number, name in sorted(self._names.items(), key=lambda i: not view.is_foreign(i[1]))
        }
        if (
            (any(member.known for member in members) or (not members and view.keys_differ))
            and all(m.name in by_name for m in members if m.name.startswith(UNNAMED))
            and any(not name.startswith(UNNAMED) for name in by_name)
        ):
            for name in by_name.keys() - {member.name for member in members}:
                self._matching.leave(join(self._slots_path, name))
            lacking = [member.name for member in members if member.name not in by_name]
            self._matching.mismatches += (
                self._matching.missing(join(self._slots_path, name)) for name in lacking
            )
            return None if lacking else {m.number: by_name[m.name] for m in members}

        own = [[n for n in group if not view.is_foreign(self._names.get(n))] for group in numbers]
        sizes = (
            [len(group) for group in own],
            [len(g["params"]) for g in self._optimizer.param_groups],
        )
        if sizes[0] != sizes[1]:
            self._differ(*(f"groups of {each} parameters" for each in sizes))
            return None
        return dict(zip((m.number for m in members), (n for g in own for n in g), strict=True))

    def _source_groups(
        self, paired: dict[int, Any], numbers: list[list[Any]], groups: list[dict[Any, Node]]
    ) -> list[int] | None:
        """For each live group, the saved one whose settings it takes: that of its parameters."""
        count = len(self._optimizer.param_groups)
        if count != len(groups):
            self._differ(f"{len(groups)} groups of parameters", count)
            return None
        group_of = {number: index for index, group in enumerate(numbers) for number in group}
        sources: dict[int, int] = {}
        for member in self._members:
            was = group_of[paired[member.number]]
            # A scheduler keeps its own values for the groups, by their positions.
            is_scheduled = "initial_lr" in groups[was]
            if sources.setdefault(member.group, was) != was or (
                is_scheduled and was != member.group
            ):
                place = join(self._slots_path, member.name)
                self._differ(f"it in group {was}", f"in group {member.group}", place)
                return None
        return [sources.get(index, index) for index in range(count)]

    def _allows_order(self, paired: dict[int, Any], others: Mapping[Any, Node]) -> bool:
        """State that is not kept under one parameter cannot follow the parameters' names."""
        is_positional = any(map(nodes.has_tensors, others.values())) or is_instance(
            self._holder, "torch.optim", "LBFGS"
        )
        own = [number for number, name in self._names.items() if not self._view.is_foreign(name)]
        if not is_positional or not self._names or list(paired.values()) == own:
            return True
        self._matching.mismatches.append(
            f"{quoted(self._path)}: its parameters were in another order, on which a "
            f"{type(self._optimizer).__name__}'s state depends"
        )
        return False

    def _group(
        self, index: int, saved: dict[Any, Node], numbers: list[Any], paired: dict[int, Any]
    ) -> Node:
        path = join(join(self._path, "param_groups"), index)
        own = [member.number for member in self._members if member.group == index]
        values = {
            key: self._view.resolve(value, join(path, key))
            for key, value in saved.items()
            if not self._view.is_foreign(value)
        }
        values["params"] = ("list", own)
        if labels := nodes.elements_of(values.get("param_names")):
            label_of = dict(zip(numbers, labels, strict=False))
            values["param_names"] = ("list", [label_of.get(paired[number]) for number in own])
        return map_of((given(key), value) for key, value in values.items())

    def _state(self, saved: dict[Any, Node], paired: dict[int, Any], numbers: set[Any]) -> Node:
        # torch.distributed.checkpoint turns every key into text.
        by_text = {str(number): number for number in numbers}
        saved = {by_text.get(key, key): slots for key, slots in saved.items()}
        state = {}
        for member in self._members:
            number = paired[member.number]
            path = join(self._slots_path, member.name if member.known else member.number)
            self._check_parameter(member, number, path)
            if number in saved and self._is_for_this_rank(member, saved[number], number):
                slots = self._view.resolve(saved[number], path, essential=True)
                state[member.number] = self._slots(member, slots, path)
        for key in saved.keys() - numbers:
            if not self._view.is_foreign(saved[key]):
                state[key] = self._view.resolve(saved[key], join(self._slots_path, key), True)
        return map_of((given(key), value) for key, value in state.items())

    def _check_parameter(self, member: Member, number: Any, path: str) -> None:
        saved, live = self._view.pick(self._outlines.get(number), path, True), member.outline
        if saved is None or live is None or saved == str(live):
            return
        module = member.known and member.known.module
        if module is None or not LoadingCode.of(module).unknown:
            self._differ(f"the state of a parameter of {saved}", f"one of {live}", path)

    def _is_for_this_rank(self, member: Member, slots: Node, number: Any) -> bool:
        if is_zero_redundancy(self._optimizer):
            return bool(self._optimizer._param_to_rank[member.tensor] == self._optimizer.rank)
        # A parameter that this rank had without any state stays so. One that is new to it does not.
        return not self._view.is_foreign(slots) or self._view.is_foreign(self._names.get(number))

    def _slots(self, member: Member, node: Node, path: str) -> Node:
        live = self._holder.state.get(member.tensor)
        items = nodes.items_of(node)
        if kind_of(node) != "map" or items is None:
            return self._laid_out(member, node, None, path)
        values = []
        for key, value in items:
            slot = live.get(key) if type(live) is dict and type(key) is str else None
            self._check_slot(member, key, value, join(path, key))
            is_count = key == "step"
            values.append(
                (key, value if is_count else self._laid_out(member, value, slot, join(path, key)))
            )
        return map_of(values)

    def _check_slot(self, member: Member, key: Node, node: Node, path: str) -> None:
        """For a checkpoint that does not say what the parameters were."""
        saved, live = self._matching.in_place.outline(node), member.outline
        if self._outlines or saved is None or live is None or key not in _ELEMENTWISE_SLOTS:
            return
        if saved.shape != live.shape and type(self._holder).__module__.startswith("torch.optim."):
            self._differ(list(saved.shape), f"a parameter of {list(live.shape)}", path)

    def _laid_out(self, member: Member, node: Node, slot: Any, path: str) -> Node:
        """A tensor of the parameter's shape goes on its device, and is cut as it is. `slot` is
        what the optimizer has there now, and is filled if it suits."""
        binder, parameter, live = self._matching.in_place, member.tensor, member.outline
        saved = binder.outline(node)
        if saved is None:
            if kind_of(node) not in ("list", "tuple", "map"):
                return node
            return (node[0], [self._laid_out(member, child, None, path) for child in node[1]])
        model: Any = member.shard or parameter
        if kind_of(node) == nodes.PLACED and is_dtensor(parameter):
            model = _empty_dtensor(parameter, saved.shape, node[1][1][1])
        elif (
            live is None
            or saved.shape != live.shape
            or (is_dtensor(model) and not saved.shape)
            or (kind_of(node) == nodes.STRIDED and is_plain(parameter) and not member.shard)
        ):
            return node
        if obstacle := binder.obstacle(model, node):
            self._matching.mismatches.append(f"{quoted(path)}: {obstacle}")
            return node
        if member.shard:
            return computed(lambda shard: shard.tensor, binder.renew(model, node))
        is_alike = type(slot) is type(model.detach()) and kind_of(node) == "tensor"
        if (
            is_alike
            and outline_of(slot) == saved
            and is_plain(slot._local_tensor if is_dtensor(slot) else slot)
        ):
            return binder.bind(slot, node)
        return binder.renew(model, node)

    def undo_casts(self, loaded: Mapping[str, Any]) -> None:
        """PyTorch's `load_state_dict` casts all state to its parameter's dtype. That would round
        the float32 moments of bfloat16 weights, and turn integers into floats."""
        torch, holder = imported_torch(), self._holder
        if type(holder).state_dict is not torch.optim.Optimizer.state_dict:
            return
        for member in self._members:
            saved, live = loaded["state"].get(member.number), holder.state.get(member.tensor)
            # Otherwise the parameter itself may have had the other dtype.
            if type(saved) is type(live) is dict and (self._outlines or member.known):
                for key, slot in live.items():
                    was: Any = saved.get(key)
                    are_tensors = isinstance(was, torch.Tensor) and isinstance(slot, torch.Tensor)
                    if are_tensors and was.dtype != slot.dtype and key != "step":
                        live[key] = was.to(slot.device)
                    elif type(was) is str:
                        live[key] = was


def _empty_dtensor(parameter: Any, shape: nodes.Shape, dimensions: list[int | None]) -> Any:
    library = importlib.import_module("torch.distributed.tensor")
    mesh = parameter.device_mesh
    if len(dimensions) != mesh.ndim:
        dimensions = [None] * mesh.ndim
    placements = [library.Replicate() if d is None else library.Shard(d) for d in dimensions]
    return library.empty(shape, device_mesh=mesh, placements=placements)
