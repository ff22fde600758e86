"""Saves one checkpoint, from one rank or from many."""

import collections

from tensorkeep import _native
from tensorkeep._client import Checkpoint
from tensorkeep._history import History
from tensorkeep._ranks.fingerprints import fingerprints_of
from tensorkeep._ranks.group import Ranks, require_same
from tensorkeep._ranks.offers import (
    Fingerprints,
    Offer,
    ReplicatedPieces,
    WriteTask,
    offer_of,
    write_share,
)
from tensorkeep._ranks.planning import Planner
from tensorkeep._state.live.gc_pause import gc_paused
from tensorkeep._state.nodes import Span
from tensorkeep._state.save.snapshot import Snapshot
from tensorkeep._transfer.staging import Staging


class Save:
    """One save. The constructor stages this rank's tensors, and `send` may then run on any thread.

    With `copy`, staging copies the tensors; otherwise they must not change until `send` returns.
    Several ranks first exchange one short message each, to find which of them have the same large
    tensors. They must agree on `name`, if it is given. The full comparison is left to `send`.
    """

    def __init__(
        self, snapshot: Snapshot, ranks: Ranks, staging: Staging, copy: bool, name: str = ""
    ) -> None:
        self._snapshot, self._ranks, self._staging = snapshot, ranks, staging
        self._failure: Exception | None = None
        self._offer: Offer | None = None
        # The staged memory of each piece, by the piece's index.
        self._spans: dict[int, Span] = {}
        if ranks.size == 1:
            self._stage([None] * len(snapshot.pieces), list(range(len(snapshot.pieces))), copy)
        else:
            fingerprints, staged = self._divide_replicated(name)
            try:
                self._stage(fingerprints, staged, copy)
            except Exception as error:
                # `send` raises this on all ranks, in its first collective step.
                self._failure = error
        if copy:
            snapshot.pieces = []

    def _divide_replicated(self, name: str) -> tuple[Fingerprints, list[int]]:
        """Returns all pieces' fingerprints, and the indices of those that this rank stages."""
        pieces = self._snapshot.pieces
        own: list[tuple[Fingerprints, ReplicatedPieces]] = []

        def describe() -> tuple[str, bytes]:
            fingerprints = fingerprints_of(pieces, self._ranks.size)
            own.append((fingerprints, ReplicatedPieces(pieces, fingerprints)))
            return name, own[0][1].digest

        def compare(described: list[tuple[str, bytes]]) -> list[tuple[int, int]]:
            """Returns each rank's position among those with its digest, and their count."""
            require_same([name for name, _ in described], "saves", "step")
            counts: collections.Counter[bytes] = collections.Counter()
            positions = []
            for _, digest in described:
                positions.append((counts[digest], digest))
                counts[digest] += 1
            return [(position, counts[digest]) for position, digest in positions]

        position, replica_count = self._ranks.deal(describe, compare)
        [(fingerprints, replicated)] = own
        return fingerprints, sorted(replicated.staged_by(position, replica_count))

    @gc_paused()
    def _stage(self, fingerprints: Fingerprints, staged: list[int], copy: bool) -> None:
        snapshot = self._snapshot
        if self._ranks.size > 1 or snapshot.sharded:
            self._offer = offer_of(snapshot, fingerprints, set(staged))
        spans = self._staging.spans([snapshot.pieces[i] for i in staged], copy_all=copy)
        self._spans = dict(zip(staged, spans, strict=True))

    def send(
        self,
        client: _native.Client,
        name: str,
        options: _native.SaveOptions,
        history: History,
        replace: bool = True,
        planner: Planner | None = None,
    ) -> Checkpoint:
        """Writes and commits the checkpoint, on the terms of the leader's `history`.

        `replace` is passed to `History.options_for_save`. `planner` is that of earlier saves.
        """
        snapshot, ranks = self._snapshot, self._ranks
        if self._offer is None and self._failure is None:
            spans = list(self._spans.values())
            contents = _native.Contents(snapshot.blobs, snapshot.views, [], spans, snapshot.tree)
            options = history.options_for_save(client, name, options, replace)
            return history.record_commit(client, client.save(name, contents, options))

        begun: list[_native.Upload] = []

        def offer() -> Offer:
            if self._failure is not None:
                raise self._failure
            assert self._offer is not None
            return self._offer

        def begin(contents: _native.Contents, shards_from: str) -> _native.Upload:
            terms = history.options_for_save(client, name, options, replace)
            terms.shards_from = shards_from
            begun.append(client.begin(name, contents, terms))
            return begun[0]

        def write(upload_id: str, tasks: list[WriteTask]) -> None:
            spans: list[Span] = [(t.blob.name, t.offset, *self._spans[t.piece][2:]) for t in tasks]
            write_share(client.join(upload_id), ranks.rank, tasks, spans, options)

        try:
            upload_id, tasks = (planner or Planner()).begin(ranks, offer, begin)
            return ranks.agree(
                lambda: write(upload_id, tasks),
                lambda _: history.record_commit(client, begun[0].commit()),
            )
        finally:
            for upload in begun:
                upload.close()
