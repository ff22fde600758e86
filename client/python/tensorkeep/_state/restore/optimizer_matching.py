"""Matching a saved optimizer with a live one, which before its first step has no state at all."""

from collections.abc import Mapping
from typing import Any

from tensorkeep._state import nodes
from tensorkeep._state.alternatives import is_partial
from tensorkeep._state.live.optimizers import Member, innermost, undo_casts
from tensorkeep._state.nodes import Node, computed, given, join, kind_of, map_of, quoted
from tensorkeep._state.restore.binding import Binder, outline_of
from tensorkeep._state.restore.load_hooks import LoadingCode
from tensorkeep._state.restore.matching import Matching
from tensorkeep._state.restore.optimizer_pairing import Pairing
from tensorkeep._state.sharding import empty_dtensor, is_dtensor
from tensorkeep._state.stateful import is_zero_redundancy
from tensorkeep._state.tensors import is_instance, is_plain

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
        self, matching: Matching, binder: Binder, optimizer: Any, members: list[Member], path: str
    ) -> None:
        self._matching, self._resolver, self._binder = matching, matching.resolver, binder
        self._optimizer, self._members, self._path = optimizer, members, path
        self._holder = innermost(optimizer)
        self._slots_path = join(path, "state")
        # By the numbers in the checkpoint. Both are empty if it has only the `state_dict`.
        self._names: dict[Any, Node] = {}
        self._outlines: dict[Any, Node] = {}
        # Each rank saved the state of only some of its parameters, as ZeRO's do.
        self._was_partitioned = False

    def _read_notes(self, node: Node) -> Node:
        node = self._resolver.pick(node, self._path, essential=True)
        if kind_of(node) == nodes.OPTIMIZER:
            _, names, outlines, was_partitioned = node[1]
            self._names = self._matching.entries(names, self._path) or {}
            self._outlines = self._matching.entries(outlines, self._path) or {}
            self._was_partitioned = self._resolver.pick(was_partitioned, self._path)
        return node

    def has_parameters_of(self, node: Node) -> bool:
        self._read_notes(node)
        return Pairing(self._matching, self._members, self._names, self._path).is_by_name()

    def match(self, node: Node, template: Mapping[str, Any]) -> Node:
        """The value for its `load_state_dict`, numbered as the live optimizer is."""
        matching, path, node = self._matching, self._path, self._read_notes(node)
        saved = matching.entries(node, path) or {}
        state = matching.entries(saved.get("state"), self._slots_path, essential=True)
        listed = matching.elements(saved.get("param_groups"), join(path, "param_groups"), True)
        if state is None or listed is None:
            self._differ(matching.describe(node), "an optimizer")
            return None
        pairing = Pairing(matching, self._members, self._names, path)
        paired = pairing.pair(listed, template["param_groups"])
        if paired is None:
            return None
        if paired.groups and listed:
            check_kind(
                matching, self._optimizer, template["param_groups"][0], paired.groups[0], path
            )
        others = {key: saved[key] for key in saved.keys() - {"state", "param_groups"}}
        self._check_order(paired.numbers, others)

        values = {
            "state": self._state(state, paired.numbers, paired.saved_numbers),
            "param_groups": (
                "list",
                [map_of((given(k), v) for k, v in g.items()) for g in paired.groups],
            ),
        }
        for key, value in others.items():
            if not self._resolver.is_foreign(value):
                values[key] = matching.anew(value, join(path, key), self._binder)
        loaded = map_of((given(key), values[key]) for key in saved if key in values)
        return computed(self._guard_dtypes, loaded)

    def _guard_dtypes(self, loaded: dict[str, Any]) -> dict[str, Any]:
        # Otherwise the parameter itself may have had the other dtype.
        members = [member for member in self._members if self._outlines or member.in_state]
        slots = dict(loaded["state"])
        self._matching.at_end.append(lambda: undo_casts(self._holder, members, slots))
        return loaded

    def _differ(self, saved: object, live: object, path: str = "") -> None:
        self._matching.mismatches.append(self._matching.differs(path or self._path, saved, live))

    def _check_order(self, numbers: dict[int, Any], others: Mapping[Any, Node]) -> None:
        """State that is not kept under one parameter cannot follow the parameters' names."""
        is_positional = any(map(nodes.has_tensors, others.values())) or is_instance(
            self._holder, "torch.optim", "LBFGS"
        )
        own = [
            number for number, name in self._names.items() if not self._resolver.is_foreign(name)
        ]
        if is_positional and self._names and list(numbers.values()) != own:
            self._matching.mismatches.append(
                f"{quoted(self._path)}: its parameters were in another order, on which a "
                f"{type(self._optimizer).__name__}'s state depends"
            )

    def _state(self, saved: dict[Any, Node], paired: dict[int, Any], numbers: set[Any]) -> Node:
        # torch.distributed.checkpoint turns every key into text.
        by_text = {str(number): number for number in numbers}
        saved = {by_text.get(key, key): slots for key, slots in saved.items()}
        state, resized = {}, []
        for member in self._members:
            number = paired[member.number]
            path = join(self._slots_path, member.name if member.in_state else member.number)
            was = self._resolver.pick(self._outlines.get(number), path, essential=True)
            if was is not None and member.outline and was != str(member.outline):
                resized.append((member, was, path))
            if number in saved and self._is_for_this_rank(member, saved[number], number):
                slots = self._resolver.resolve(saved[number], path, essential=True)
                state[member.number] = self._slots(member, slots, path)
        self._check_resized(resized)
        for key in saved.keys() - numbers:
            if not self._resolver.is_foreign(saved[key]):
                place = join(self._slots_path, key)
                state[key] = self._matching.anew(saved[key], place, self._binder, essential=True)
        return map_of((given(key), value) for key, value in state.items())

    def _check_resized(self, resized: list[tuple[Member, str, str]]) -> None:
        """Only a module's own loading code can give a parameter another shape."""
        may_resize: dict[int, bool] = {id(None): False}
        for member, was, path in resized:
            module = member.in_state.module if member.in_state else None
            if id(module) not in may_resize:
                may_resize[id(module)] = LoadingCode(module).has_unknown
            if not may_resize[id(module)]:
                self._differ(f"the state of a parameter of {was}", f"one of {member.outline}", path)

    def _is_for_this_rank(self, member: Member, slots: Node, number: Any) -> bool:
        if is_zero_redundancy(self._optimizer):
            return bool(self._optimizer._param_to_rank[member.tensor] == self._optimizer.rank)
        if self._was_partitioned or not is_partial(slots):
            return True
        # A parameter that this rank had without any state stays so. One that is new to it does not.
        return not self._resolver.is_foreign(slots) or self._resolver.is_foreign(
            self._names.get(number)
        )

    def _slots(self, member: Member, node: Node, path: str) -> Node:
        live = self._holder.state.get(member.tensor)
        items = nodes.items_of(node)
        if kind_of(node) not in ("map", nodes.KEY_ORDER) or items is None:
            return self._laid_out(member, node, None, path)
        values = []
        for key, value in items:
            slot = live.get(key) if type(live) is dict and type(key) is str else None
            self._check_slot(member, key, value, join(path, key))
            if key != "step":
                value = self._laid_out(member, value, slot, join(path, key))
            values.append((key, value))
        return map_of(values)

    def _check_slot(self, member: Member, key: Node, node: Node, path: str) -> None:
        """For a checkpoint that does not say what the parameters were."""
        saved, live = self._binder.outline(node), member.outline
        if self._outlines or saved is None or live is None or key not in _ELEMENTWISE_SLOTS:
            return
        if saved.shape != live.shape and type(self._holder).__module__.startswith("torch.optim."):
            self._differ(list(saved.shape), f"a parameter of {list(live.shape)}", path)

    def _laid_out(self, member: Member, node: Node, slot: Any, path: str) -> Node:
        """A tensor of the parameter's shape goes on its device, and is cut as it is. `slot` is
        what the optimizer has there now, and is filled if it suits."""
        binder, parameter, live = self._binder, member.tensor, member.outline
        saved = binder.outline(node)
        if saved is None:
            if kind_of(node) in (None, nodes.STATE_OF):
                return self._matching.anew(node, path, binder)
            return (node[0], [self._laid_out(member, child, None, path) for child in node[1]])
        model: Any = member.shard or parameter
        if live is None or saved.shape != live.shape or (is_dtensor(model) and not saved.shape):
            cuts = nodes.elements_of(node[1][1]) if kind_of(node) == nodes.PLACED else None
            if cuts is None or not is_dtensor(parameter):
                return node
            mesh = parameter.device_mesh
            model = empty_dtensor(
                mesh, saved.shape, cuts if len(cuts) == mesh.ndim else [None] * mesh.ndim
            )
        elif kind_of(node) == nodes.STRIDED and is_plain(parameter) and not member.shard:
            return node
        if obstacle := binder.obstacle(model, node):
            self._matching.mismatches.append(f"{quoted(path)}: {obstacle}")
            return node
        if member.shard:
            return computed(lambda shard: shard.tensor, binder.bind_new(model, node))
        can_fill = (
            binder is self._matching.in_place
            and nodes.tensor_name(node)
            and type(slot) is type(model.detach())
            and outline_of(slot) == saved
            and is_plain(slot._local_tensor if is_dtensor(slot) else slot)
        )
        if can_fill:
            return binder.bind(slot, node)
        return binder.bind_new(model, node)
