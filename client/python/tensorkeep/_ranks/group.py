"""Collective steps in which all ranks of a job get the same result, or the same error."""

import concurrent.futures
import contextlib
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tensorkeep._ranks.coordinator import jax_job
from tensorkeep._ranks.gloo import torch_job
from tensorkeep._ranks.link import Link
from tensorkeep.errors import Error, InputError, UnavailableError, UsageError

T = TypeVar("T")
U = TypeVar("U")

# How long a rank waits for another that is at work, as on a large write. Retries come on top.
_WORK_SECONDS = 1800.0
# gloo and JAX take timeouts in 32 bits of milliseconds.
_MOST_SECONDS = 2e6
_ABORT_SECONDS = 1.0
# In a broadcast, each rank passes the message on to this many others.
_FAN_OUT = 8


class _Failure:
    """An exception in a form that any rank can unpickle."""

    def __init__(self, error: Exception, rank: int) -> None:
        self.rank = rank
        self.error = error if isinstance(error, Error) else InputError(f"rank {rank}: {error!r}")


def _interruptibly(wait: Callable[[], T], abort: Callable[[], None] | None = None) -> T:
    """Calls `wait` on another thread, so that Ctrl-C ends the call. `abort` then ends the wait
    itself, which must not return while Python shuts down."""
    if threading.current_thread() is not threading.main_thread():
        return wait()
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            outcome.set_result(wait())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="tensorkeep-ranks", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        # No thread can start in an exit handler.
        return wait()
    try:
        return outcome.result()
    finally:
        if abort and not outcome.done():
            abort()
            thread.join(_ABORT_SECONDS)


@contextlib.contextmanager
def _watching_for_lost_ranks() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, concurrent.futures.TimeoutError) as error:
        raise UnavailableError(
            f"another rank of the job was lost, or did not make this call in time: {error}"
        ) from error


def _first_failure(outcomes: list[Any]) -> _Failure | None:
    return next((outcome for outcome in outcomes if isinstance(outcome, _Failure)), None)


def require_same(names: list[str], verb: str, argument: str) -> None:
    """Raises UsageError unless all ranks passed the same checkpoint name. `names` is by rank."""
    for rank, name in enumerate(names):
        if name != names[0]:
            raise UsageError(
                f"rank 0 {verb} {names[0]}, but rank {rank} {verb} {name}; all ranks must pass the "
                f"same run and {argument}"
            )


class Ranks:
    """All ranks of torch.distributed or jax.distributed or, without those, this process alone. Rank
    0 is the *leader*. For one thread at a time; a background save has a Ranks of its own.

    A step may wait for a server for `retry_seconds`. With `raises_own_errors`, an exception that is
    not one of ours is raised unchanged on the rank where it occurred.
    """

    def __init__(
        self, distributed: bool = True, retry_seconds: float = 0, raises_own_errors: bool = True
    ) -> None:
        job = (torch_job() or jax_job()) if distributed else None
        self.rank, self.size, self._job_timeout = job[:3] if job else (0, 1, 0.0)
        self._link = _interruptibly(job.connect) if job and job.size > 1 else None
        self._patience = min(max(self._job_timeout, _WORK_SECONDS) + retry_seconds, _MOST_SECONDS)
        self._raises_own_errors = raises_own_errors
        self._is_out_of_step = False

    def meet(self, each: Callable[[], T], leader: Callable[[list[T]], U]) -> U:
        """Like `agree`, for the quick first step of a call. It waits for a rank that is late only
        as long as the job itself would."""
        if self.size == 1:
            return leader([each()])
        timeout = min(self._job_timeout, _MOST_SECONDS)
        result: U = self._exchange(each, leader, self._broadcast, timeout)
        return result

    def agree(self, each: Callable[[], T], leader: Callable[[list[T]], U]) -> U:
        """Runs `each` on every rank and `leader` on all their results, and returns its result to
        all.

        If either raises on any rank, this raises the lowest such rank's error on all.
        """
        if self.size == 1:
            return leader([each()])
        result: U = self._exchange(each, leader, self._broadcast, self._patience)
        return result

    def deal(self, each: Callable[[], T], leader: Callable[[list[T]], list[U]]) -> U:
        """Like `agree`, but `leader` returns one value for each rank, which gets only its own."""
        if self.size == 1:
            return leader([each()])[0]
        result: U = self._exchange(each, leader, self._scatter, self._patience)
        return result

    def start_vote(self, vote: bool) -> Callable[[float | None], bool]:
        """See `Link.start_vote`. Requires several ranks. If a vote fails, the link is aborted."""
        link = self._link
        assert link is not None
        with _watching_for_lost_ranks():
            count = link.start_vote(vote)

        def result(timeout: float | None) -> bool:
            try:
                return self._wait(lambda _: count(timeout or self._patience))
            except UnavailableError:
                link.abort()
                raise

        return result

    def _exchange(
        self,
        each: Callable[[], Any],
        leader: Callable[..., Any],
        answer_with: Callable[[Any, float], Any],
        timeout: float,
    ) -> Any:
        if self._is_out_of_step:
            raise UsageError(
                "an earlier call of this Run was interrupted, or lost a rank, so the ranks are out "
                "of step; make a new Run on all of them"
            )
        own_error: Exception | None = None

        def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
            nonlocal own_error
            try:
                return function(*arguments)
            except Exception as error:
                own_error = error
                return _Failure(error, self.rank)

        self._is_out_of_step = True
        outcomes = self._gather(attempt(each), timeout)
        decided = self.rank == 0 and (_first_failure(outcomes) or attempt(leader, outcomes))
        answer = answer_with(decided, timeout)
        self._is_out_of_step = False
        if not isinstance(answer, _Failure):
            return answer
        is_own = answer.rank == self.rank or not isinstance(own_error, Error)
        if own_error is not None and is_own and self._raises_own_errors:
            raise own_error
        raise answer.error from (None if answer.error is own_error else own_error)

    def _gather(self, value: Any, timeout: float) -> list[Any]:
        """Returns all ranks' values on the leader, and an empty list on the other ranks."""
        if self.rank > 0:
            self._send({0: pickle.dumps(value)}, timeout)
            return []
        return [value, *map(pickle.loads, self._receive(range(1, self.size), timeout))]

    def _scatter(self, values: Any, timeout: float) -> Any:
        """The leader passes a list with one value for each rank, or one failure for all."""
        if self.rank > 0:
            return pickle.loads(*self._receive([0], timeout))
        own, *others = [values] * self.size if isinstance(values, _Failure) else values
        self._send(dict(enumerate(map(pickle.dumps, others), 1)), timeout)
        return own

    def _broadcast(self, value: Any, timeout: float) -> Any:
        parent, first_child = (self.rank - 1) // _FAN_OUT, self.rank * _FAN_OUT + 1
        [message] = self._receive([parent], timeout) if self.rank > 0 else [pickle.dumps(value)]
        if children := range(first_child, min(first_child + _FAN_OUT, self.size)):
            self._send(dict.fromkeys(children, message), timeout)
        return pickle.loads(message)

    def _send(self, messages: dict[int, bytes], timeout: float) -> None:
        self._wait(lambda link: link.send(messages, timeout))

    def _receive(self, ranks: Iterable[int], timeout: float) -> list[bytes]:
        return self._wait(lambda link: link.receive(ranks, timeout))

    def _wait(self, wait: Callable[[Link], T]) -> T:
        link = self._link
        assert link is not None
        with _watching_for_lost_ranks():
            return _interruptibly(lambda: wait(link), link.abort)
