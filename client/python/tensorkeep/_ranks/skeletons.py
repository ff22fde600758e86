"""Separates what stays the same from one save to the next from the values that change.

A *skeleton* is a state tree in which each plain value, such as a step count or a generator's state,
has given way to a numbered *hole*. Merging ranks' trees only ever asks whether two such values are
equal. So skeletons merge as their trees would, if equal values have equal numbers.
"""

from collections.abc import Callable
from typing import NamedTuple

from tensorkeep._ranks.merging import is_merged_whole
from tensorkeep._state import nodes
from tensorkeep._state.nodes import Node, kind_of

# No stored node has these forms. A hole is a tuple if its value is, since merging can tell that.
_HOLE = "hole"
# Merging reads these lists of an optimizer's groups.
_KEPT_KEYS = ("params", "param_names")


class Hole(NamedTuple):
    """What is known of a hole, whatever its value."""

    # The nearest key above it that is text. Values are compared only where these are equal.
    key: str
    # It lies within a PerRank, where no value is compared with another rank's.
    is_private: bool


def split(tree: Node) -> tuple[Node, list[Hole], list[Node]]:
    """Returns the tree's skeleton, and its holes and their values in the order of their numbers."""
    holes: list[Hole] = []
    values: list[Node] = []

    def hollow(node: Node, hole: Hole) -> Node:
        kind = kind_of(node)
        if kind == "tensor" or (kind is not None and not node[1]):
            return node
        if kind is None or is_merged_whole(node):
            holes.append(hole)
            values.append(node)
            return _hole(len(holes) - 1, is_tuple=kind is not None)
        children = list(node[1])
        if kind == "map":
            for index, key in enumerate(children[::2]):
                if key not in _KEPT_KEYS:
                    inner = Hole(key, hole.is_private) if type(key) is str else hole
                    children[2 * index + 1] = hollow(children[2 * index + 1], inner)
        elif kind == nodes.PER_RANK:
            children = [("list", [hollow(children[0][1][0], Hole(hole.key, is_private=True))])]
        elif kind in nodes.WRAPPERS:
            children[0] = hollow(children[0], hole)
        elif kind in ("list", "tuple"):
            children = [hollow(child, hole) for child in children]
        return (kind, children)

    return hollow(tree, Hole("", is_private=False)), holes, values


def renumbered(skeleton: Node, numbers: list[int]) -> Node:
    return _with_holes(skeleton, lambda number, is_tuple: _hole(numbers[number], is_tuple))


def filled(skeleton: Node, values: list[Node]) -> Node:
    return _with_holes(skeleton, lambda number, _: values[number])


def _hole(number: int, is_tuple: bool) -> Node:
    return (_HOLE, [number]) if is_tuple else complex(number)


def _with_holes(node: Node, replace: Callable[[int, bool], Node]) -> Node:
    if type(node) is complex:
        return replace(int(node.real), False)
    kind = kind_of(node)
    if kind == _HOLE:
        return replace(node[1][0], True)
    if kind in (None, "tensor"):
        return node
    return (kind, [_with_holes(child, replace) for child in node[1]])
