"""A Run's background saves, which one thread sends in order.

Usually there is one at most, and the next call waits for it. While the server is away:

1. A new save cancels the last one, and takes its buffer.
2. But a milestone stays, and the new save queues behind it with a buffer of its own.

All ranks take these decisions together, so their queues are alike. A cancelled save keeps its
place, and fails on all ranks at its next collective step. A failure that the job never collects
fails the process at exit.
"""

import collections
import contextlib
import dataclasses
import functools
import multiprocessing.util
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tensorkeep import _native, _notices
from tensorkeep._client import Checkpoint
from tensorkeep._memory.free_memory import free_memory_bytes
from tensorkeep._ranks.group import Ranks, require_same
from tensorkeep._transfer.outages import Probe
from tensorkeep._transfer.saving import Save
from tensorkeep._transfer.staging import Staging
from tensorkeep.errors import (
    CancelledError,
    Error,
    InputError,
    NotFoundError,
    PreconditionError,
    UnavailableError,
    UsageError,
)

# How often a call that waits for a save checks for an outage.
_LOOK_SECONDS = 0.1
# How long to wait for a cancelled save to let go of its buffer, before taking another.
_RELEASE_SECONDS = 0.25


@dataclasses.dataclass
class QueuedSave:
    # Such as "team/llama@200".
    label: str
    save: Save
    client: _native.Client
    send: Callable[[], Checkpoint]
    is_milestone: bool
    queued_at: float = dataclasses.field(default_factory=time.monotonic)


class _View(NamedTuple):
    """What one rank sees."""

    name: str
    may_queue: bool
    finished_count: int
    outage: str | None
    has_spare_memory: bool


class Clearance(NamedTuple):
    """What the ranks have agreed before a new save."""

    # How many of the Run's background saves have finished on all ranks.
    finished_count: int
    # Why some are unfinished, if an outage is the reason.
    outage: str | None
    may_go_on: bool
    # The outage has lasted for longer than the limit.
    is_overdue: bool


def named_error(label: str, error: BaseException) -> Error:
    """Returns an error of the same class, or else an InputError, that says which save failed."""
    is_ours = isinstance(error, Error)
    kind = type(error) if isinstance(error, Error) else InputError
    named = kind(f"saving {label} failed: {error if is_ours else repr(error)}")
    named.__cause__ = None if is_ours else error
    return named


