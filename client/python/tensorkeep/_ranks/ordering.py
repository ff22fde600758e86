"""One order for the keys, and for optimizers' parameters, that several ranks hold."""

import collections
from collections.abc import Hashable, Iterable
from typing import TypeVar

from tensorkeep._state import nodes
from tensorkeep._state.nodes import Node, items_of, map_of

K = TypeVar("K", bound=Hashable)


def union_of(orders: Iterable[list[K]]) -> list[K]:
    """Each key once. A new key goes before the next that is known, so that the result agrees with
    every order unless two of them contradict each other."""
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


def groups_of(optimizer: Node) -> list[Node]:
    groups: list[Node] = _fields(optimizer)["param_groups"][1]
    return groups


def numbered_alike(optimizers: list[Node]) -> list[Node]:
    """Pipeline stages each number their parameters from 0. This gives every rank's Optimizer node
    the numbers and groups of one optimizer over all their parameters. They must have equally many
    groups."""
    members = [_members(each) for each in optimizers]
    if all(each == members[0] for each in members):
        return optimizers
    # For each group, the names of its parameters.
    united = [
        union_of(list(group.values()) for group in ranks) for ranks in zip(*members, strict=True)
    ]
    numbers: list[dict[str, int]] = []
    for names in united:
        start = sum(map(len, numbers))
        numbers.append({name: start + index for index, name in enumerate(names)})
    labels: dict[int, Node] = collections.defaultdict(str)
    for optimizer, groups in zip(optimizers, members, strict=True):
        for node, group, new in zip(groups_of(optimizer), groups, numbers, strict=True):
            own_labels = nodes.elements_of(_fields(node).get("param_names")) or ()
            labels |= zip((new[name] for name in group.values()), own_labels, strict=False)
    return [
        _renumbered(optimizer, groups, numbers, labels)
        for optimizer, groups in zip(optimizers, members, strict=True)
    ]


def _members(optimizer: Node) -> list[dict[int, str]]:
    """For each group, its parameters' names by their numbers."""
    names = _fields(optimizer[1][1])
    return [{n: names[n] for n in _fields(group)["params"][1]} for group in groups_of(optimizer)]


def _renumbered(
    optimizer: Node,
    members: list[dict[int, str]],
    numbers: list[dict[str, int]],
    labels: dict[int, Node],
) -> Node:
    moves = {
        old: new[name]
        for group, new in zip(members, numbers, strict=True)
        for old, name in group.items()
    }

    def moved(node: Node) -> Node:
        items = [(moves.get(k, k) if type(k) is int else k, v) for k, v in items_of(node) or ()]
        return map_of(sorted(items, key=lambda item: item[0] if type(item[0]) is int else -1))

    groups = [
        _with_fields(
            group,
            {
                "params": ("list", list(new.values())),
                "param_names": ("list", [labels[number] for number in new.values()]),
            },
        )
        for group, new in zip(groups_of(optimizer), numbers, strict=True)
    ]
    state, names, outlines = optimizer[1]
    fields = {"state": moved(_fields(state)["state"]), "param_groups": ("list", groups)}
    return (nodes.OPTIMIZER, [_with_fields(state, fields), moved(names), moved(outlines)])
