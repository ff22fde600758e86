"""Finds one order for the keys, and one numbering of optimizers' parameters, across all ranks."""

import collections
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

from tensorkeep._state import nodes
from tensorkeep._state.nodes import Node, items_of, map_of

K = TypeVar("K", bound=Hashable)

# A placeholder, in one rank's list, for an element that only other ranks have.
ABSENT: Node = ("absent", [])


def union_of(orders: Iterable[list[K]]) -> list[K]:
    """Merges several orders of keys into one that has each key once.

    A new key goes before the next known one, so that the result agrees with every order unless two
    of them contradict each other.
    """
    union: list[K] = []
    for order in orders:
        if order == union:
            continue
        known = set(union)
        new: list[K] = []
        before: dict[K, list[K]] = {}
        for key in order:
            if key in known:
                before[key], new = new, []
            else:
                new.append(key)
        union = [each for key in union for each in (*before.get(key, ()), key)] + new
    return union


def _fields(node: Node) -> dict[Node, Node]:
    return {key: value for key, value in items_of(node) or () if type(key) is not tuple}


def _with_fields(node: Node, fields: dict[str, Node]) -> Node:
    items = items_of(node) or ()
    return map_of((k, fields.get(k, v) if type(k) is str else v) for k, v in items)


def settings_of(group: Node) -> bytes:
    """Returns a key that parameter groups share if they have the same hyperparameters."""
    return nodes.to_bytes(_with_fields(group, {"params": None, "param_names": None}))


class _Group(NamedTuple):
    node: Node
    # The names of the group's parameters, by their numbers.
    names: dict[int, str]


def _groups_of(optimizer: Node) -> dict[Hashable, _Group]:
    """Returns the groups by position and settings, which groups must share to be merged."""
    names = _fields(optimizer[1][1])
    return {
        (index, settings_of(node)): _Group(node, {n: names[n] for n in _fields(node)["params"][1]})
        for index, node in enumerate(_fields(optimizer)["param_groups"][1])
    }


def renumber_across_ranks(optimizers: list[Node]) -> list[Node]:
    """Gives every rank's Optimizer node the numbers and groups of one optimizer over all ranks'
    parameters. This is needed because each pipeline stage numbers its parameters from 0."""
    by_rank = [_groups_of(each) for each in optimizers]
    names = [[group.names for group in groups.values()] for groups in by_rank]
    if all(each == names[0] for each in names):
        return optimizers

    # For each group, its parameters' new numbers by their names.
    numbers: dict[Hashable, dict[str, int]] = {}
    labels: dict[int, Node] = collections.defaultdict(str)
    count = 0
    for key in union_of(list(groups) for groups in by_rank):
        parts = [groups[key] for groups in by_rank if key in groups]
        united = union_of(list(dict.fromkeys(part.names.values())) for part in parts)
        numbers[key] = {name: count + index for index, name in enumerate(united)}
        count += len(united)
        for part in parts:
            own = nodes.elements_of(_fields(part.node).get("param_names")) or ()
            labels |= zip(map(numbers[key].__getitem__, part.names.values()), own, strict=False)
    return [
        _renumbered(optimizer, groups, numbers, labels)
        for optimizer, groups in zip(optimizers, by_rank, strict=True)
    ]


def _renumbered(
    optimizer: Node,
    groups: dict[Hashable, _Group],
    numbers: dict[Hashable, dict[str, int]],
    labels: dict[int, Node],
) -> Node:
    moves = {
        old: numbers[key][name]
        for key, group in groups.items()
        for old, name in group.names.items()
    }

    def moved(node: Node) -> Node:
        items = [(moves.get(k, k) if type(k) is int else k, v) for k, v in items_of(node) or ()]
        return map_of(sorted(items, key=lambda item: item[0] if type(item[0]) is int else -1))

    def united(key: Hashable) -> Node:
        if key not in groups:
            return ABSENT
        new = list(numbers[key].values())
        lists = {"params": ("list", new), "param_names": ("list", [labels[n] for n in new])}
        return _with_fields(groups[key].node, lists)

    state, names, specs, is_partitioned = optimizer[1]
    fields = {
        "state": moved(_fields(state)["state"]),
        "param_groups": ("list", [united(key) for key in numbers]),
    }
    children = [_with_fields(state, fields), moved(names), moved(specs), is_partitioned]
    return (nodes.OPTIMIZER, children)
