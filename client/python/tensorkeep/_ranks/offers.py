"""Offers, in which each rank describes its snapshot to the leader, and the resulting tasks."""

import hashlib
import heapq
from collections.abc import Container
from typing import NamedTuple

from tensorkeep import _native
from tensorkeep._state.nodes import Blob, Node, Shape, Span
from tensorkeep._state.save.snapshot import Piece, Snapshot

# Every rank stages the pieces below this size, since counts and losses often differ between ranks.
_MIN_DIVIDED_BYTES = 2**16

Fingerprints = list[bytes | None]


class OfferedPiece(NamedTuple):
    """Describes a piece, without its data."""

    # The piece's index in `Snapshot.pieces`.
    piece: int
    offset: Shape
    shape: Shape
    # None if no other rank can hold the piece. It then counts as different from every other.
    fingerprint: bytes | None
    # Whether this rank has staged the piece. If not, a rank with the same values has.
    can_write: bool


class Offer(NamedTuple):
    """Describes a snapshot, without its tensors' data."""

    tree: Node
    # `blobs` and `pieces` are keyed by the blob's name.
    blobs: dict[str, Blob]
    pieces: dict[str, list[OfferedPiece]]
    views: dict[str, str]
    sharded: set[str]


class WriteTask(NamedTuple):
    """Tells a rank to write one of its pieces as a shard of a blob."""

    # The piece's index in the rank's snapshot, and the blob's in the checkpoint.
    piece: int
    blob_index: int
    blob: Blob
    offset: Shape


class ReplicatedPieces:
    """The large pieces of one rank that other ranks may hold too.

    Ranks with the same `digest`, such as all ranks under DDP, divide these pieces among themselves,
    so that a background save copies each only once.
    """

    def __init__(self, pieces: list[Piece], fingerprints: Fingerprints) -> None:
        self._count = len(pieces)
        self._entries = sorted(
            (-data.nbytes, blob.name, offset or (), tuple(data.shape), fingerprint, index)
            for index, (blob, offset, data, _) in enumerate(pieces)
            if (fingerprint := fingerprints[index])
            and data.nbytes >= _MIN_DIVIDED_BYTES
            and not blob.is_buffer
        )
        self.digest = hashlib.sha256(
            repr([entry[:-1] for entry in self._entries]).encode()
        ).digest()

    def staged_by(self, position: int, replica_count: int) -> set[int]:
        """Returns the indices of the pieces that a rank stages: its share of the replicated ones,
        and all others. The rank is at `position` among the `replica_count` ranks with this
        digest."""
        kept = set(range(self._count))
        loads = [(0, each) for each in range(replica_count)]
        for entry in self._entries:
            load, assignee = loads[0]
            heapq.heapreplace(loads, (load - entry[0], assignee))
            if assignee != position:
                kept.remove(entry[-1])
        return kept


def offer_of(
    snapshot: Snapshot, fingerprints: Fingerprints, staged: Container[int] | None = None
) -> Offer:
    """`staged` has the indices of the pieces that this rank can write. None means all of them."""
    pieces: dict[str, list[OfferedPiece]] = {blob.name: [] for blob in snapshot.blobs}
    for index, (blob, offset, data, _) in enumerate(snapshot.pieces):
        shape = blob.shape if offset is None else tuple(data.shape)
        start, can_write = offset or (0,) * len(shape), staged is None or index in staged
        pieces[blob.name].append(OfferedPiece(index, start, shape, fingerprints[index], can_write))
    blobs = {blob.name: blob for blob in snapshot.blobs}
    return Offer(snapshot.tree, blobs, pieces, dict(snapshot.views), snapshot.sharded)


def pieces_to_write(snapshot: Snapshot, tasks: list[WriteTask]) -> list[Piece]:
    return [Piece(task.blob, task.offset, snapshot.pieces[task.piece].data) for task in tasks]


def write_share(
    upload: _native.Upload,
    rank: int,
    tasks: list[WriteTask],
    spans: list[Span],
    options: _native.SaveOptions,
) -> None:
    """Writes a rank's shards, whose memory `spans` has, knowing only their blobs."""
    blobs = {task.blob_index: task.blob for task in tasks}
    contents = _native.Contents(list(blobs.values()), [], [], spans, None)
    upload.write(contents, list(blobs), rank, options)
