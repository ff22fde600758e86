"""One save, by any number of ranks."""

from tensorkeep import _native
from tensorkeep._client import Checkpoint
from tensorkeep._history import History
from tensorkeep._ranks.group import Ranks, require_same
from tensorkeep._ranks.merging import merge
from tensorkeep._ranks.offers import Offer, Task, offer_of, pieces_to_write
from tensorkeep._state.nodes import Blob
from tensorkeep._state.snapshot import Snapshot
from tensorkeep._transfer.staging import Staging


class Save:
    """Making one has the ranks compare their states and share out the writing, and then borrows
    this rank's values, or copies them. `send` may then run on any thread.

    The ranks must agree on `name`, if it is given.
    """

    def __init__(
        self, snapshot: Snapshot, ranks: Ranks, staging: Staging, copy: bool, name: str = ""
    ) -> None:
        self._ranks, self._staging = ranks, staging
        # The leader's description of the whole checkpoint, unless one snapshot is that already.
        self._contents: _native.Contents | None = None
        self._failure: Exception | None = None
        self._blobs, share = snapshot.blobs, snapshot.pieces
        if ranks.size > 1 or snapshot.sharded:
            self._blobs, tasks = ranks.agree(
                lambda: (name, offer_of(snapshot, compare=ranks.size > 1)), self._merge
            )
            share = pieces_to_write(snapshot, self._blobs, tasks[ranks.rank])
        self._is_merged = self._blobs is not snapshot.blobs
        try:
            self._spans = staging.spans(share, copy_all=copy)
        except Exception as error:
            if ranks.size == 1:
                raise
            # The other ranks hear of it when they next meet.
            self._failure = error
        self._snapshot = snapshot
        if copy:
            snapshot.pieces = []

    def _merge(self, offers: list[tuple[str, Offer]]) -> tuple[list[Blob], list[list[Task]]]:
        require_same([name for name, _ in offers], "saves", "step")
        self._contents, blobs, tasks = merge([offer for _, offer in offers])
        return blobs, tasks

    def send(
        self,
        client: _native.Client,
        name: str,
        options: _native.SaveOptions,
        history: History,
        replace: bool = True,
    ) -> Checkpoint:
        """Saves on the terms of the leader's history. `replace` is as for History.prepare."""
        snapshot, ranks = self._snapshot, self._ranks
        if not self._is_merged:
            contents = _native.Contents(
                snapshot.blobs, snapshot.aliases, [], self._spans, snapshot.tree
            )
            options = history.prepare(client, name, options, replace)
            return history.committed(client, client.save(name, contents, options))

        begun: list[_native.Upload] = []

        def check() -> None:
            if self._failure is not None:
                raise self._failure

        def begin(_: object) -> str:
            assert self._contents is not None
            terms = history.prepare(client, name, options, replace)
            begun.append(client.begin(name, self._contents, terms))
            return begun[0].id

        try:
            upload_id = ranks.agree(check, begin)
            return ranks.agree(
                lambda: client.join(upload_id).write(
                    _native.Contents(self._blobs, [], [], self._spans, None), ranks.rank, options
                ),
                lambda _: history.committed(client, begun[0].commit()),
            )
        finally:
            for upload in begun:
                upload.close()
