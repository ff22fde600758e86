"""What the ranks of a job need in order to talk to each other, whichever library started them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol


class Link(Protocol):
    """Connections between all ranks, for one thread at a time. A lost rank or a timeout raises
    RuntimeError. Timeouts are in seconds."""

    def send(self, messages: dict[int, bytes], timeout: float) -> None:
        """Sends each rank its message. Messages between two ranks arrive in order."""

    def receive(self, ranks: Iterable[int], timeout: float) -> list[bytes]:
        """Returns the next message from each of these ranks."""

    def start_vote(self, vote: bool) -> Callable[[float], bool]:
        """Returns at once. The result takes a timeout, waits for all ranks' votes, and says whether
        any was true."""

    def abort(self) -> None:
        """Ends another thread's wait on this link, and makes the link useless."""


class Job(NamedTuple):
    rank: int
    size: int
    # How long the job itself waits for a rank that is late, in seconds.
    timeout: float
    # Makes a new Link. All ranks must call it, in the same order.
    connect: Callable[[], Link]
