"""The state and the helpers that one rank's matchers share.

To *match* is to compare a saved node with a live value, and to return the node that will be built
for that value. Matching changes nothing in the live state.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tensorkeep._state import nodes
from tensorkeep._state.live.survey import Survey
from tensorkeep._state.nodes import Node, constant, join, kind_of, quoted
from tensorkeep._state.rank_resolver import RankResolver
from tensorkeep._state.restore.binding import Binder, spec_of
from tensorkeep._state.restore.loader import Loader
from tensorkeep._state.sharding import empty_dtensor


class Surgery(NamedTuple):
    """How far a checkpoint may differ from the state. These are the arguments of `Run.restore`."""

    strict: bool = True
    partial: bool = False
    rename: Mapping[str, str] | Callable[[str], str] | None = None
    cast: bool = False


class Missing(str):
    """The description of a mismatch that is a path which the checkpoint lacks."""

    path: str


class MatchContext:
    def __init__(
        self,
        loader: Loader,
        resolver: RankResolver,
        survey: Survey,
        match_nested: Callable[[Any, Node, str], None],
        surgery: Surgery,
    ) -> None:
        """`match_nested` matches a stateful object that is part of another object's state."""
        self.resolver, self.survey, self.match_nested = resolver, survey, match_nested
        # This binder fills live tensors, so its loader runs only once every rank has matched.
        self.in_place = Binder(loader.fork(in_place=True), surgery.cast)
        # This binder fills only new tensors, so its loader may run before a trial.
        self.into_new = Binder(loader.fork(), surgery.cast)
        self.is_partial = surgery.partial
        # In a partial restore, a value with a mismatch is left as it is. So is a stateful object,
        # unless its matcher has left out only the part that differs, and has added that to
        # `skipped`.
        self.mismatches: list[str] = []
        self.skipped: list[str] = []
        # The saved paths that no rank's state has.
        self.unplaced: list[str] = []
        # Callbacks to run once every object has loaded its state.
        self.at_end: list[Callable[[], object]] = []
        # The `identity_of` each tensor that an optimizer has been given back. See `HeldTensors`.
        self.put_back: set[object] = set()

    def describe(self, node: Node) -> str:
        if spec := self.in_place.spec(node):
            return str(spec)
        node = nodes.unwrapped(node)
        if kind_of(node) in ("list", "tuple"):
            return f"a {node[0]} of {len(node[1])}"
        return f"a {kind_of(node) or type(node).__name__}"

    @staticmethod
    def describe_difference(path: str, saved: object, live: object) -> str:
        return f"{quoted(path)}: the checkpoint has {saved}, the state {live}"

    @staticmethod
    def describe_missing(path: str) -> str:
        line = Missing(f"{quoted(path)}: not in the checkpoint")
        line.path = path
        return line

    def note_unplaced(self, node: Node, path: str) -> None:
        """Records a saved key that this rank's state lacks, unless another rank will restore it."""
        if path not in self.resolver.elsewhere or self.resolver.has_own_weights(node):
            self.unplaced.append(path)

    def build_now(self, node: Node, path: str) -> Any:
        """Builds the node's value at once. Any tensors in it are filled only later."""
        if type(node) is not tuple:
            return node
        node = self.resolver.resolve(node, path)
        self.into_new.loader.prepare(node, path)
        return self.into_new.loader.build(node)

    def entries(self, node: Node, path: str, essential: bool = False) -> dict[Any, Node] | None:
        """Returns a map's keys and nodes, whichever ranks saved them, or None for other nodes."""
        contents = nodes.unwrapped(self.resolver.contents(node, path, essential))
        if kind_of(contents) != "map":
            return None
        keys = (k if type(k) is str else self.build_now(k, path) for k in contents[1][::2])
        return dict(zip(keys, contents[1][1::2], strict=True))

    def elements(self, node: Node, path: str, essential: bool = False) -> list[Node] | None:
        return nodes.elements_of(self.resolver.contents(node, path, essential))

    def with_entries(self, node: Node, path: str, entries: Mapping[Any, Node]) -> Node:
        contents = nodes.map_of((constant(key), value) for key, value in entries.items())
        return self.resolver.with_contents(node, path, contents)

    def find_difference(self, target: Any, node: Node, path: str) -> str | None:
        """Returns why a live tensor cannot take a resolved node's values, or None if it can."""
        if self.in_place.is_alike(target, nodes.unwrapped(node)):
            return None
        live = spec_of(target)
        if self.in_place.spec(node, live.dtype) != live:
            return self.describe_difference(path, self.describe(node), live)
        obstacle = self.in_place.obstacle(target, node)
        return obstacle and f"{quoted(path)}: {obstacle}"

    def without_template(
        self, node: Node, path: str, binder: Binder, essential: bool = False
    ) -> Node:
        """Matches a saved value that has no live counterpart to take a layout from."""
        return self._reshard(self.resolver.resolve(node, path, essential), path, binder)

    def _reshard(self, node: Node, path: str, binder: Binder) -> Node:
        kind = kind_of(node)
        if kind in (None, "tensor", nodes.ARRAY, nodes.COMPOSITE):
            return node
        if kind == nodes.STATE_OF:
            what = f"a {node[1][1].replace(':', '.')}"
            self.mismatches.append(
                self.describe_difference(path, what, "no such object to load it into")
            )
        elif kind == nodes.PLACED:
            return self._new_shard(node, path, binder)
        elif kind == "map":
            items = nodes.items_of(node) or ()
            return nodes.map_of((k, self._reshard(v, join(path, k), binder)) for k, v in items)
        return (kind, [self._reshard(child, path, binder) for child in node[1]])

    def _new_shard(self, node: Node, path: str, binder: Binder) -> Node:
        """Chooses the sharding of a tensor that has no live counterpart.

        A DTensor goes onto the state's mesh, if exactly one is suitable. Otherwise the tensor is
        restored whole, unless the job would mistake that for this rank's own part, which is a
        mismatch.
        """
        values, cuts, is_declared = node[1][0], nodes.elements_of(node[1][1]), node[1][2]
        spec, is_alone = binder.spec(node), self.resolver.world_size == 1
        meshes = [mesh for mesh in self.survey.meshes() if cuts and mesh.ndim == len(cuts)]
        obstacle: str | None = "it was sharded, and the state has no such tensor to say how"
        if spec and cuts and len(meshes) == 1:
            like = empty_dtensor(meshes[0], spec.shape, cuts)
            if not (obstacle := binder.obstacle(like, node)):
                return binder.bind_new(like, node)
        elif kind_of(values) != nodes.PART and (is_alone or not is_declared):
            if not is_alone:
                self.resolver.notices.append(
                    "sharded tensors for which the state has no place are restored whole"
                )
            return node
        self.mismatches.append(f"{quoted(path)}: {obstacle}")
        return node
