"""Which rank writes what, and the one manifest that all their snapshots make."""

import collections
import dataclasses
import heapq
import math

from tensorkeep import _native
from tensorkeep._state.nodes import Blob, Shape, Shard
from tensorkeep._state.snapshot import Piece, Snapshot
from tensorkeep.errors import InputError

# A rank's snapshot without its values, and the boxes of those.
Offer = tuple[Snapshot, list[tuple[str, Shape, Shape]]]


def _may_differ(piece: Piece) -> bool:
    """Under DDP, running statistics differ between ranks until rank 0's replace the others."""
    return piece.blob.is_buffer or (len(piece.blob.shape) <= 1 and piece.data.nbytes < 2**16)


def share_of(snapshot: Snapshot, rank: int, size: int) -> list[Piece]:
    """The pieces that this rank writes. Each rank deals out the replicated ones alike."""
    if size == 1:
        return snapshot.pieces
    share, replicated = [], []
    for piece in snapshot.pieces:
        if piece.offset is not None or piece.blob.name in snapshot.own_names:
            share.append(piece)
        elif not _may_differ(piece):
            replicated.append(piece)
        elif rank == 0:
            share.append(piece)
    loads = [(0, each) for each in range(size)]
    for piece in sorted(replicated, key=lambda piece: (-piece.data.nbytes, piece.blob.name)):
        load, writer = loads[0]
        heapq.heapreplace(loads, (load + piece.data.nbytes, writer))
        if writer == rank:
            share.append(piece)
    return share


def offer_of(snapshot: Snapshot, share: list[Piece], rank: int) -> Offer:
    boxes = [
        (blob.name, offset or (0,) * data.ndim, tuple(data.shape)) for blob, offset, data in share
    ]
    return dataclasses.replace(
        snapshot, pieces=[], tree=snapshot.tree if rank == 0 else None
    ), boxes


def choose_writers(boxes_by_rank: list[list[tuple[str, Shape, Shape]]]) -> list[Shard]:
    """Gives a box that several ranks hold to the one that has least to do."""
    holders = collections.defaultdict(list)
    for rank, boxes in enumerate(boxes_by_rank):
        for box in boxes:
            if 0 not in box[2]:
                holders[box].append(rank)
    loads = [0] * len(boxes_by_rank)
    shards = []
    for box, ranks in holders.items():
        writer = min(ranks, key=loads.__getitem__)
        loads[writer] += math.prod(box[2])
        shards.append((*box, writer))
    return shards


def _common(snapshot: Snapshot) -> set[object]:
    blobs = {blob[:3] for blob in snapshot.blobs if blob.name not in snapshot.own_names}
    aliases = {alias for alias in snapshot.aliases if alias[0] not in snapshot.own_names}
    return {*blobs, *aliases, f"{len(snapshot.per_rank)} PerRank values"}


def merge(offers: list[Offer]) -> tuple[list[Blob], _native.Contents]:
    """Plain values outside any PerRank are rank 0's."""
    first = offers[0][0]
    blobs, aliases, common = list(first.blobs), list(first.aliases), _common(first)
    for rank, (other, _) in enumerate(offers[1:], 1):
        if differences := sorted(map(str, common ^ _common(other))):
            raise InputError(
                f"the states of ranks 0 and {rank} differ in {', '.join(differences[:4])}; "
                "wrap what belongs to one rank in tensorkeep.PerRank"
            )
        blobs += (blob for blob in other.blobs if blob.name in other.own_names)
        aliases += (alias for alias in other.aliases if alias[0] in other.own_names)
        for values, more in zip(first.per_rank, other.per_rank, strict=True):
            values += more
    shards = choose_writers([boxes for _, boxes in offers])
    return blobs, _native.Contents(blobs, aliases, shards, [], first.tree)