class BackgroundSaves:
    """The methods are for the job's thread. `retry_seconds` is that of the saves' client."""

    def __init__(self, retry_seconds: float) -> None:
        self._retry_seconds = retry_seconds
        # The buffer of the newest save.
        self.staging = Staging()
        self._away_since: float | None = None
        self._notices: list[str] = []
        self._forget_saves()

    def __reduce__(self) -> tuple[type, tuple[float]]:
        """A copy has no saves."""
        return BackgroundSaves, (self._retry_seconds,)

    def _forget_saves(self) -> None:
        # Guards the other members here, and is notified when a save finishes.
        self._changed = threading.Condition()
        self._queue: collections.deque[QueuedSave] = collections.deque()
        self._finished_count = 0
        self._last_stored: Checkpoint | None = None
        self._was_last_cancelled = False
        # Each has the `_finished_count` from which it is known.
        self._failures: list[tuple[int, Error]] = []
        self._probe: Probe | None = None
        self._is_replacing = False

    @contextlib.contextmanager
    def cleared_for_save(
        self, ranks: Ranks, name: Callable[[], str], may_queue: bool
    ) -> Iterator[Clearance]:
        """Waits, with all ranks, until a new save may use `staging`: until the earlier ones have
        finished or, if `may_queue`, the server is away. `name` returns the new save's name; if it
        raises on any rank, this raises on all. Submit the save within the `with`."""
        pause = self._pauser()
        with self._changed:
            last = self._queue[-1] if self._queue else None
        while True:
            clearance = ranks.meet(lambda: self._observe(ranks, name(), may_queue), self._decide)
            if clearance.may_go_on and (may_queue or not clearance.outage):
                break
            pause(clearance.outage)
        self._is_replacing, replaced = True, None
        try:
            if clearance.outage and last:
                replaced = self._make_way(clearance, last, name())
            else:
                self._away_since = self._last_stored = last = None
            yield clearance
        except BaseException:
            if replaced:
                self._notices.clear()
                self._note_given_up(replaced, "it made way for a later save, which then failed")
            raise
        finally:
            self._is_replacing = False
            self._end_probe_if_idle()

    def submit(self, queued: QueuedSave) -> None:
        _unclaimed.add(self)
        _watch_exit(os.getpid())
        with self._changed:
            self._queue.append(queued)
            if len(self._queue) == 1:
                threading.Thread(target=self._send_all, name="tensorkeep-save").start()

    def conclude(self, clearance: Clearance, own_failure: Error | None = None) -> None:
        """Tells the job what became of its earlier saves. Call it once the new save is safe."""
        notices, self._notices = self._notices, []
        for notice in notices:
            _notices.warn(notice)
        self._raise_failures(clearance.finished_count, own_failure)

    def wait(self) -> Checkpoint | None:
        """Waits for all saves, and raises their failures. Involves no other rank."""
        self._wait_through_outages()
        stored, self._last_stored = self._last_stored, None
        self._raise_failures(self._finished_count)
        return stored

    def _wait_through_outages(self) -> None:
        pause = self._pauser()
        while not self._wait_until_idle(_LOOK_SECONDS):
            pause(self._outage(probes=False))

    def _give_up_all(self, why: str) -> None:
        with self._changed:
            for queued in self._queue:
                queued.save.cancel(timeout=0)
                if queued.is_milestone or queued is self._queue[-1]:
                    self._note_given_up(queued, why)

    def _note_given_up(self, queued: QueuedSave, why: str | None) -> None:
        """Records a failure that the next call raises, however many saves have finished."""
        with self._changed:
            self._failures.append((0, named_error(queued.label, UnavailableError(why))))

    def _wait_until_idle(self, seconds: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._queue, seconds)

    def _outage(self, probes: bool) -> str | None:
        with self._changed:
            if not self._queue:
                return None
            client = self._queue[0].client
            if probes and (self._probe is None or self._probe.is_over()):
                self._probe = Probe(client)
            return client.outage() or (self._probe.outage() if self._probe else None)

    def _end_probe_if_idle(self) -> None:
        """The probe outlasts a save that is replaced, or each new one would wait for another."""
        with self._changed:
            if self._probe and not (self._queue or self._is_replacing):
                self._probe.cancel()
                self._probe = None

    def _observe(self, ranks: Ranks, name: str, may_queue: bool) -> _View:
        outage = self._outage(probes=False)
        if not outage and not self._wait_until_idle(_LOOK_SECONDS):
            outage = self._outage(probes=ranks.rank == 0)
        with self._changed:
            needs_buffer = bool(self._queue) and self._queue[-1].is_milestone
            finished_count = self._finished_count
        has_spare_memory = not needs_buffer or self._has_spare_memory()
        return _View(name, may_queue, finished_count, outage, has_spare_memory)

    def _has_spare_memory(self) -> bool:
        """Whether all ranks on this host can take another buffer, and leave as much again."""
        ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        return free_memory_bytes() > 2 * ranks_here * self.staging.size

    def _decide(self, views: list[_View]) -> Clearance:
        require_same([view.name for view in views], "saves", "step")
        if len({view.may_queue for view in views}) > 1:
            raise UsageError(f"all ranks must pass the same `wait` to save {views[0].name}")
        counts = [view.finished_count for view in views]
        with self._changed:
            submitted_count = self._finished_count + len(self._queue)
        outage = next((view.outage for view in views if view.outage), None)
        if outage is None or max(counts) == submitted_count:
            return Clearance(min(counts), None, min(counts) == submitted_count, is_overdue=False)
        away_seconds = 0.0 if self._away_since is None else time.monotonic() - self._away_since
        may_go_on = all(view.has_spare_memory for view in views)
        return Clearance(min(counts), outage, may_go_on, away_seconds >= self._retry_seconds)

    def _pauser(self) -> Callable[[str | None], None]:
        """Returns a function that sleeps briefly if there is an outage, and logs the first."""
        is_logged = False

        def pause(outage: str | None) -> None:
            nonlocal is_logged
            if outage is None:
                return
            self._away_since = self._away_since or time.monotonic()
            if not is_logged:
                is_logged = True
                _notices.log_waiting(outage, self._retry_seconds)
            time.sleep(_LOOK_SECONDS)

        return pause

    def _make_way(self, clearance: Clearance, last: QueuedSave, name: str) -> QueuedSave | None:
        """Makes `staging` free for a new save, although the earlier ones are unfinished. Returns
        `last`, the newest of those, if it has cancelled it for that."""
        if self._away_since is None or clearance.is_overdue:
            self._away_since = time.monotonic()
        with self._changed:
            # A quicker rank's cancellation may have ended it here already.
            if not (self._queue or self._was_last_cancelled):
                return None
        notice = f"{clearance.outage}; {name} waits in memory until the server is back"
        if last.is_milestone:
            self.staging = Staging()
            self._notices.append(f"{notice}, after the milestone {last.label}")
            return None
        if not last.save.cancel(_RELEASE_SECONDS if self._has_spare_memory() else None):
            self.staging = Staging()
        if clearance.is_overdue:
            self._note_given_up(last, clearance.outage)
            return None
        # It may have been in the middle of its commit.
        self._notices.append(f"{notice}, in place of {last.label}, which may never be stored")
        return last

    def _raise_failures(self, finished_count: int, own_failure: Error | None = None) -> None:
        with self._changed:
            errors = [error for count, error in self._failures if count <= finished_count]
            self._failures = [each for each in self._failures if each[0] > finished_count]
            if not self._queue and not self._failures:
                _unclaimed.discard(self)
        errors += [own_failure] if own_failure else []
        if len(errors) > 1:
            raise type(errors[-1])("\n".join(map(str, errors)))
        if errors:
            raise errors[0]

    def _send_all(self) -> None:
        queued: QueuedSave | None = self._queue[0]
        outcome: Checkpoint | BaseException | None = None
        while queued is not None:
            # After one save has timed out, those that have waited for as long do not start over.
            is_overdue = time.monotonic() - queued.queued_at >= self._retry_seconds
            if isinstance(outcome, UnavailableError) and is_overdue:
                queued.save.fail(outcome)
            try:
                outcome = _send(queued)
            except BaseException as error:
                outcome = error
            queued = self._finish(outcome)

    def _finish(self, outcome: Checkpoint | BaseException) -> QueuedSave | None:
        """Records the outcome of the first save, and returns the next."""
        with self._changed:
            label = self._queue.popleft().label
            self._finished_count += 1
            self._was_last_cancelled = isinstance(outcome, CancelledError)
            if isinstance(outcome, Checkpoint):
                self._last_stored, self._away_since = outcome, None
            elif not isinstance(outcome, CancelledError):
                self._failures.append((self._finished_count, named_error(label, outcome)))
            self._end_probe_if_idle()
            self._changed.notify_all()
            return self._queue[0] if self._queue else None


