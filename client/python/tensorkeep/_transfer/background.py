"""Runs a save in a background thread. A failure that nobody collects fails the process at exit."""

import contextlib
import functools
import multiprocessing.util
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Background(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._error: BaseException | None = None
        self._done = threading.Event()
        _unclaimed.add(self)
        _watch_exit(os.getpid())
        threading.Thread(target=self._run, name="tensorkeep-save", daemon=False).start()

    def _run(self) -> None:
        try:
            self._result = self._work()
        except BaseException as error:
            self._error = error
        finally:
            del self._work
            self._done.set()

    def wait(self) -> None:
        self._done.wait()

    def result(self) -> T:
        self.wait()
        _unclaimed.discard(self)
        if self._error is not None:
            raise self._error
        return self._result


_unclaimed: set[Background] = set()  # type: ignore[type-arg]
os.register_at_fork(after_in_child=_unclaimed.clear)


def is_ours(work: Background[T]) -> bool:
    """Whether the result is still to be collected. False in a forked child, which lacks the
    thread."""
    return work in _unclaimed


@functools.cache
def _watch_exit(process: int) -> None:
    # Unlike a plain exit handler, this also runs in a process that multiprocessing forked.
    multiprocessing.util.Finalize(None, _fail_if_a_save_failed, exitpriority=0)


def _fail_if_a_save_failed() -> None:
    failed = False
    for work in list(_unclaimed):
        try:
            work.result()
        except Exception:
            failed = True
            print("A checkpoint was not saved:", file=sys.stderr)
            traceback.print_exc()
    if failed:
        # Python ignores what an exit handler raises, and would end with the status 0.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        os._exit(1)
