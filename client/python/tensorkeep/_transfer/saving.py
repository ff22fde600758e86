"""Saves one checkpoint, from one rank or from many."""

import collections
import contextlib
import threading
from collections.abc import Callable
from typing import Any

from tensorkeep import _native
from tensorkeep._client import Checkpoint
from tensorkeep._history import History
from tensorkeep._ranks.fingerprints import fingerprints_of
from tensorkeep._ranks.group import Ranks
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
from tensorkeep._state.nodes import Blob, Span
from tensorkeep._state.save.snapshot import Snapshot
from tensorkeep._transfer.previous import Previous
from tensorkeep._transfer.staging import Staging


class Save:
    """One save. The constructor stages this rank's tensors, and `send` may then run on any thread.

    With `copy`, staging copies the tensors; otherwise they must not change until `send` returns.
    Several ranks first exchange one short message each, to find which of them have the same large
    tensors. The full comparison is left to `send`.
    """

    def __init__(self, snapshot: Snapshot, ranks: Ranks, staging: Staging, copy: bool) -> None:
        self._snapshot, self._ranks, self._staging, self._is_copy = snapshot, ranks, staging, copy
        self._failure: Exception | None = None
        self._cancellation, self._is_cancelled = _native.Cancellation(), False
        # Held while the C++ client may read the staged memory.
        self._reading = threading.Lock()
        self._offer: Offer | None = None
        # The staged memory of each piece, by the piece's index.
        self._spans: dict[int, Span] = {}
        # The blobs that this rank has written, and the memory of its shards.
        self._written: tuple[list[Blob], list[Span]] = [], []
        if ranks.size == 1:
            self._stage([None] * len(snapshot.pieces), list(range(len(snapshot.pieces))), copy)
        else:
            fingerprints, staged = self._divide_replicated()
            try:
                self._stage(fingerprints, staged, copy)
            except Exception as error:
                # `send` raises this on all ranks, in its first collective step.
                self._failure = error
        if copy:
            snapshot.pieces = []

    def _divide_replicated(self) -> tuple[Fingerprints, list[int]]:
        """Returns all pieces' fingerprints, and the indices of those that this rank stages."""
        pieces = self._snapshot.pieces
        own: list[tuple[Fingerprints, ReplicatedPieces]] = []

        def describe() -> bytes:
            fingerprints = fingerprints_of(pieces, self._ranks.size)
            own.append((fingerprints, ReplicatedPieces(pieces, fingerprints)))
            return own[0][1].digest

        def compare(digests: list[bytes]) -> list[tuple[int, int]]:
            """Returns each rank's position among those with its digest, and their count."""
            counts: collections.Counter[bytes] = collections.Counter()
            positions = []
            for digest in digests:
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

    def cancel(self, timeout: float | None) -> bool:
        """Makes `send` raise CancelledError, unless it commits first. Returns whether it has
        stopped reading the staging buffer within `timeout` seconds."""
        self._is_cancelled = True
        self._cancellation.cancel()
        if has_stopped := self._reading.acquire(timeout=-1 if timeout is None else timeout):
            self._reading.release()
        return has_stopped

    def fail(self, error: Exception) -> None:
        """Makes `send` raise this on all ranks, without contacting the server, unless the save has
        been cancelled."""
        if not self._is_cancelled:
            self._failure = error

    def send(
        self,
        client: _native.Client,
        name: str,
        options: _native.SaveOptions,
        history: History,
        replace: bool = True,
        planner: Planner | None = None,
        ranks: Ranks | None = None,
        previous: Previous | None = None,
    ) -> Checkpoint:
        """Writes and commits the checkpoint, on the terms of the leader's `history`.

        `replace` is passed to `History.options_for_save`. `planner` is that of earlier saves.
        Another thread than the constructor's must pass `ranks` of its own. With `previous`, only
        the differences from that are sent, and it then takes a copy of this save's values.
        """

        def terms() -> _native.SaveOptions:
            return history.options_for_save(client, name, options, replace)

        def record(result: dict[str, Any]) -> Checkpoint:
            return history.record_commit(client, result)

        if previous:
            options = previous.added_to(options)
        with self._cancellation:
            if self._offer is None and self._failure is None:
                stored = record(self._send_whole(client, name, terms()))
            else:
                ranks, planner = ranks or self._ranks, planner or Planner()
                stored = self._send_shards(client, name, options, terms, record, planner, ranks)
        # The checkpoint is stored, so a lack of memory only makes the next save send more.
        with self._reading, contextlib.suppress(MemoryError, OSError):
            if previous and not self._is_cancelled:
                previous.keep(*self._written)
        return stored

    def _send_whole(
        self, client: _native.Client, name: str, options: _native.SaveOptions
    ) -> dict[str, Any]:
        snapshot, spans = self._snapshot, list(self._spans.values())
        contents = _native.Contents(snapshot.blobs, snapshot.views, [], spans, snapshot.tree)
        self._written = snapshot.blobs, spans
        if not self._is_copy:
            return client.save(name, contents, options)
        # In steps, so that `cancel` need not wait while the upload is aborted.
        with contextlib.closing(client.begin(name, contents, options)) as upload:
            with self._reading:
                upload.write_all(contents, options)
            return upload.commit()

    def _send_shards(
        self,
        client: _native.Client,
        name: str,
        options: _native.SaveOptions,
        terms: Callable[[], _native.SaveOptions],
        record: Callable[[dict[str, Any]], Checkpoint],
        planner: Planner,
        ranks: Ranks,
    ) -> Checkpoint:
        begun: list[_native.Upload] = []

        def offer() -> Offer:
            if self._failure is not None:
                raise self._failure
            assert self._offer is not None
            return self._offer

        def begin(contents: _native.Contents, shards_from: str) -> _native.Upload:
            with_terms = terms()
            with_terms.shards_from = shards_from
            begun.append(client.begin(name, contents, with_terms))
            return begun[0]

        def write(upload_id: str, tasks: list[WriteTask]) -> None:
            spans: list[Span] = [(t.blob.name, t.offset, *self._spans[t.piece][2:]) for t in tasks]
            self._written = list({t.blob_index: t.blob for t in tasks}.values()), spans
            with self._reading:
                write_share(client.join(upload_id), ranks.rank, tasks, spans, options)

        try:
            upload_id, tasks = planner.begin(ranks, offer, begin)
            return ranks.agree(
                lambda: write(upload_id, tasks),
                lambda _: record(begun[0].commit()),
            )
        finally:
            for upload in begun:
                upload.close()
