"""Collective steps in which all ranks of a job get the same result, or the same error."""

import pickle
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from tensorkeep._state.tensors import imported_torch
from tensorkeep.errors import Error, InputError, UnavailableError, UsageError

T = TypeVar("T")
U = TypeVar("U")


class _Failure:
    """An exception in a form that any rank can unpickle."""

    def __init__(self, error: Exception, rank: int) -> None:
        self.rank = rank
        self.error = error if isinstance(error, Error) else InputError(f"rank {rank}: {error!r}")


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
        own_error: Exception | None = None

        def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
            nonlocal own_error
            try:
                return function(*arguments)
            except Exception as error:
                own_error = error
                return _Failure(error, self.rank)

        outcomes = self._gather(attempt(each))
        answer = self._broadcast(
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
        result: U = answer
        return result

    def scatter(self, values: list[T]) -> T:
        """The leader passes one value for each rank, and each rank gets its own."""
        if self.size == 1:
            return values[0]
        group, messages = self._group, [pickle.dumps(value) for value in values]
        size = self._number(max(map(len, messages), default=0))
        self._wait(lambda: group.broadcast(size, 0))
        padded = [self._bytes(message.ljust(int(size))) for message in messages]
        received = self._bytes(bytes(int(size)))
        self._wait(lambda: group.scatter(received, padded, 0))
        own: T = pickle.loads(received.numpy())
        return own

    def _gather(self, value: Any) -> list[Any]:
        """Returns all ranks' values on the leader, and an empty list on the other ranks."""
        torch, group = imported_torch(), self._group
        message = pickle.dumps(value)
        sizes = [self._number(0) for _ in range(self.size)]
        self._wait(lambda: group.allgather(sizes, self._number(len(message))))
        padded = self._bytes(message.ljust(max(map(int, sizes))))
        received = [torch.empty_like(padded) for _ in range(self.size if self.rank == 0 else 0)]
        self._wait(lambda: group.gather(received, padded, 0))
        return [pickle.loads(each.numpy()) for each in received]

    def _broadcast(self, value: Any) -> Any:
        group, message = self._group, pickle.dumps(value)
        size = self._number(len(message))
        self._wait(lambda: group.broadcast(size, 0))
        received = self._bytes(message if self.rank == 0 else bytes(int(size)))
        self._wait(lambda: group.broadcast(received, 0))
        return pickle.loads(received.numpy())

    @staticmethod
    def _number(number: int) -> Any:
        return imported_torch().tensor([number], device="cpu")

    @staticmethod
    def _bytes(message: bytes) -> Any:
        torch = imported_torch()
        return torch.frombuffer(bytearray(message), dtype=torch.uint8)

    @staticmethod
    def _wait(start: Callable[[], Any]) -> None:
        try:
            start().wait()
        except RuntimeError as error:
            raise UnavailableError(f"another rank of the job was lost: {error}") from error
