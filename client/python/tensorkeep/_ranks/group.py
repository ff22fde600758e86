"""Collective steps in which all ranks of a job get the same result, or the same error."""

import contextlib
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tensorkeep._state.tensors import imported_torch
from tensorkeep.errors import Error, InputError, UnavailableError, UsageError

T = TypeVar("T")
U = TypeVar("U")

_SIZE_TAG, _MESSAGE_TAG = 1, 2


class _Failure:
    """An exception in a form that any rank can unpickle."""

    def __init__(self, error: Exception, rank: int) -> None:
        self.rank = rank
        self.error = error if isinstance(error, Error) else InputError(f"rank {rank}: {error!r}")


@contextlib.contextmanager
def _watching_for_lost_ranks() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise UnavailableError(f"another rank of the job was lost: {error}") from error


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
    """All ranks of torch.distributed or, without it, this process alone. Rank 0 is the *leader*.

    The ranks communicate over a gloo group of their own. So a background save can use it while the
    job uses its other groups, and after the job has destroyed those.
    """

    def __init__(self, distributed: bool = True) -> None:
        dist = sys.modules.get("torch.distributed")
        self.rank, self.size = 0, 1
        self._group: Any = None
        if distributed and dist is not None and dist.is_available() and dist.is_initialized():
            self.rank, self.size = dist.get_rank(), dist.get_world_size()
            self._group = dist.new_group(backend="gloo") if self.size > 1 else None

    def agree(self, each: Callable[[], T], leader: Callable[[list[T]], U]) -> U:
        """Runs `each` on every rank and `leader` on all their results, and returns its result to
        all.

        If either raises on any rank, this raises the lowest such rank's error on all.
        """
        if self.size == 1:
            return leader([each()])
        result: U = self._exchange(each, leader, self._broadcast)
        return result

    def deal(self, each: Callable[[], T], leader: Callable[[list[T]], list[U]]) -> U:
        """Like `agree`, but `leader` returns one value for each rank, which gets only its own."""
        if self.size == 1:
            return leader([each()])[0]
        result: U = self._exchange(each, leader, self._scatter)
        return result

    def _exchange(
        self, each: Callable[[], Any], leader: Callable[..., Any], answer_with: Callable[[Any], Any]
    ) -> Any:
        own_error: Exception | None = None

        def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
            nonlocal own_error
            try:
                return function(*arguments)
            except Exception as error:
                own_error = error
                return _Failure(error, self.rank)

        outcomes = self._gather(attempt(each))
        answer = answer_with(
            self.rank == 0 and (_first_failure(outcomes) or attempt(leader, outcomes))
        )
        if isinstance(answer, _Failure):
            # An exception from the job's own code is raised unchanged on the rank where it
            # occurred.
            if own_error is not None and (
                answer.rank == self.rank or not isinstance(own_error, Error)
            ):
                raise own_error
            raise answer.error from own_error
        return answer

    def _gather(self, value: Any) -> list[Any]:
        """Returns all ranks' values on the leader, and an empty list on the other ranks."""
        if self.rank > 0:
            self._send({0: value})
            return []
        return [value, *self._receive(range(1, self.size))]

    def _scatter(self, values: Any) -> Any:
        """The leader passes a list with one value for each rank, or one failure for all."""
        if self.rank > 0:
            return self._receive([0])[0]
        own, *others = [values] * self.size if isinstance(values, _Failure) else values
        self._send(dict(enumerate(others, 1)))
        return own

    # gloo's own gather and scatter would have every rank learn all sizes, and pad to the largest.
    def _send(self, values: dict[int, Any]) -> None:
        messages = {rank: self._bytes(pickle.dumps(value)) for rank, value in values.items()}
        sizes = {rank: self._number(len(message)) for rank, message in messages.items()}
        self._transfer(self._group.send, sizes, _SIZE_TAG)
        self._transfer(self._group.send, messages, _MESSAGE_TAG)

    def _receive(self, ranks: Iterable[int]) -> list[Any]:
        sizes = {rank: self._number(0) for rank in ranks}
        self._transfer(self._group.recv, sizes, _SIZE_TAG)
        messages = {rank: self._bytes(bytes(int(size))) for rank, size in sizes.items()}
        self._transfer(self._group.recv, messages, _MESSAGE_TAG)
        return [pickle.loads(message.numpy()) for message in messages.values()]

    @staticmethod
    def _transfer(start: Callable[..., Any], tensors: dict[int, Any], tag: int) -> None:
        with _watching_for_lost_ranks():
            for work in [start([tensor], rank, tag) for rank, tensor in tensors.items()]:
                work.wait()

    def _broadcast(self, value: Any) -> Any:
        group, message = self._group, pickle.dumps(value)
        size = self._number(len(message))
        with _watching_for_lost_ranks():
            group.broadcast(size, 0).wait()
            received = self._bytes(message if self.rank == 0 else bytes(int(size)))
            group.broadcast(received, 0).wait()
        return pickle.loads(received.numpy())

    @staticmethod
    def _number(number: int) -> Any:
        return imported_torch().tensor([number], device="cpu")

    @staticmethod
    def _bytes(message: bytes) -> Any:
        torch = imported_torch()
        return torch.frombuffer(bytearray(message), dtype=torch.uint8)
