"""Saves one checkpoint, from one rank or from many."""

from tensorkeep import _native
from tensorkeep._client import Checkpoint
from tensorkeep._history import History
from tensorkeep._ranks.fingerprints import fingerprints_of
from tensorkeep._ranks.group import Ranks, require_same
from tensorkeep._ranks.merging import merge
from tensorkeep._ranks.offers import Fingerprints, Offer, ReplicatedPieces, WriteTask, offer_of
from tensorkeep._state.live.gc_pause import gc_paused
from tensorkeep._state.nodes import Blob, Span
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
        pieces, rank = self._snapshot.pieces, self._ranks.rank
        own: list[tuple[Fingerprints, ReplicatedPieces]] = []

        def describe() -> tuple[str, bytes]:
            fingerprints = fingerprints_of(pieces, self._ranks.size)
            own.append((fingerprints, ReplicatedPieces(pieces, fingerprints)))
            return name, own[0][1].digest

        def compare(described: list[tuple[str, bytes]]) -> list[bytes]:
            require_same([name for name, _ in described], "saves", "step")
            return [digest for _, digest in described]

        digests = self._ranks.agree(describe, compare)
        [(fingerprints, replicated)] = own
        position, replica_count = (
            digests[:rank].count(replicated.digest),
            digests.count(replicated.digest),
        )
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
    ) -> Checkpoint:
        """Writes and commits the checkpoint, on the terms of the leader's `history`.

        `replace` is passed to `History.options_for_save`.
        """
        snapshot, ranks = self._snapshot, self._ranks
        if self._offer is None and self._failure is None:
            spans = list(self._spans.values())
            contents = _native.Contents(snapshot.blobs, snapshot.views, [], spans, snapshot.tree)
            options = history.options_for_save(client, name, options, replace)
            return history.record_commit(client, client.save(name, contents, options))

        begun: list[_native.Upload] = []
        tasks_by_rank: list[list[WriteTask]] = []

        def offer() -> Offer:
            if self._failure is not None:
                raise self._failure
            assert self._offer is not None
            return self._offer

        def begin(offers: list[Offer]) -> tuple[str, list[Blob]]:
            merged = merge(offers)
            tasks_by_rank.extend(merged.tasks)
            terms = history.options_for_save(client, name, options, replace)
            begun.append(client.begin(name, merged.contents, terms))
            return begun[0].id, merged.blobs

        def write(upload_id: str, blobs: list[Blob], tasks: list[WriteTask]) -> None:
            spans: list[Span] = [
                (blobs[t.blob].name, t.offset, *self._spans[t.piece][2:]) for t in tasks
            ]
            contents = _native.Contents(blobs, [], [], spans, None)
            client.join(upload_id).write(contents, ranks.rank, options)

        try:
            upload_id, blobs = ranks.agree(offer, begin)
            tasks = ranks.scatter(tasks_by_rank)
            return ranks.agree(
                lambda: write(upload_id, blobs, tasks),
                lambda _: history.record_commit(client, begun[0].commit()),
            )
        finally:
            for upload in begun:
                upload.close()
