"""Tells a server that is away from one that is only slow."""

import contextlib
import threading
import time
from collections.abc import Iterator

from tensorkeep import _native, _notices
from tensorkeep.errors import Error

# A server that takes this long over the simplest call counts as away.
_SILENT_SECONDS = 2.0


class Probe:
    """Asks the server a question in a thread of its own.

    A server that refuses calls shows in the client's retries. One that hangs, or whose network
    drops everything, shows only here, since a save's own calls may rightly take long.
    """

    def __init__(self, client: _native.Client) -> None:
        self._client, self._asked_at = client, time.monotonic()
        self._cancellation = _native.Cancellation()
        self._thread = threading.Thread(target=self._ask, name="tensorkeep-probe")
        self._thread.start()

    def _ask(self) -> None:
        with self._cancellation, contextlib.suppress(Error):
            self._client.keeps_history()

    def is_over(self) -> bool:
        return not self._thread.is_alive()

    def outage(self) -> str | None:
        seconds = time.monotonic() - self._asked_at
        if self.is_over() or seconds < _SILENT_SECONDS:
            return None
        return f"the server has not answered for {seconds:.0f} seconds"

    def cancel(self) -> None:
        self._cancellation.cancel()


@contextlib.contextmanager
def logging_outage(client: _native.Client, retry_seconds: float) -> Iterator[None]:
    """Logs why a blocking call is waiting, if it cannot reach the server in its first seconds."""

    def check() -> None:
        if cause := client.outage():
            _notices.log_waiting(cause, retry_seconds)

    timer = threading.Timer(_SILENT_SECONDS, check)
    # No thread can start in an exit handler.
    with contextlib.suppress(RuntimeError):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
