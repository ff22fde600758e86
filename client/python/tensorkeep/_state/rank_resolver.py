"""Chooses, among the values that different ranks saved, those that one rank should restore.

A key is *foreign* to a rank that saved its container without it. A path is *elsewhere* if only
other ranks' live states have it. A value is *essential* if another rank's value cannot replace it,
as is true of parameters and of optimizers' state.
"""

import math
import warnings
from collections.abc import Container, Mapping

from tensorkeep._state import nodes
from tensorkeep._state.alternatives import Alternatives, is_partial
from tensorkeep._state.nodes import Entry, Node, join, kind_of, quoted

_MAX_LISTED = 3
# In a PerRank, a vector of up to this many elements counts as statistics, not as weights.
_LONGEST_STATISTIC = 1024


class RankResolver:
    """Resolves the ByRank nodes of a checkpoint's tree for one rank.

    If the ranks saved different values and this rank saved none, it gets the lowest rank's. The
    path is then added to `fallbacks` or, if the value is essential, to `refusals`.

    A caller that knows a value to be essential passes `essential=True`. Otherwise a tensor counts
    as essential if it looks like a weight.
    """

    def __init__(
        self,
        entries: Mapping[str, Entry],
        rank: int | None = None,
        world_size: int = 1,
        saved_by: int = 1,
        elsewhere: Container[str] | None = None,
    ) -> None:
        """`rank` is None for a reader outside the job, such as `tk.load`. `saved_by` is the world
        size of the save. `elsewhere` is None if all ranks' live states have the same keys."""
        self._entries, self.rank, self.world_size = entries, rank, world_size
        self._is_resized = saved_by != world_size
        self.keys_differ = elsewhere is not None
        self.elsewhere: Container[str] = elsewhere or ()
        self.fallbacks: list[str] = []
        # For each path that cannot be restored, the error message.
        self.refusals: dict[str, str] = {}
        # Warnings other than those about `fallbacks`.
        self.notices: list[str] = []
        # The paths that this rank restores. Another rank may lack them without causing a mismatch.
        self.taken: set[str] = set()

    def note_taken(self, node: Node, path: str) -> None:
        if self.keys_differ or is_partial(node):
            self.taken.add(path)

    def _own(self, each: Alternatives) -> list[Node]:
        is_same_job = self.rank is not None and each.world_size == self.world_size
        return each.of_rank(self.rank or 0) if is_same_job else []

    def is_foreign(self, node: Node) -> bool:
        if kind_of(node) != nodes.BY_RANK or self.rank is None:
            return False
        each = Alternatives.of(node)
        is_in_scope = each.world_size == self.world_size and each.scope >> self.rank & 1
        return bool(is_in_scope) and not self._own(each)

    def is_saved_by_this_rank(self, node: Node) -> bool:
        """Whether this rank saved the node. If the world size has changed, rank 0 counts."""
        if kind_of(node) != nodes.BY_RANK:
            return True
        each = Alternatives.of(node)
        return bool(self._own(each) if each.world_size == self.world_size else each.of_rank(0))

    def has_own_weights(self, node: Node) -> bool:
        """Whether this rank saved an essential value that differs from another rank's."""
        if kind_of(node) != nodes.BY_RANK:
            return False
        each = Alternatives.of(node)
        return len(each.values) > 1 and any(map(self._is_essential, self._own(each)))

    def belongs_elsewhere(self, node: Node, path: str) -> bool:
        """Whether a saved key that this rank's state lacks belongs to another rank."""
        if self.is_foreign(node):
            return True
        return path in self.elsewhere and (self._is_resized or is_partial(node))

    def pick(self, node: Node, path: str, essential: bool = False) -> Node:
        """Returns this rank's value of a ByRank node, or any other node as is. Does not descend."""
        while kind_of(node) == nodes.BY_RANK:
            each = Alternatives.of(node)
            own = self._own(each)
            if not own and len(each.values) > 1:
                if any(self._is_essential(value, essential) for value in each.values):
                    self.refuse(path, f"the {each.world_size} ranks that saved had different ones")
                else:
                    self.fallbacks.append(path)
            node = (own or each.values)[0]
        return node

    def contents(self, node: Node, path: str, essential: bool = False) -> Node:
        """Returns this rank's tensor or container, without its wrappers."""
        node = self.pick(node, path, essential)
        if kind_of(node) in nodes.WRAPPERS and node[1]:
            return self.contents(node[1][0], path, essential)
        return node

    def with_contents(self, node: Node, path: str, contents: Node) -> Node:
        """Returns `contents` inside the wrappers that the method `contents` removes from `node`."""
        node = self.pick(node, path)
        if kind_of(node) not in nodes.WRAPPERS or not node[1]:
            return contents
        return (
            node[0],
            [self.with_contents(node[1][0], path, contents), *self._metadata_of(node, path)],
        )

    def resolve(self, node: Node, path: str, essential: bool = False, union: bool = False) -> Node:
        """Applies `pick` at every depth. A map keeps only this rank's keys, unless `union`."""
        node = self.pick(node, path, essential)
        kind = kind_of(node)
        if kind in (None, "tensor"):
            return node
        if kind == "map":
            return self._resolve_map(node, path, essential, union)
        if kind in nodes.WRAPPERS and node[1]:
            inner = self.resolve(node[1][0], path, essential, union)
            return (kind, [inner, *self._metadata_of(node, path)])
        children = list(node[1])
        for index, child in enumerate(children):
            if type(child) is tuple:
                place = join(path, index) if kind in ("list", "tuple") else path
                children[index] = self.resolve(child, place, essential, union)
        return (kind, children)

    def _resolve_map(self, node: Node, path: str, essential: bool, union: bool) -> Node:
        children: list[Node] = []
        for key, value in nodes.items_of(node) or ():
            inner = join(path, key)
            if union or not self.belongs_elsewhere(value, inner):
                self.note_taken(value, inner)
                if self._is_resized and not union and is_partial(value):
                    self.notices.append(
                        f"the ranks that saved had different keys in {quoted(path)}; it now has all"
                    )
                children += self.resolve(key, path), self.resolve(value, inner, essential, union)
        return ("map", children)

    def _metadata_of(self, wrapper: Node, path: str) -> list[Node]:
        """Resolves a wrapper's children after the first."""
        kind, (_, *metadata) = wrapper
        if kind == nodes.OPTIMIZER:
            if any(is_partial(name) for _, name in nodes.items_of(metadata[0]) or ()):
                self.notices.append(
                    f"{quoted(path)} was saved in stages, and its parameters are numbered stage by "
                    "stage; if your model declares them in another order, restore it with a Run"
                )
            return []
        fallbacks = len(self.fallbacks)
        # A state_dict's `_metadata` covers all its modules, whichever rank now has them.
        metadata = [self.resolve(each, path, union=kind == nodes.ORDERED_DICT) for each in metadata]
        if kind == nodes.KEY_ORDER:
            del self.fallbacks[fallbacks:]
        return metadata

    def _is_essential(self, node: Node, essential: bool = False) -> bool:
        entries = [self._entries[name] for name in nodes.tensor_names(node)]
        if not entries:
            return essential
        return any(not _is_buffer(e) and (essential or _is_like_weights(e, 1)) for e in entries)

    def holds_weights(self, per_rank: Node) -> bool:
        entries = (self._entries[name] for name in nodes.tensor_names(per_rank))
        return nodes.contains(per_rank, {nodes.OPTIMIZER}) or any(
            not _is_buffer(each) and _is_like_weights(each, _LONGEST_STATISTIC) for each in entries
        )

    def refuse(self, path: str, why: str) -> None:
        self.refusals[path] = (
            f"{quoted(path)}: {why}, so it needs the same ranks; to change them, save each rank's "
            "part of a tensor as a tk.Shard"
        )

    def warn(self, checkpoint: str, paths: list[str] | None = None) -> None:
        """Emits `notices`, and warns that `paths` were restored with another rank's values. By
        default, `paths` are the `fallbacks`."""
        for notice in dict.fromkeys(self.notices):
            warnings.warn(notice, stacklevel=1)
        if names := list(dict.fromkeys(map(quoted, self.fallbacks if paths is None else paths))):
            rest = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
            warnings.warn(
                f"the ranks that saved {checkpoint} had different values for "
                f"{', '.join(names[:_MAX_LISTED])}{rest}; these are rank 0's, or those of the "
                "lowest rank that had one",
                stacklevel=1,
            )


def _is_buffer(entry: Entry) -> bool:
    """Also goes by the name, because a `state_dict` saved without its module marks no buffers."""
    return entry.is_buffer or entry.name.endswith(("running_mean", "running_var"))


def _is_like_weights(entry: Entry, longest_statistic: int) -> bool:
    """Guesses whether a tensor holds weights, and not counters, losses, indices or RNG state."""
    if entry.requires_grad or (len(entry.shape) > 1 and math.prod(entry.shape) > 1):
        return True
    is_real = "float" in entry.dtype or "complex" in entry.dtype
    return is_real and math.prod(entry.shape) > longest_statistic
