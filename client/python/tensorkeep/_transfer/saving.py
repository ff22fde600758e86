"""One save, by any number of ranks."""

from tensorkeep import _native
from tensorkeep._client import Checkpoint
from tensorkeep._history import History
from tensorkeep._ranks.group import Ranks
from tensorkeep._ranks.sharing import Offer, merge, offer_of, share_of
from tensorkeep._state.nodes import Blob
from tensorkeep._state.snapshot import Snapshot
from tensorkeep._transfer.staging import Staging
from tensorkeep.errors import UnsupportedError


class Save:
    """Making one borrows the values, or copies them. `send` may then run on any thread."""

    def __init__(self, snapshot: Snapshot, ranks: Ranks, staging: Staging, copy: bool) -> None:
        self._snapshot, self._ranks, self._staging = snapshot, ranks, staging
        share = share_of(snapshot, ranks.rank, ranks.size)
        if ranks.size == 1:
            for blob, offset, data in share:
                if offset is not None and tuple(data.shape) != blob.shape:
                    raise UnsupportedError(
                        f"cannot save {blob.name!r}: other ranks hold parts of it; use a Run"
                    )
        else:
            self._offer = offer_of(snapshot, share, ranks.rank)
        self._spans = staging.spans(share, copy_all=copy)
        if copy:
            snapshot.pieces = []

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
        if ranks.size == 1:
            contents = _native.Contents(
                snapshot.blobs, snapshot.aliases, [], self._spans, snapshot.tree
            )
            options = history.prepare(client, name, options, replace)
            return history.committed(client, client.save(name, contents, options))

        begun: list[_native.Upload] = []

        def begin(offers: list[Offer]) -> tuple[str, list[Blob]]:
            blobs, contents = merge(offers)
            terms = history.prepare(client, name, options, replace)
            begun.append(client.begin(name, contents, terms))
            return begun[0].id, blobs

        try:
            upload_id, blobs = ranks.agree(lambda: self._offer, begin)
            return ranks.agree(
                lambda: client.join(upload_id).write(
                    _native.Contents(blobs, [], [], self._spans, None), ranks.rank, options
                ),
                lambda _: history.committed(client, begun[0].commit()),
            )
        finally:
            for upload in begun:
                upload.close()
