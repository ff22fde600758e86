"""Turns a signal to any one rank into a decision that all ranks take at the same step."""

import contextlib
import functools
import os
import signal
import threading
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from tensorkeep._ranks.group import Ranks
from tensorkeep.errors import Error, UsageError

# How long a rank that is leaving waits for the others' last votes.
_LAST_VOTE_SECONDS = 2.0


class _Handler:
    """Counts a signal, and passes it on to the program's own handler, if it had one."""

    count = 0
    # How many of the signals some Run has told its job of. A new Run reports only the others.
    reported_count = 0

    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _Handler.count += 1
        if callable(self.previous):
            self.previous(number, frame)


def _install_handlers() -> None:
    for number in (signal.SIGTERM, signal.SIGUSR1):
        if isinstance(previous := signal.getsignal(number), _Handler):
            continue
        if threading.current_thread() is not threading.main_thread():
            raise UsageError("the first call of preempted() must come from the main thread")
        signal.signal(number, _Handler(previous))


def _let_child_be_terminated() -> None:
    """A pool of forked workers ends them with SIGTERM."""
    if isinstance(handler := signal.getsignal(signal.SIGTERM), _Handler):
        signal.signal(signal.SIGTERM, handler.previous or signal.SIG_DFL)


os.register_at_fork(after_in_child=_let_child_be_terminated)


def shield_worker(_worker_id: int = 0) -> None:
    """A `worker_init_fn` for a DataLoader, whose workers then outlive a notice of preemption.

    PyTorch raises an error in the job when a worker dies. The worker leaves the job's process
    group, to which torchrun sends SIGTERM, and ignores SIGUSR1. It still ends with the job.
    """
    os.setpgid(0, 0)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)


class Preemption:
    """Each poll starts a vote, and reads that of the poll before, which has long been counted. So a
    rank does not wait for the others, and all learn of a signal one poll later."""

    def __init__(self) -> None:
        self.is_due = False
        self._signals_before = _Handler.reported_count
        self._has_handlers = False
        # The vote that is being counted, if any.
        self._votes: list[Callable[[float | None], bool]] = []
        weakref.finalize(self, functools.partial(_finish_counting, self._votes, os.getpid()))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy starts afresh, perhaps in another process."""
        return Preemption, ()

    def install_handlers(self) -> None:
        if not self._has_handlers:
            _install_handlers()
            self._has_handlers = True

    def poll(self, ranks: Ranks) -> bool:
        is_signalled = _Handler.count > self._signals_before
        if ranks.size == 1:
            self.is_due = is_signalled
        elif not self.is_due:
            self.is_due = bool(self._votes) and self._votes.pop()(None)
            if not self.is_due:
                self._votes.append(ranks.start_vote(is_signalled))
        if self.is_due:
            _Handler.reported_count = _Handler.count
        return self.is_due


def _finish_counting(votes: list[Callable[[float | None], bool]], process: int) -> None:
    """A rank that left during a vote would make it fail on the others."""
    if votes and os.getpid() == process:
        with contextlib.suppress(Error):
            votes.pop()(_LAST_VOTE_SECONDS)
