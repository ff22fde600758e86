"""Follows a run: gives each new checkpoint, in the order of their commits."""

import math
import time
from typing import Any

from tensorkeep import _native, _notices
from tensorkeep._client import Checkpoint
from tensorkeep._ranks.group import Ranks

# The leader tells the other ranks this often that nothing has come.
_SLICE_SECONDS = 5.0


class Watch:
    """An iterator over a run's new checkpoints, which `Run.watch` makes.

    The server holds each checkpoint until the next is asked for, or until the watch is closed or
    garbage-collected. `missed_count` counts the checkpoints that were removed before their turn,
    and `missed` has their names.
    """

    def __init__(
        self,
        client: _native.Client,
        ranks: Ranks,
        run: str,
        after: str,
        existing: bool,
        timeout: float | None,
    ) -> None:
        self.missed: list[str] = []
        self.missed_count = 0
        self._ranks, self._run = ranks, run
        self._timeout = math.inf if timeout is None else timeout
        self._is_closed = False
        # Only the leader has one.
        watchers = self._watchers = list[_native.Watcher]()
        ranks.agree(bool, lambda _: watchers.append(client.watch(run, after, existing)))

    def __repr__(self) -> str:
        missed = f", {self.missed_count} missed" if self.missed_count else ""
        return f"<Watch of {self._run}{missed}{', closed' if self._is_closed else ''}>"

    def __iter__(self) -> "Watch":
        return self

    def __next__(self) -> Checkpoint:
        deadline = time.monotonic() + self._timeout

        def poll(_: object) -> tuple[tuple[dict[str, Any], int, list[str]] | None, bool]:
            left = max(0.0, deadline - time.monotonic())
            return self._watchers[0].next(min(left, _SLICE_SECONDS)), left <= _SLICE_SECONDS

        while not self._is_closed:
            found, is_last_try = self._ranks.agree(bool, poll)
            if found:
                return self._give(*found)
            if is_last_try:
                self.close()
        raise StopIteration

    def _give(self, info: dict[str, Any], missed_count: int, missed: list[str]) -> Checkpoint:
        checkpoint = Checkpoint(**info)
        self.missed += missed
        self.missed_count += missed_count
        if missed_count:
            _notices.warn_missed(checkpoint, missed_count, missed)
        return checkpoint

    def close(self) -> None:
        self._is_closed = True
        for watcher in self._watchers:
            watcher.close()

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
