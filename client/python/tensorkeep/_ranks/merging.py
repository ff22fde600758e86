"""Merges all ranks' snapshots into one checkpoint, and decides which rank writes each shard.

A value that is equal on all ranks is stored once. Where ranks differ, the tree has each value with
the ranks that hold it. The lowest rank's tensors keep their plain names; the others' are named
rankN:NAME.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

from tensorkeep import _native
from tensorkeep._ranks.offers import Offer, OfferedPiece, WriteTask
from tensorkeep._ranks.ordering import ABSENT, renumber_across_ranks, union_of
from tensorkeep._state import nodes
from tensorkeep._state.alternatives import Alternatives, absent_rank_node, mask_of
from tensorkeep._state.nodes import Blob, Node, Shape, WrittenBox, kind_of, to_bytes
from tensorkeep.errors import UnsupportedError

# The nodes that ranks have at one path of their states, in ascending order of rank.
_NodesByRank = dict[int, Node]


class Merged(NamedTuple):
    """The plan of a checkpoint: what it holds, and who writes what."""

    tree: Node
    blobs: list[Blob]
    views: list[tuple[str, str]]
    shards: list[WrittenBox]
    # The shards that each rank is to write, by rank.
    tasks: list[list[WriteTask]]

    def contents(self) -> _native.Contents:
        return _native.Contents(self.blobs, self.views, self.shards, [], self.tree)


@dataclasses.dataclass(frozen=True)
class _Flags:
    """Facts that apply to all tensors below a node."""

    # The tensors belong to an alternative other than the first, and so are named rankN:NAME.
    is_secondary: bool = False
    # Other ranks have something else here, so the boxes of a tensor need not cover it.
    may_have_gaps: bool = False


# Ranks that can share one node, and the function that makes it.
_Variant = tuple[_NodesByRank, Callable[[_Flags], Node]]


class _Box(NamedTuple):
    """A box of a blob. `holders` maps each rank that could write it to the index of its piece."""

    blob: int
    offset: Shape
    shape: Shape
    holders: dict[int, int]


def merge(offers: list[Offer]) -> Merged:
    merger = _Merger(offers)
    trees = {rank: offer.tree for rank, offer in enumerate(offers)}
    tree = merger.merge(trees, mask_of(trees), _Flags())
    merger.add_attachments()

    # Balance the load: each box goes to its least loaded holder. Boxes with the fewest holders are
    # assigned first, and among those the largest.
    loads = [0] * len(offers)
    tasks: list[list[WriteTask]] = [[] for _ in offers]
    shards: list[WrittenBox] = []
    for box in sorted(merger.boxes, key=lambda box: (len(box.holders), -math.prod(box.shape))):
        writer = min(box.holders, key=loads.__getitem__)
        loads[writer] += math.prod(box.shape)
        blob = merger.blobs[box.blob]
        tasks[writer].append(WriteTask(box.holders[writer], box.blob, blob, box.offset))
        shards.append((blob.name, box.offset, box.shape, writer))
    return Merged(tree, merger.blobs, merger.views, shards, tasks)


def is_merged_whole(node: Node) -> bool:
    """Whether `merge` compares the node with other ranks' as one value, and keeps it as it is."""
    return type(_structure(node)) is bytes and not nodes.has_tensors(node)


def _grouped(held: _NodesByRank, key: Callable[[int], Hashable]) -> list[_NodesByRank]:
    groups: dict[Hashable, _NodesByRank] = collections.defaultdict(dict)
    for rank, node in held.items():
        groups[key(rank)][rank] = node
    return list(groups.values())


def _structure(node: Node) -> Hashable:
    """Returns a key that nodes share if they can be merged child by child. For a node that cannot
    be merged so, the key is its whole value."""
    kind = kind_of(node)
    if kind in (nodes.SUBTYPE, nodes.RECORD, nodes.STATE_OF):
        return kind, node[1][1]
    if kind in ("map", nodes.PER_RANK) or kind in nodes.WRAPPERS:
        return kind
    if kind in ("list", "tuple") and any(type(child) is tuple for child in node[1]):
        return kind, len(node[1])
    return to_bytes(node)


