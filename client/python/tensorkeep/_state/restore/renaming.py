"""Rewrites a saved tree as if the job that saved it had used other names.

A name is a path, joined with dots. It does not say which dots lie between containers and which
within a key, as in a module's `state_dict`. So the tree is cut into pieces that move as a whole,
and those are put together again in the shape of the live state.

For example, the rule {"model.body": "net.trunk"} cuts {"model": {"body.w": A, "head.w": B}} into A
at net.trunk.w, and B at model.head.w. If the live state is {"net": module}, whose `state_dict` has
the key "trunk.w", the result is {"net": {"trunk.w": A}, "model.head.w": B}.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tensorkeep._state import nodes
from tensorkeep._state.live.optimizers import NAME_SEPARATOR
from tensorkeep._state.nodes import Node, join, kind_of, quoted
from tensorkeep.errors import UsageError

# A ByRank node with this many children has one value.
_ONE_VALUE = 4


def _steps(path: str) -> tuple[str, ...]:
    return tuple(path.split(".")) if path else ()


def _is_wrapper(node: Node) -> bool:
    kind = kind_of(node)
    is_one_value = kind == nodes.BY_RANK and len(node[1]) == _ONE_VALUE
    return is_one_value or (kind in nodes.WRAPPERS and kind != nodes.OPTIMIZER and bool(node[1]))


def _children(node: Node) -> dict[Any, Node]:
    """Returns a container's children, and nothing for a node that is only renamed as a whole."""
    while _is_wrapper(node):
        node = node[1][0]
    if kind_of(node) in ("list", "tuple"):
        return dict(enumerate(node[1]))
    if kind_of(node) != "map" or any(type(key) is tuple for key in node[1][::2]):
        return {}
    return dict(nodes.items_of(node) or ())


def _with_children(like: Node, children: dict[Any, Node]) -> Node:
    """Returns a container of the same kind as `like`, if that can hold them, or else a map."""
    if _is_wrapper(like):
        return (like[0], [_with_children(like[1][0], children), *like[1][1:]])
    if kind_of(like) in ("list", "tuple") and children.keys() == set(range(len(children))):
        return (like[0], [children[index] for index in range(len(children))])
    return nodes.map_of(children.items())


def _names_in(node: Node) -> list[str]:
    """Returns the names in an optimizer's map of parameters, whichever ranks saved them."""
    if type(node) is str:
        return node.split(NAME_SEPARATOR)
    return [name for child in node[1] for name in _names_in(child)] if type(node) is tuple else []


def _with_names(node: Node, new: Mapping[str, str]) -> Node:
    if type(node) is str:
        return NAME_SEPARATOR.join(new[name] for name in _names_in(node))
    return (
        (node[0], [_with_names(child, new) for child in node[1]]) if type(node) is tuple else node
    )


class _Rules:
    """Renames by a mapping. A rule replaces whole steps of a name, once. It applies at the start of
    names if some saved name starts with it, and otherwise at the first place where it occurs."""

    def __init__(self, mapping: Mapping[str, str], tree: Node) -> None:
        if not all(isinstance(text, str) for rule in mapping.items() for text in rule):
            raise UsageError(f"`rename` maps text to text, as in {{'old.': 'new.'}}; not {mapping}")
        rules = [
            (_steps(old.strip(".")), _steps(new.strip(".")), old) for old, new in mapping.items()
        ]
        # The longest rule wins.
        self._rules = sorted(rules, key=lambda rule: -len(rule[0]))
        self._anchored = {text for old, _, text in rules if _has_path(tree, old)}
        self.unused = set(mapping)

    def __call__(self, path: str) -> str:
        rest, done, left = _steps(path), list[str](), list(self._rules)
        is_start = True
        while rest:
            rule = next(
                (
                    (old, new, text)
                    for old, new, text in left
                    if rest[: len(old)] == old and (is_start or text not in self._anchored)
                ),
                None,
            )
            old, new, text = rule or (rest[:1], rest[:1], "")
            if rule:
                left.remove(rule)
                self.unused.discard(text)
            rest, is_start = rest[len(old) :], False
            done += new
        return ".".join(done)


def _has_path(node: Node, steps: tuple[str, ...]) -> bool:
    if not steps:
        return True
    for key, child in _children(node).items():
        own = _steps(str(key))
        if own[: len(steps)] == steps[: len(own)] and _has_path(child, steps[len(own) :]):
            return True
    return False


class _Piece(NamedTuple):
    # The piece's new path, from the container that is being put together.
    rest: tuple[str, ...]
    node: Node
    old_path: str
    has_moved: bool
    # Its key in its former container.
    key: Any = None

    def opened(self) -> list["_Piece"]:
        return [
            _Piece(
                self.rest + _steps(str(key)), child, join(self.old_path, key), self.has_moved, key
            )
            for key, child in _children(self.node).items()
        ]


