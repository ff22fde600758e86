"""The ByRank node, which stands where ranks saved different values, or only some saved one."""

from collections.abc import Iterable
from typing import NamedTuple

from tensorkeep._state import nodes
from tensorkeep._state.nodes import Node


def mask_of(ranks: Iterable[int]) -> int:
    return sum(1 << rank for rank in ranks)


class Alternatives(NamedTuple):
    """The children of a ByRank node. A set of ranks is a mask, in which bit N stands for rank N."""

    # The distinct values, starting with that of the lowest rank.
    values: list[Node]
    # For each value, the ranks that saved it.
    holders: list[int]
    # The ranks that saved the container that holds this node.
    scope: int
    world_size: int

    @classmethod
    def of(cls, node: Node) -> "Alternatives":
        first, world_size, scope, (_, holders), *others = node[1]
        return cls([first, *others], holders, scope, world_size)

    def node(self) -> Node:
        """Returns a ByRank node, or just the value if all ranks in scope saved the same one."""
        if self.holders == [self.scope]:
            return self.values[0]
        first, *others = self.values
        return (
            nodes.BY_RANK,
            [first, self.world_size, self.scope, ("list", self.holders), *others],
        )

    def of_rank(self, rank: int) -> list[Node]:
        """Returns a list of the one value that the rank saved, or an empty list."""
        return [v for v, mask in zip(self.values, self.holders, strict=True) if mask >> rank & 1]


def is_partial(node: Node) -> bool:
    """Whether some ranks saved the container of this value, without the value's key."""
    if nodes.kind_of(node) != nodes.BY_RANK:
        return False
    each = Alternatives.of(node)
    return sum(each.holders) != each.scope


def absent_rank_node(rank: int, world_size: int) -> Node:
    """Returns the placeholder, in a PerRank's list, for a rank that did not save that PerRank."""
    return Alternatives([None], [0], 1 << rank, world_size).node()


def is_absent_rank(node: Node) -> bool:
    return nodes.kind_of(node) == nodes.BY_RANK and not any(Alternatives.of(node).holders)
