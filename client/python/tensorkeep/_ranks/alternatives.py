"""The node that stands where ranks' states differ, or where only some of them have a value."""

import functools
import operator
from collections.abc import Iterable
from typing import NamedTuple

from tensorkeep._state import nodes
from tensorkeep._state.nodes import Node


def mask_of(ranks: Iterable[int]) -> int:
    return sum(1 << rank for rank in ranks)


class Alternatives(NamedTuple):
    """Sets of ranks are masks, in which bit N stands for rank N."""

    # The lowest rank's comes first.
    values: list[Node]
    # For each value, the ranks that saved it.
    holders: list[int]
    # The ranks that have the container in which this stands.
    scope: int
    world_size: int

    @classmethod
    def of(cls, node: Node) -> "Alternatives":
        first, world_size, scope, (_, holders), *others = node[1]
        return cls([first, *others], holders, scope, world_size)

    def node(self) -> Node:
        if self.holders == [self.scope]:
            return self.values[0]
        first, *others = self.values
        return (
            nodes.BY_RANK,
            [first, self.world_size, self.scope, ("list", self.holders), *others],
        )

    @property
    def is_partial(self) -> bool:
        """Whether some ranks have the container, and not this key of it."""
        return functools.reduce(operator.or_, self.holders) != self.scope

    def of_rank(self, rank: int) -> list[Node]:
        """Its value, if it saved one."""
        return [v for v, mask in zip(self.values, self.holders, strict=True) if mask >> rank & 1]
