"""What the parts of one rank's restore share while they match a checkpoint with a live state."""

from collections.abc import Mapping
from typing import Any

from tensorkeep._ranks.view import RankView
from tensorkeep._state import nodes
from tensorkeep._state.binding import Binder, outline_of
from tensorkeep._state.nodes import Node, given, join, kind_of, quoted
from tensorkeep._state.walking import children_of, is_live, is_tensor_or_shard
from tensorkeep._transfer.loading import Loader


class Matching:
    def __init__(self, loader: Loader, view: RankView) -> None:
        self.view = view
        # It fills live tensors, so its loader runs only once all ranks know that all will go well.
        self.in_place = Binder(loader)
        # It fills only new tensors.
        self.apart = Binder(loader.fork())
        self.mismatches: list[str] = []
        # The keys of the checkpoint that neither this rank's state has, nor another's.
        self.left: list[str] = []

    def describe(self, node: Node) -> str:
        if outline := self.in_place.outline(node):
            return str(outline)
        node = nodes.unwrapped(node)
        if kind_of(node) in ("list", "tuple"):
            return f"a {node[0]} of {len(node[1])}"
        return f"a {kind_of(node) or type(node).__name__}"

    @staticmethod
    def differs(path: str, saved: object, live: object) -> str:
        return f"{quoted(path)}: the checkpoint has {saved}, the state {live}"

    @staticmethod
    def missing(path: str) -> str:
        return f"{quoted(path)}: not in the checkpoint"

    def leave(self, path: str) -> None:
        if path not in self.view.elsewhere:
            self.left.append(path)

    def plain(self, node: Node, path: str) -> Any:
        """Builds it now. Any tensors in it get their values only later."""
        if type(node) is not tuple:
            return node
        node = self.view.resolve(node, path)
        self.apart.loader.prepare(node, path)
        return self.apart.loader.build(node)

    def entries(self, node: Node, path: str, essential: bool = False) -> dict[Any, Node] | None:
        """The keys of a map, with their nodes: all of them, whichever ranks saved them."""
        items = nodes.items_of(self.view.contents(node, path, essential))
        return None if items is None else {self.plain(key, path): value for key, value in items}

    def elements(self, node: Node, path: str, essential: bool = False) -> list[Node] | None:
        return nodes.elements_of(self.view.contents(node, path, essential))

    def with_entries(self, node: Node, path: str, entries: Mapping[Any, Node]) -> Node:
        contents = nodes.map_of((given(key), value) for key, value in entries.items())
        return self.view.with_contents(node, path, contents)

    def difference(self, target: Any, node: Node, path: str) -> str | None:
        """Why a live tensor cannot take a resolved node's values, if it cannot."""
        live = outline_of(target)
        if self.in_place.outline(node, live.dtype) != live:
            return self.differs(path, self.describe(node), live)
        obstacle = self.in_place.obstacle(target, node)
        return obstacle and f"{quoted(path)}: {obstacle}"

    def fit(self, template: Any, node: Node, path: str, binder: Binder, doubts: list[str]) -> Node:
        """The value for an object's `load_state_dict`, where `template` is its state now. Tensors
        are new, since it may clear its own before it reads them, and are laid out as those that it
        has. An object's state may grow or shrink, so where the two differ, that is only a doubt.
        """
        if is_tensor_or_shard(template):
            node = self.view.resolve(node, path)
            if kind_of(node) == nodes.PICKLED:
                return node
            if difference := self.difference(template, node, path):
                doubts.append(difference)
                return node
            return self.view.with_contents(node, path, binder.renew(template, node))
        children = children_of(template) if is_live(template) else None
        contents = self.view.contents(node, path)
        if children is None or kind_of(contents) == nodes.PICKLED:
            return self.view.resolve(node, path)

        elements = nodes.elements_of(contents)
        saved = self.entries(contents, path) if elements is None else dict(enumerate(elements))
        if saved is None or (elements is None) == isinstance(template, list | tuple):
            doubts.append(
                self.differs(path, self.describe(contents), f"a {type(template).__name__}")
            )
            return self.view.resolve(node, path)
        doubts += (self.missing(join(path, key)) for key in children if key not in saved)
        values = {}
        for key, inner in saved.items():
            place = join(path, key)
            if key in children or not self.view.belongs_elsewhere(inner, place):
                self.view.keep(place)
                values[key] = self.fit(children.get(key), inner, place, binder, doubts)
        if elements is None:
            return self.with_entries(node, path, values)
        return self.view.with_contents(node, path, (contents[0], list(values.values())))
