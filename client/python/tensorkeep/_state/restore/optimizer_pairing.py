"""Pairs each parameter and each group of a live optimizer with the saved one."""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorkeep._state import nodes
from tensorkeep._state.alternatives import is_partial
from tensorkeep._state.live.optimizers import NAME_SEPARATOR, UNNAMED_PREFIX, Param
from tensorkeep._state.nodes import Node, constant, join
from tensorkeep._state.restore.load_hooks import LoadHooks
from tensorkeep._state.restore.matching import MatchContext


class Paired(NamedTuple):
    # For each live parameter's number, its number in the checkpoint. In a partial restore, some
    # may have none.
    numbers: dict[int, Any]
    # The numbers of all saved parameters, paired or not.
    saved_numbers: set[Any]
    # The fields of each live group.
    groups: list[dict[Any, Node]]


class _SavedGroup(NamedTuple):
    node: Node
    numbers: list[Any]
    # The group's fields, resolved for this rank.
    fields: dict[Any, Node]

    def settings(self) -> bytes:
        """Returns a key that groups share if they have the same hyperparameters."""
        fields = self.fields.items()
        return nodes.to_bytes([(k, v) for k, v in fields if k not in ("params", "param_names")])


class Pairing:
    """Pairs by name if both the checkpoint and the state name the parameters, else by position."""

    def __init__(
        self, context: MatchContext, params: list[Param], names: dict[Any, Node], path: str
    ) -> None:
        """`names` has the saved parameters' names, by their saved numbers."""
        self._context, self._resolver = context, context.resolver
        self._params, self._names, self._path = params, names, path
        self._saved_names: dict[Any, list[str]] = {
            number: self._resolver.pick(text, path).split(NAME_SEPARATOR)
            for number, text in names.items()
        }
        # If ranks saved a parameter under different numbers, this rank's sorts last, and so wins.
        in_order = sorted(
            names, key=lambda number: self._resolver.is_saved_by_this_rank(names[number])
        )
        self._by_name = {name: n for n in in_order for name in self._saved_names[n]}

    def is_by_name(self) -> bool:
        """Whether the checkpoint has any of these parameters' names."""
        return any(
            m.in_state and not self._by_name.keys().isdisjoint(m.names) for m in self._params
        )

    def pair(self, listed: list[Node], live_groups: list[dict[str, Any]]) -> Paired | None:
        groups = [self._read_group(node, index) for index, node in enumerate(listed)]
        if self._can_go_by_name():
            numbers = self._pair_by_name()
        else:
            numbers = self._pair_by_position(groups, live_groups)
        if numbers is None or (fields := self._pair_groups(numbers, groups, live_groups)) is None:
            return None
        return Paired(numbers, {number for group in groups for number in group.numbers}, fields)

    def _read_group(self, node: Node, index: int) -> _SavedGroup:
        path = join(join(self._path, "param_groups"), index)
        fields = {
            key: self._resolver.resolve(value, join(path, key))
            for key, value in (self._context.entries(node, path) or {}).items()
            if not self._resolver.is_foreign(value)
        }
        return _SavedGroup(node, self._context.build_now(fields.get("params"), path) or [], fields)

    def _add_mismatch(self, saved: object, live: object, param: Param | None = None) -> None:
        path = self._path if param is None else self._place(param.name)
        self._context.mismatches.append(self._context.describe_difference(path, saved, live))

    def _place(self, name: str) -> str:
        return join(join(self._path, "state"), name)

    def _can_go_by_name(self) -> bool:
        params = self._params
        return (
            any(not name.startswith(UNNAMED_PREFIX) for name in self._by_name)
            and (any(param.in_state for param in params) or not params)
            and all(m.name in self._by_name for m in params if m.name.startswith(UNNAMED_PREFIX))
        )

    def _pair_by_name(self) -> dict[int, Any] | None:
        numbers, lacking = {}, []
        for param in self._params:
            if found := [self._by_name[name] for name in param.names if name in self._by_name]:
                numbers[param.number] = found[0]
            else:
                lacking.append(param)
        live = {name for param in self._params for name in param.names}
        unplaced = [
            number
            for number, names in self._saved_names.items()
            if not any(
                name in live or self._place(name) in self._resolver.elsewhere for name in names
            )
        ]
        context = self._context
        may_guess = not context.is_partial and len(lacking) == len(unplaced)
        if lacking and may_guess and self._may_be_renamed(lacking):
            numbers |= zip((param.number for param in lacking), unplaced, strict=True)
            return {param.number: numbers[param.number] for param in self._params}
        context.unplaced += (self._place(self._saved_names[n][0]) for n in unplaced)
        missing = [context.describe_missing(self._place(param.name)) for param in lacking]
        if context.is_partial and numbers:
            context.skipped += missing
            return numbers
        context.mismatches += missing
        return None if lacking else numbers

    @staticmethod
    def _may_be_renamed(params: list[Param]) -> bool:
        """Whether all of the parameters' modules have load hooks that could rename their keys."""
        modules = {id(m): m for each in params for m in [each.in_state and each.in_state.module]}
        return all(m is not None and LoadHooks(m).has_third_party for m in modules.values())

    def _pair_by_position(
        self, groups: list[_SavedGroup], live_groups: list[dict[str, Any]]
    ) -> dict[int, Any] | None:
        own = [
            [n for n in group.numbers if not self._resolver.is_foreign(self._names.get(n))]
            for group in groups
            if not self._resolver.is_foreign(group.node)
        ]
        sizes = [len(group) for group in own], [len(group["params"]) for group in live_groups]
        if sizes[0] != sizes[1]:
            self._add_mismatch(f"groups of {sizes[0]} parameters", f"groups of {sizes[1]}")
            return None
        live = (param.number for param in self._params)
        return dict(zip(live, (number for group in own for number in group), strict=True))

    def _pair_groups(
        self, numbers: dict[int, Any], groups: list[_SavedGroup], live_groups: list[dict[str, Any]]
    ) -> list[dict[Any, Node]] | None:
        """Gives each live group the settings that its parameters were saved with, or returns None
        after adding a mismatch."""
        # A scheduler keeps its own values for each group by position, so the groups of a scheduled
        # optimizer must keep their count and their initial rates.
        held = [group for group in groups if self._resolver.is_saved_by_this_rank(group.node)]
        is_scheduled = any("initial_lr" in group.fields for group in groups)
        is_in_stages = self._resolver.keys_differ or any(map(is_partial, self._names.values()))
        may_regroup = not is_scheduled and (is_in_stages or self._context.is_partial)
        if len(held) != len(live_groups) and not may_regroup:
            self._add_mismatch(f"{len(held)} groups of parameters", len(live_groups))
            return None

        group_of = {number: group for group in groups for number in group.numbers}
        settings = {id(group): group.settings() for group in groups}
        labels = {
            number: label
            for group in groups
            for number, label in zip(
                group.numbers,
                nodes.elements_of(group.fields.get("param_names")) or (),
                strict=False,
            )
        }
        sources: dict[int, _SavedGroup] = {}
        own = collections.defaultdict(list)
        for param in self._params:
            own[param.group].append(param.number)
            if param.number not in numbers:
                continue
            was = group_of[numbers[param.number]]
            rates = (
                (g.fields.get("initial_lr") for g in (was, held[param.group]))
                if is_scheduled
                else ()
            )
            source = sources.setdefault(param.group, was)
            if (
                settings[id(source)] != settings[id(was)]
                or len(set(map(nodes.to_bytes, rates))) > 1
            ):
                live = f"in group {param.group}"
                self._add_mismatch("it in a group with other settings", live, param)
                return None

        paired = []
        for index, live_group in enumerate(live_groups):
            # An empty group has no parameter to pair by, so it is paired by position.
            # One that has only new parameters keeps its settings, unless a scheduler sets them.
            by_position = len(held) == len(live_groups) and (is_scheduled or not own[index])
            saved = sources.get(index) or (held[index] if by_position else None)
            fields = dict(saved.fields) if saved else _as_nodes(live_group)
            fields["params"] = ("list", own[index])
            if "param_names" in fields:
                own_names = dict(zip(own[index], live_group.get("param_names", ()), strict=False))
                names = [labels.get(numbers.get(n), own_names.get(n)) for n in own[index]]
                fields["param_names"] = ("list", names)
            paired.append(fields)
        return paired


def _as_nodes(fields: Mapping[Any, Any]) -> dict[Any, Node]:
    return {key: constant(value) for key, value in fields.items()}