class Renaming:
    """`live_children` returns a live value's children by key, if it has any."""

    def __init__(
        self,
        rename: Mapping[str, str] | Callable[[str], str],
        tree: Node,
        state: Any,
        live_children: Callable[[Any], Mapping[Any, Any] | None],
    ) -> None:
        if not (callable(rename) or isinstance(rename, Mapping)):
            raise UsageError(
                f"`rename` is a dict such as {{'old.': 'new.'}}, or a function; not {rename!r}"
            )
        self._rename = _Rules(rename, tree) if isinstance(rename, Mapping) else rename
        self._live_children = live_children
        # The containers that were cut up, by path. One that is put together there takes their kind.
        self._cut: dict[str, Node] = {}
        # The saved paths whose places other values have taken.
        self.displaced: list[str] = []
        self.tree = self._assemble(self._pieces(tree, ""), state, "")
        self.unused_rules = self._rename.unused if isinstance(self._rename, _Rules) else set()

    def _new_path(self, path: str) -> str:
        if not isinstance(new := self._rename(path), str):
            raise UsageError(f"`rename` must return a name, and for {path!r} it returned {new!r}")
        return new

    def _pieces(self, node: Node, path: str, key: Any = None) -> list[_Piece]:
        """Cuts the node into the largest pieces whose contents all move alike."""
        children = _children(node)
        # Nothing is renamed within a container of plain values, such as a configuration.
        if not children or (
            path and not nodes.has_tensors(node) and not nodes.contains(node, {nodes.OPTIMIZER})
        ):
            new = self._new_path(path)
            return [_Piece(_steps(new), self._with_new_parameters(node), path, new != path, key)]
        parts = {k: self._pieces(child, join(path, k), k) for k, child in children.items()}
        parents = {_parent_of(pieces, k) for k, pieces in parts.items()}
        if len(parents) == 1 and (parent := parents.pop()) is not None:
            whole = _with_children(node, {k: pieces[0].node for k, pieces in parts.items()})
            return [_Piece(parent, whole, path, parent != _steps(path), key)]
        self._cut[path] = node
        return [piece for pieces in parts.values() for piece in pieces]

    def _with_new_parameters(self, node: Node) -> Node:
        """Renames the parameters by which any optimizer within the node is keyed."""
        kind = kind_of(node)
        if kind in (None, "tensor"):
            return node
        if kind != nodes.OPTIMIZER:
            return (kind, [self._with_new_parameters(child) for child in node[1]])
        state, names, *others = node[1]
        new = {old: self._new_path(old) for old in _names_in(names)}
        taken = {path for old, path in new.items() if path != old}
        # A parameter that is renamed onto another takes its own state along, and not the other's.
        new |= {old: f"{old} (replaced)" for old in taken if new.get(old) == old}
        return (kind, [state, _with_names(names, new), *others])

    def _assemble(self, pieces: list[_Piece], live: Any, path: str) -> Node:
        children = self._live_children(live) or {}
        here = [piece for piece in pieces if not piece.rest]
        if len(pieces) == 1 and here and not (children and _children(here[0].node)):
            return here[0].node
        if any(not _children(piece.node) for piece in here):
            return self._assemble(self._winners(pieces, path), live, path)
        keys = {_steps(str(key)): key for key in children}
        groups = _grouped(
            [p for piece in pieces for p in (piece.opened() if not piece.rest else [piece])], keys
        )
        like = (
            here[0].node
            if here
            else self._cut.get(path, ("list", []) if isinstance(live, list | tuple) else None)
        )
        return _with_children(
            like,
            {
                k: self._assemble(group, children.get(k), join(path, k))
                for k, group in groups.items()
            },
        )

    def _winners(self, pieces: list[_Piece], path: str) -> list[_Piece]:
        """Of pieces that cannot share a place, keeps those that were renamed to it."""
        moved = [piece for piece in pieces if piece.has_moved]
        if not moved or len(moved) == len(pieces):
            first, second = (quoted(piece.old_path) for piece in pieces[:2])
            raise UsageError(f"after `rename`, both {first} and {second} would be {quoted(path)}")
        self.displaced += (piece.old_path for piece in pieces if not piece.has_moved)
        return moved


def _parent_of(pieces: list[_Piece], key: Any) -> tuple[str, ...] | None:
    """Returns the new path of a child's container, if the child is one piece and keeps its key."""
    own, rest = _steps(str(key)), pieces[0].rest
    return (
        rest[: len(rest) - len(own)]
        if len(pieces) == 1 and rest[len(rest) - len(own) :] == own
        else None
    )


def _grouped(pieces: list[_Piece], keys: dict[tuple[str, ...], Any]) -> dict[Any, list[_Piece]]:
    """Sorts pieces under the live keys that their paths start with. Any other gets a key of its
    own."""
    within_keys = {steps[:count] for steps in keys for count in range(1, len(steps))}
    groups: dict[Any, list[_Piece]] = {}
    pending = pieces[::-1]
    while pending:
        piece = pending.pop()
        rest = piece.rest
        start = next((rest[:n] for n in range(len(rest), 0, -1) if rest[:n] in keys), None)
        if start is None and rest in within_keys and (inner := piece.opened()):
            pending += inner[::-1]
            continue
        own_key = piece.key if _steps(str(piece.key)) == rest else ".".join(rest)
        key = own_key if start is None else keys[start]
        groups.setdefault(key, []).append(piece._replace(rest=rest[len(start or rest) :]))
    return groups