def _send(queued: QueuedSave) -> Checkpoint:
    # An upload's lease may run out during an outage, or the catalog may lose it in a failover.
    with contextlib.suppress(PreconditionError, NotFoundError):
        return queued.send()
    return queued.send()


# Those that have unfinished saves, or failures that the job has not been given.
_unclaimed: set[BackgroundSaves] = set()


def _forget_in_child() -> None:
    """A forked child lacks the threads, and the failures are its parent's."""
    while _unclaimed:
        _unclaimed.pop()._forget_saves()


os.register_at_fork(after_in_child=_forget_in_child)


@functools.cache
def _watch_exit(process: int) -> None:
    # Unlike a plain exit handler, this also runs in a process that multiprocessing forked.
    multiprocessing.util.Finalize(None, _fail_if_a_save_failed, exitpriority=0)
    # This one runs before Python waits, in silence, for the threads that are still sending.
    with contextlib.suppress(RuntimeError):
        threading._register_atexit(_wait_at_exit)  # type: ignore[attr-defined]


def _wait_at_exit() -> None:
    try:
        for saves in list(_unclaimed):
            saves._wait_through_outages()
    except KeyboardInterrupt:
        for saves in list(_unclaimed):
            saves._give_up_all("the wait for it at exit was interrupted")


def _fail_if_a_save_failed() -> None:
    failed = False
    for saves in list(_unclaimed):
        try:
            saves.wait()
        except (Exception, KeyboardInterrupt):
            failed = True
            print("A checkpoint was not saved:", file=sys.stderr)
            traceback.print_exc()
    if failed:
        # Python ignores what an exit handler raises, and would end with the status 0.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        os._exit(1)
