"""Links the processes of a JAX job through the key-value store of `jax.distributed`."""

import collections
import concurrent.futures
import functools
import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from tensorkeep._ranks.link import Job

# JAX has no timeout of its own for a process that is late.
_TIMEOUT_SECONDS = 1800.0
_link_numbers = itertools.count()


def jax_job() -> Job | None:
    distributed = sys.modules.get("jax._src.distributed")
    if distributed is None or (state := distributed.global_state).client is None:
        return None
    connect = functools.partial(CoordinatorLink, state.client, state.process_id)
    return Job(state.process_id, state.num_processes, _TIMEOUT_SECONDS, connect)


class CoordinatorLink:
    def __init__(self, client: Any, rank: int) -> None:
        self._client, self._rank = client, rank
        self._prefix = f"tensorkeep/{next(_link_numbers)}"
        # How many messages each pair of a sender and a receiver has had.
        self._counts: collections.Counter[tuple[int, int]] = collections.Counter()
        self._awaited: list[str] = []
        self._vote_numbers = itertools.count()
        self._voter = concurrent.futures.ThreadPoolExecutor(1, "tensorkeep-vote")

    def _next_key(self, sender: int, receiver: int) -> str:
        self._counts[sender, receiver] += 1
        return f"{self._prefix}/{sender}-{receiver}-{self._counts[sender, receiver]}"

    def send(self, messages: dict[int, bytes], timeout: float) -> None:
        for rank, message in messages.items():
            self._client.key_value_set_bytes(self._next_key(self._rank, rank), message)

    def receive(self, ranks: Iterable[int], timeout: float) -> list[bytes]:
        messages = []
        self._awaited = [self._next_key(rank, self._rank) for rank in ranks]
        for key in self._awaited:
            messages.append(self._client.blocking_key_value_get_bytes(key, int(1000 * timeout)))
            self._client.key_value_delete(key)
        return messages

    def start_vote(self, vote: bool) -> Callable[[float], bool]:
        return self._voter.submit(self._vote, vote, next(self._vote_numbers)).result

    def abort(self) -> None:
        for key in self._awaited:
            self._client.key_value_set_bytes(key, b"", allow_overwrite=True)

    def _vote(self, vote: bool, number: int) -> bool:
        folder = f"{self._prefix}/votes/{number}/"
        if vote:
            self._client.key_value_set(f"{folder}{self._rank}", "yes")
        self._client.wait_at_barrier(f"{self._prefix}/vote", int(1000 * _TIMEOUT_SECONDS))
        return bool(self._client.key_value_dir_get(folder))
