"""Keeps a worker's tensors at a run's latest version, fetching only what has changed."""

import contextlib
import math
import numbers
import time
from collections.abc import Callable, Mapping
from typing import Any

from tensorkeep import _notices
from tensorkeep._client import LONG_RETRY_SECONDS, Checkpoint, connect
from tensorkeep._ranks.group import Ranks
from tensorkeep._ranks.restore import restore
from tensorkeep._state.live.walking import can_change_in_place
from tensorkeep._state.restore.batches import Updater
from tensorkeep._state.restore.loader import Loader, Part
from tensorkeep._state.restore.matching import Surgery
from tensorkeep._transfer.outages import logging_outage
from tensorkeep.errors import DamagedError, NotFoundError, PreconditionError, UsageError

# The pause between two looks at the run is a tenth of the time waited so far, within these bounds.
_LEAST_PAUSE_SECONDS, _MOST_PAUSE_SECONDS = 0.02, 0.2


def _seconds(timeout: float | None) -> float:
    if not isinstance(timeout, numbers.Real | None):
        raise UsageError(f"`timeout` is a number of seconds or None, not {timeout!r}")
    return math.inf if timeout is None else float(timeout)


class Follower:
    """An iterator, which `tk.follow` makes. For one thread.

    The state changes only within `next` and `poll`, and only once all that it takes has been
    fetched and checked. After an error from the server the state is as it was, and either call may
    be made again. `checkpoint` is the version that the state has. The server holds it until the
    next one is loaded, or the follower is closed or garbage-collected. `fetched_bytes` is what the
    last update of this process's tensors took.
    """

    def __init__(
        self,
        name: str,
        state: Any,
        server: str | None,
        surgery: Surgery,
        timeout: float,
        allow_pickle: bool,
        distributed: bool,
        retry_seconds: float,
    ) -> None:
        self.checkpoint: Checkpoint | None = None
        self.fetched_bytes = 0
        self._name, self._state, self._surgery, self._timeout = name, state, surgery, timeout
        self._allow_pickle, self._retry_seconds = allow_pickle, retry_seconds
        self._client = connect(server, retry_seconds, is_patient=True)
        self._ranks = Ranks(distributed, retry_seconds)
        # The open checkpoint from which the next difference is taken.
        self._held: Loader | None = None
        self._is_closed = False

    def __repr__(self) -> str:
        version = f", at {self.checkpoint.name}" if self.checkpoint else ""
        return f"<Follower of {self._name}{version}{', closed' if self._is_closed else ''}>"

    def __iter__(self) -> "Follower":
        return self

    def __next__(self) -> Checkpoint:
        checkpoint = None if self._is_closed else self.poll(self._timeout)
        if checkpoint is None:
            self.close()
            raise StopIteration
        return checkpoint

    def poll(self, timeout: float | None = 0.0) -> Checkpoint | None:
        """Loads the latest version and returns it, unless the state has that already and no other
        comes within `timeout` seconds. None means no limit."""
        if self._is_closed:
            raise UsageError(f"the follower of {self._name} is closed")
        start, limit, opened = time.monotonic(), _seconds(timeout), list[Loader]()

        def look(_: object) -> tuple[Checkpoint | None, bool]:
            # Until it is open, retention can remove the checkpoint at the trainer's next commit.
            with contextlib.suppress(NotFoundError):
                if latest := self._find_other_version():
                    opened.append(self._open(latest))
                    return latest, False
            return None, time.monotonic() - start >= limit

        self._ranks.meet(bool, len)
        try:
            with logging_outage(self._client, self._retry_seconds):
                while True:
                    latest, is_over = self._ranks.agree(bool, look)
                    if latest:
                        return self._load(latest, opened)
                    if is_over:
                        return None
                    waited = time.monotonic() - start
                    time.sleep(min(max(waited / 10, _LEAST_PAUSE_SECONDS), _MOST_PAUSE_SECONDS))
        finally:
            for loader in opened:
                loader.close()

    def _find_other_version(self) -> Checkpoint | None:
        try:
            info = self._client.resume_point(self._name)[0]
        except (PreconditionError, DamagedError):
            # Every checkpoint is marked bad or damaged. A worker that has weights keeps them.
            if self.checkpoint is None:
                raise
            return None
        is_other = info and (self.checkpoint is None or info["id"] != self.checkpoint.id)
        return Checkpoint(**info) if info and is_other else None

    def _open(self, checkpoint: Checkpoint) -> Loader:
        ranks = self._ranks
        part = Part(ranks.rank, ranks.size, holds_lease=ranks.rank == 0)
        return Loader(self._client, checkpoint.name_by_id, self._allow_pickle, part=part)

    def _load(self, checkpoint: Checkpoint, opened: list[Loader]) -> Checkpoint:
        """`opened` has the checkpoint on the leader. It is left with whatever is to be closed."""
        updater = Updater(self.checkpoint.id if self.checkpoint else "")

        def loader() -> Loader:
            if not opened:
                opened.append(self._open(checkpoint))
            opened[0].updater = updater
            return opened[0]

        _notices.warn_if_not_finite(self._client, checkpoint)
        report = restore(self._state, checkpoint, loader, self._ranks, self._surgery)
        is_first = self.checkpoint is None
        held, self._held = self._held, opened.pop()
        opened.extend([held] if held else [])
        self.checkpoint, self.fetched_bytes = checkpoint, updater.fetched_bytes
        if is_first and (report.missing or report.mismatched):
            _notices.warn(str(report))
        return checkpoint

    def close(self) -> None:
        self._is_closed = True
        if self._held:
            self._held.close()

    def __enter__(self) -> "Follower":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def follow(
    name: str,
    into: Any,
    *,
    server: str | None = None,
    timeout: float | None = None,
    partial: bool = False,
    rename: Mapping[str, str] | Callable[[str], str] | None = None,
    cast: bool = False,
    allow_pickle: bool = False,
    distributed: bool = False,
    retry_seconds: float = LONG_RETRY_SECONDS,
) -> Follower:
    """Returns an iterator that loads the run's latest version into the state `into`, in place.

    Each step waits for a version that the state does not have, and skips any that came in between.
    It ends once none has come for `timeout` seconds. `name` is a run, which need not exist yet, or
    RUN@TAG or RUN@healthy. The state may lack keys at its top level, such as the optimizer.
    `partial`, `rename` and `cast` are as for `Run.restore`. With `distributed`, all ranks make the
    same calls, and move to each version together.
    """
    if not isinstance(name, str):
        raise UsageError(f"pass the name of a run to follow, not a {type(name).__name__}")
    if not can_change_in_place(into):
        raise UsageError(f"a {type(into).__name__} cannot be changed in place; pass a dict")
    if not isinstance(cast, bool):
        raise UsageError(f"`cast` is True or False, not {cast!r}; the state has the dtypes")
    surgery = Surgery(False, partial, rename, cast)
    limit = _seconds(timeout)
    return Follower(name, into, server, surgery, limit, allow_pickle, distributed, retry_seconds)
