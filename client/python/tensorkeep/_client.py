"""Connections, and what their calls take and return."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import Any, SupportsFloat

from tensorkeep import _native
from tensorkeep._tensors import dtype_name

RETRY_SECONDS = 60.0


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A committed checkpoint."""

    name: str
    id: str
    digest: str
    logical_bytes: int
    # What its save added to the store.
    stored_bytes: int
    nan_count: int
    healthy: bool
    superseded: bool
    tags: list[str]
    metrics: dict[str, float]

    @property
    def step(self) -> int:
        return int(self.name.rpartition("@")[2])


@functools.cache
def _client(server: str, retry_seconds: float, _environment: frozenset[str]) -> _native.Client:
    return _native.Client(server, retry_seconds)


def connect(server: str | None, retry_seconds: float = RETRY_SECONDS) -> _native.Client:
    """Shared within the process. The first call that needs the server makes the connection."""
    # The native client reads these, so another value needs another client.
    variables = (f"{k}={v}" for k, v in os.environ.items() if k.startswith("TENSORKEEP_"))
    return _client(server or "", retry_seconds, frozenset(variables))


def save_options(
    *,
    overwrite: bool = False,
    abort_older: bool = False,
    compress: bool | None = None,
    store_as: Mapping[str, Any] | None = None,
    reuse: bool = True,
    metrics: Mapping[str, SupportsFloat] | None = None,
) -> _native.SaveOptions:
    return _native.SaveOptions(
        overwrite=overwrite,
        abort_older=abort_older,
        compress=compress,
        store_as={glob: dtype_name(dtype) for glob, dtype in (store_as or {}).items()},
        reuse=reuse,
        metrics={name: _number(value) for name, value in (metrics or {}).items()},
    )


def _number(value: Any) -> float:
    # A loss is usually a tensor that requires grad, for which float() warns.
    return float(value.item() if hasattr(value, "item") else value)