class _Merger:
    def __init__(self, offers: list[Offer]) -> None:
        self._offers = offers
        self.blobs: list[Blob] = []
        self.views: list[tuple[str, str]] = []
        self.boxes: list[_Box] = []
        self._names: set[str] = set()
        # The name of each blob so far, by the pieces that it is made of.
        self._stored: dict[Hashable, str] = {}
        # By shape and fingerprint, the ranks that have staged such a piece, and its index on each.
        self._writers: dict[Hashable, dict[int, int]] = collections.defaultdict(dict)
        for rank, offer in enumerate(offers):
            for pieces in offer.pieces.values():
                for piece in pieces:
                    if piece.fingerprint and piece.can_write:
                        self._writers[piece.shape, piece.fingerprint][rank] = piece.piece

    def merge(self, held: _NodesByRank, scope: int, flags: _Flags) -> Node:
        """Merges the ranks' nodes at one path. `scope` masks the ranks with its container."""
        groups = _grouped(held, lambda rank: self._grouping_key(rank, held[rank]))
        may_have_gaps = flags.may_have_gaps or len(groups) > 1
        values: list[Node] = []
        holders = []
        for group in groups:
            for ranks, make in self._variants(group, may_have_gaps):
                values.append(make(_Flags(flags.is_secondary or bool(values), may_have_gaps)))
                holders.append(mask_of(ranks))
        return Alternatives(values, holders, scope, len(self._offers)).node()

    def add_attachments(self) -> None:
        """Adds rank 0's files, which its tree does not mention."""
        offer = self._offers[0]
        for blob in offer.blobs.values():
            if blob.type_name == nodes.FILE_TYPE:
                self._add(blob, {(p.offset, p.shape): {0: p} for p in offer.pieces[blob.name]})

    def _grouping_key(self, rank: int, node: Node) -> Hashable:
        if kind_of(node) != "tensor":
            return _structure(node)
        blob, pieces = self._tensor(rank, node)
        if blob.name in self._offers[rank].sharded:
            return blob.dtype, blob.shape, "sharded"
        return blob.dtype, blob.shape, 0 in blob.shape or pieces[0].fingerprint or (rank,)

    def _tensor(self, rank: int, leaf: Node) -> tuple[Blob, list[OfferedPiece]]:
        offer = self._offers[rank]
        name = offer.views.get(leaf[1], leaf[1])
        return offer.blobs[name], offer.pieces[name]

    def _variants(self, held: _NodesByRank, may_have_gaps: bool) -> list[_Variant]:
        kind = kind_of(next(iter(held.values())))
        if kind == "tensor":
            return self._tensor_variants(held, may_have_gaps)
        return [(held, partial(self._map if kind == "map" else self._branch, held))]

    def _branch(self, held: _NodesByRank, flags: _Flags) -> Node:
        first, scope = next(iter(held.values())), mask_of(held)
        kind = kind_of(first)
        if kind == nodes.PER_RANK:
            return self._per_rank(held, flags)
        if is_merged_whole(first):
            return first
        if kind == nodes.OPTIMIZER:
            held = dict(zip(held, renumber_across_ranks(list(held.values())), strict=True))
        children = []
        for index in range(len(first[1])):
            column = {r: node[1][index] for r, node in held.items() if node[1][index] is not ABSENT}
            children.append(self.merge(column, scope, flags))
        return (kind, children)

    def _map(self, held: _NodesByRank, flags: _Flags) -> Node:
        keys: dict[bytes, _NodesByRank] = collections.defaultdict(dict)
        values: dict[bytes, _NodesByRank] = collections.defaultdict(dict)
        orders = []
        for rank, node in held.items():
            orders.append([to_bytes(key) for key in node[1][::2]])
            for text, key, value in zip(orders[-1], node[1][::2], node[1][1::2], strict=True):
                keys[text][rank], values[text][rank] = key, value
        scope = mask_of(held)
        children: list[Node] = []
        position = {text: index for index, text in enumerate(union_of(orders))}
        for text in position:
            key = next(iter(keys[text].values()))
            if type(key) is tuple:
                key = self.merge(keys[text], mask_of(keys[text]), flags)
            children += key, self.merge(values[text], scope, flags)
        is_in_order = all(order == sorted(order, key=position.__getitem__) for order in orders)
        if is_in_order or any(map(nodes.has_tensors, children[::2])):
            return ("map", children)
        # Record each rank's order of keys, which may matter, as it does in an LRU cache.
        own_orders = {rank: ("list", node[1][::2]) for rank, node in held.items()}
        return (nodes.KEY_ORDER, [("map", children), self.merge(own_orders, scope, flags)])

    def _per_rank(self, held: _NodesByRank, flags: _Flags) -> Node:
        size, alone = len(self._offers), dataclasses.replace(flags, may_have_gaps=True)
        values = [
            self.merge({rank: held[rank][1][0][1][0]}, 1 << rank, alone)
            if rank in held
            else absent_rank_node(rank, size)
            for rank in range(size)
        ]
        return (nodes.PER_RANK, [("list", values)])

    def _tensor_variants(self, held: _NodesByRank, may_have_gaps: bool) -> list[_Variant]:
        """Groups the ranks by the values that they hold of one tensor.

        The first holder of each box defines its values. A rank that has other values for one of
        those boxes saves its own boxes as a Part.
        """
        blob, _ = self._tensor(*next(iter(held.items())))
        boxes: dict[tuple[Shape, Shape], dict[int, OfferedPiece]] = {}
        agreeing, differing = dict(held), {}
        for rank, leaf in held.items():
            for piece in self._tensor(rank, leaf)[1]:
                holders = boxes.setdefault((piece.offset, piece.shape), {})
                first = next(iter(holders.values()), piece)
                is_same = piece.fingerprint is not None and piece.fingerprint == first.fingerprint
                if first is piece or is_same or 0 in piece.shape:
                    holders[rank] = piece
                else:
                    differing[rank] = agreeing.pop(rank, leaf)

        covered, whole = sum(math.prod(shape) for _, shape in boxes), math.prod(blob.shape)
        if covered != whole:
            if not may_have_gaps:
                raise UnsupportedError(_tiling_error(blob, covered, len(self._offers)))
            agreeing, differing = {}, held
        variants: list[_Variant] = []
        if agreeing:
            variants.append((agreeing, partial(self._whole, held, boxes)))
        for group in _grouped(differing, lambda rank: self._boxes_key(rank, held[rank])):
            variants.append((group, partial(self._part, group)))
        return variants

    def _boxes_key(self, rank: int, leaf: Node) -> Hashable:
        pieces = self._tensor(rank, leaf)[1]
        return tuple((p.offset, p.shape, p.fingerprint or rank) for p in pieces)

    def _whole(
        self,
        held: _NodesByRank,
        boxes: dict[tuple[Shape, Shape], dict[int, OfferedPiece]],
        flags: _Flags,
    ) -> Node:
        rank, leaf = next(iter(held.items()))
        blob = self._tensor(rank, leaf)[0]._replace(name=self._name(rank, leaf[1], flags))
        # Tied tensors have the same pieces.
        pieces = tuple((min(holders), holders[min(holders)].piece) for holders in boxes.values())
        first_name = self._stored.setdefault(pieces, blob.name) if pieces else blob.name
        if first_name != blob.name:
            self.views.append((blob.name, first_name))
        else:
            self._add(blob, boxes)
        return ("tensor", blob.name)

    def _part(self, held: _NodesByRank, flags: _Flags) -> Node:
        rank, leaf = next(iter(held.items()))
        blob, pieces = self._tensor(rank, leaf)
        leaves = []
        for index, piece in enumerate(pieces):
            own = blob._replace(name=self._name(rank, leaf[1], flags), shape=piece.shape)
            holders = {each: self._tensor(each, node)[1][index] for each, node in held.items()}
            self._add(own, {((0,) * len(piece.shape), piece.shape): holders})
            leaves.append(("tensor", own.name))
        return nodes.part_of(leaves, blob.dtype, blob.shape, [piece.offset for piece in pieces])

    def _name(self, rank: int, name: str, flags: _Flags) -> str:
        return nodes.claim_name(f"rank{rank}:{name}" if flags.is_secondary else name, self._names)

    def _add(self, blob: Blob, boxes: dict[tuple[Shape, Shape], dict[int, OfferedPiece]]) -> None:
        for (offset, shape), holders in boxes.items():
            if 0 not in shape:
                pieces = {rank: piece.piece for rank, piece in holders.items() if piece.can_write}
                # A rank with the same values may have them at another place of its tree.
                fingerprint = next(iter(holders.values())).fingerprint
                pieces = pieces or self._writers[shape, fingerprint]
                self.boxes.append(_Box(len(self.blobs), offset, shape, pieces))
        self.blobs.append(blob)


def _tiling_error(blob: Blob, covered: int, world_size: int) -> str:
    whole = math.prod(blob.shape)
    if covered > whole:
        cause = "the ranks' boxes of it overlap"
    elif world_size == 1:
        cause = "other ranks hold parts of it; use a Run"
    else:
        cause = f"the ranks' boxes cover only {covered:,} of its {whole:,} elements"
    return f"cannot save {blob.name!r}: {cause}"
