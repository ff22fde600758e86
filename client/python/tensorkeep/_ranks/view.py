"""A checkpoint's tree as one rank sees it: of the values that ranks saved, its own."""

import math
import warnings
from collections.abc import Container, Mapping

from tensorkeep._ranks.alternatives import Alternatives
from tensorkeep._state import nodes
from tensorkeep._state.nodes import Entry, Node, join, kind_of, quoted

_MOST_NAMED = 3
_WAY_OUT = "to change the world size, save each rank's part of a tensor as a tk.Shard"


class RankView:
    """Where this rank has no value of its own and the ranks' differ, it gets the lowest rank's.
    The path then joins `fallbacks` or, if the value is essential, `refusals`.

    Parameters and optimizers' state are essential. A caller that knows passes `essential`. Any
    other tensor is essential if it could be a weight.
    """

    def __init__(
        self, entries: Mapping[str, Entry], rank: int | None = None, world_size: int = 1
    ) -> None:
        """Without a rank, it is the view of a reader that was no part of the job."""
        self._entries, self.rank, self.world_size = entries, rank, world_size
        self.fallbacks: list[str] = []
        # By path.
        self.refusals: dict[str, str] = {}
        # The paths that other ranks' states have and this rank's lacks.
        self.elsewhere: Container[str] = ()
        # Whether the checkpoint was saved at another world size.
        self.is_resized = False
        # Whether the ranks' states differ in their keys, and if so, those that `keep` was given.
        self.keys_differ = False
        self.kept: set[str] = set()
        # Further warnings, for when the restore is done.
        self.notices: list[str] = []

    def keep(self, path: str) -> None:
        """Notes that this rank takes a key, whether or not its state has a place for it."""
        if self.keys_differ:
            self.kept.add(path)

    def is_foreign(self, node: Node) -> bool:
        """Whether this rank saved the container of this value, without the value's key."""
        if kind_of(node) != nodes.BY_RANK or self.rank is None:
            return False
        each = Alternatives.of(node)
        is_in_scope = each.world_size == self.world_size and each.scope >> self.rank & 1
        return bool(is_in_scope) and not each.of_rank(self.rank)

    def belongs_elsewhere(self, node: Node, path: str) -> bool:
        """For a key that this rank's state lacks: whether it is not meant to gain it."""
        if self.is_foreign(node):
            return True
        return path in self.elsewhere and (self.is_resized or is_partial(node))

    def pick(self, node: Node, path: str, essential: bool = False) -> Node:
        """Chooses among the alternatives, if the node itself has any."""
        while kind_of(node) == nodes.BY_RANK:
            each = Alternatives.of(node)
            is_same_job = self.rank is not None and each.world_size == self.world_size
            own = each.of_rank(self.rank or 0) if is_same_job else []
            if not own and len(each.values) > 1:
                if any(self.is_essential(value, essential) for value in each.values):
                    self.refuse(
                        path, f"it differs between the {each.world_size} ranks that saved it"
                    )
                else:
                    self.fallbacks.append(path)
            node = (own or each.values)[0]
        return node

    def contents(self, node: Node, path: str, essential: bool = False) -> Node:
        """This rank's tensor or container, without what describes it."""
        node = self.pick(node, path, essential)
        if kind_of(node) in nodes.WRAPPERS and node[1]:
            return self.contents(node[1][0], path, essential)
        return node

    def with_contents(self, node: Node, path: str, contents: Node) -> Node:
        """Puts back what `contents` took off."""
        node = self.pick(node, path)
        if kind_of(node) not in nodes.WRAPPERS or not node[1]:
            return contents
        return (node[0], [self.with_contents(node[1][0], path, contents), *self._notes(node, path)])

    def resolve(self, node: Node, path: str, essential: bool = False, union: bool = False) -> Node:
        """Chooses at every depth. A map keeps only this rank's keys, unless `union`."""
        node = self.pick(node, path, essential)
        kind = kind_of(node)
        if kind in (None, "tensor"):
            return node
        if kind in nodes.WRAPPERS and node[1]:
            inner = self.resolve(node[1][0], path, essential, union)
            return (kind, [inner, *self._notes(node, path)])
        if kind != "map":
            is_indexed = kind in ("list", "tuple")
            return (
                kind,
                [
                    self.resolve(child, join(path, i) if is_indexed else path, essential, union)
                    if type(child) is tuple
                    else child
                    for i, child in enumerate(node[1])
                ],
            )
        children: list[Node] = []
        for key, value in nodes.items_of(node) or ():
            inner = join(path, key)
            if union or not self.belongs_elsewhere(value, inner):
                self.keep(inner)
                children += self.resolve(key, path), self.resolve(value, inner, essential, union)
        return ("map", children)

    def _notes(self, wrapper: Node, path: str) -> list[Node]:
        """A state_dict's attributes tell of all its modules, whichever rank now has them."""
        if wrapper[0] == nodes.OPTIMIZER:
            return []
        return [self.resolve(child, path, union=True) for child in wrapper[1][1:]]

    def is_essential(self, node: Node, essential: bool = False) -> bool:
        entries = [self._entries[name] for name in nodes.tensor_names(node)]
        if not entries:
            return essential
        return any(
            not _is_buffer(each) and (essential or _is_like_weights(each)) for each in entries
        )

    def refuse(self, path: str, why: str) -> None:
        self.refusals[path] = f"{quoted(path)}: {why}, and none of them is this rank; {_WAY_OUT}"

    def warn(self, checkpoint: str, paths: list[str]) -> None:
        if not paths:
            return
        paths = list(dict.fromkeys(paths))
        rest = len(paths) - _MOST_NAMED
        listed = ", ".join(map(quoted, paths[:_MOST_NAMED])) + (
            f" and {rest} more" if rest > 0 else ""
        )
        warnings.warn(
            f"the ranks that saved {checkpoint} had different values for {listed}; these are rank "
            "0's, or those of the lowest rank that had one",
            stacklevel=1,
        )


def is_partial(node: Node) -> bool:
    return kind_of(node) == nodes.BY_RANK and Alternatives.of(node).is_partial


def _is_buffer(entry: Entry) -> bool:
    """A `state_dict` that was saved in place of its module does not say which are buffers."""
    return entry.is_buffer or entry.name.endswith(("running_mean", "running_var"))


def _is_like_weights(entry: Entry) -> bool:
    """Counters, losses, indices and generators' states are not."""
    if entry.requires_grad:
        return True
    is_real = "float" in entry.dtype or "complex" in entry.dtype
    return math.prod(entry.shape) > 1 and (is_real or len(entry.shape) > 1)
