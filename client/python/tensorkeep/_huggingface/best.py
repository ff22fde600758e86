"""Keeps the Trainer's best checkpoint on the server, as `save_total_limit` keeps it on the disk.

A tag such as best-step-300 protects it from retention. Each best has a tag of its own, so the old
one loses its protection only after the new one is stored and has gained it.
"""

from tensorkeep import _native
from tensorkeep._client import Checkpoint
from tensorkeep._history import History


def _tag_for(checkpoint: Checkpoint) -> str:
    return f"best-step-{checkpoint.step}"


class BestKeeper:
    """Moves the protecting tag as the Trainer's best checkpoint changes. Only rank 0 uses it."""

    def __init__(self, keep_last: int | None) -> None:
        self._keep_last = keep_last
        self._current: Checkpoint | None = None
        # The checkpoints that have been this job's best. Any other belongs to another job, and is
        # never removed as routine turnover.
        self._own_ids: set[str] = set()
        self._others_are_released = True

    @property
    def step(self) -> int | None:
        return self._current.step if self._current else None

    def protect(self, client: _native.Client, history: History, checkpoint: Checkpoint) -> None:
        history.retag(client, checkpoint, add=[_tag_for(checkpoint)])
        self._current, self._others_are_released = checkpoint, False
        self._own_ids.add(checkpoint.id)

    def release_others(self, client: _native.Client, history: History) -> None:
        """Takes the tag from earlier bests. Call it after a commit, so that a job that never
        commits removes nothing."""
        if self._current is None or self._others_are_released:
            return
        checkpoints = history.checkpoints(client)
        unsuperseded = [each.id for each in checkpoints if not each.superseded]
        pushed_out = set(unsuperseded[: -self._keep_last] if self._keep_last else ())
        for each in checkpoints:
            tag = _tag_for(each)
            if each.id == self._current.id or tag not in each.tags:
                continue
            if each.id in pushed_out & self._own_ids:
                # Only the tag was keeping it, so this is routine turnover.
                history.rotate_out(client, tag)
            else:
                history.retag(client, each, remove=[tag])
        self._others_are_released = True
