"""What each rank tells the leader about its state, and what it is told to write."""

from typing import NamedTuple

from tensorkeep._ranks.fingerprints import fingerprints_of
from tensorkeep._state.nodes import Blob, Node, Shape
from tensorkeep._state.snapshot import Piece, Snapshot


class Offered(NamedTuple):
    """A piece without its values."""

    # Its index among the snapshot's pieces.
    piece: int
    offset: Shape
    shape: Shape
    # None if it is not worth comparing. It then counts as unlike any other.
    fingerprint: bytes | None


class Offer(NamedTuple):
    """A snapshot without its values."""

    tree: Node
    # Both by name.
    blobs: dict[str, Blob]
    pieces: dict[str, list[Offered]]
    aliases: dict[str, str]
    sharded: set[str]


class Task(NamedTuple):
    """A rank is to write one of its pieces as a box of one of the checkpoint's blobs."""

    piece: int
    blob: int
    offset: Shape


def offer_of(snapshot: Snapshot, compare: bool) -> Offer:
    """Without `compare`, as for a job of one rank, no values are read."""
    count = len(snapshot.pieces)
    fingerprints = fingerprints_of(snapshot.pieces) if compare else [None] * count
    pieces: dict[str, list[Offered]] = {blob.name: [] for blob in snapshot.blobs}
    for index, (blob, offset, data, _) in enumerate(snapshot.pieces):
        shape = blob.shape if offset is None else tuple(data.shape)
        start = offset or (0,) * len(shape)
        pieces[blob.name].append(Offered(index, start, shape, fingerprints[index]))
    blobs = {blob.name: blob for blob in snapshot.blobs}
    return Offer(snapshot.tree, blobs, pieces, dict(snapshot.aliases), snapshot.sharded)


def pieces_to_write(snapshot: Snapshot, blobs: list[Blob], tasks: list[Task]) -> list[Piece]:
    return [
        Piece(blobs[task.blob], task.offset, snapshot.pieces[task.piece].data) for task in tasks
    ]
