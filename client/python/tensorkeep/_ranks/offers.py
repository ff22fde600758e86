"""What each rank tells the leader about its state, and what it is told to write."""

import hashlib
import heapq
from collections.abc import Container
from typing import NamedTuple

from tensorkeep._state.nodes import Blob, Node, Shape
from tensorkeep._state.save.snapshot import Piece, Snapshot

# Each rank keeps a copy of a smaller piece, since counts and losses often differ between ranks.
_MIN_DIVIDED_BYTES = 2**16

Fingerprints = list[bytes | None]


class OfferedPiece(NamedTuple):
    """A piece without its values."""

    # Its index among the snapshot's pieces.
    piece: int
    offset: Shape
    shape: Shape
    # None if it is not worth comparing. It then counts as unlike any other.
    fingerprint: bytes | None
    # Whether this rank will have its values at hand. If not, a rank with the same ones will.
    can_write: bool


class Offer(NamedTuple):
    """A snapshot without its values."""

    tree: Node
    # Both by name.
    blobs: dict[str, Blob]
    pieces: dict[str, list[OfferedPiece]]
    views: dict[str, str]
    sharded: set[str]


class WriteTask(NamedTuple):
    """A rank is to write one of its pieces as a box of one of the checkpoint's blobs."""

    piece: int
    blob: int
    offset: Shape


class ReplicatedPieces:
    """The large pieces of a rank that others may have too. Ranks with equal hands, such as all
    under DDP, deal them out, so that a save in the background copies each only once."""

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
        """The indices of the pieces that one of so many ranks with this hand keeps at hand."""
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
    """By default, all pieces are at hand."""
    pieces: dict[str, list[OfferedPiece]] = {blob.name: [] for blob in snapshot.blobs}
    for index, (blob, offset, data, _) in enumerate(snapshot.pieces):
        shape = blob.shape if offset is None else tuple(data.shape)
        start, can_write = offset or (0,) * len(shape), staged is None or index in staged
        pieces[blob.name].append(OfferedPiece(index, start, shape, fingerprints[index], can_write))
    blobs = {blob.name: blob for blob in snapshot.blobs}
    return Offer(snapshot.tree, blobs, pieces, dict(snapshot.views), snapshot.sharded)


def pieces_to_write(snapshot: Snapshot, blobs: list[Blob], tasks: list[WriteTask]) -> list[Piece]:
    return [
        Piece(blobs[task.blob], task.offset, snapshot.pieces[task.piece].data) for task in tasks
    ]
