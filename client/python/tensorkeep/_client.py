"""Connections to the server, the options of a save, and the description of a checkpoint."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import Any, SupportsFloat

from tensorkeep import _native
from tensorkeep._native import format_size
from tensorkeep._state.tensors import dtype_name
from tensorkeep.errors import UsageError

RETRY_SECONDS = 60.0
# For the calls that hold up no training: background saves, watches and followers.
LONG_RETRY_SECONDS = 1800.0


@dataclasses.dataclass(frozen=True, repr=False)
class Checkpoint:
    """A committed checkpoint."""

    name: str
    id: str
    digest: str
    logical_bytes: int
    # The bytes that the checkpoint's save added to the object store.
    stored_bytes: int
    nan_count: int
    healthy: bool
    superseded: bool
    tags: list[str]
    metrics: dict[str, float]
    marked_bad: bool
    damaged: bool
    # The name of a tensor that has gained Inf since the run's last healthy checkpoint.
    new_inf_in: str | None
    # The checkpoint's origin. Its parent is the checkpoint that its job last restored or saved.
    host: str | None
    user: str | None
    world_size: int | None
    parent: str | None
    parent_id: str | None
    notes: dict[str, str]
    committed_unix_ms: int
    # Its place among the run's commits. `Run.watch(after=cursor)` goes on from there.
    cursor: str

    def __repr__(self) -> str:
        marks = {
            f"{self.nan_count:,} NaN": self.nan_count,
            f"new Inf in {self.new_inf_in!r}": self.new_inf_in,
            "marked bad": self.marked_bad,
            "damaged": self.damaged,
            "superseded": self.superseded,
            f"tags={self.tags}": self.tags,
            f"metrics={self.metrics}": self.metrics,
        }
        parts = [self.name, format_size(self.logical_bytes), *filter(marks.get, marks)]
        return f"<Checkpoint {', '.join(parts)}>"

    @property
    def name_by_id(self) -> str:
        """PROJECT/RUN@id:HEX. Unlike `name`, it never comes to mean another checkpoint."""
        return f"{self.name.partition('@')[0]}@id:{self.id}"

    @property
    def step(self) -> int:
        return int(self.name.rpartition("@")[2])


@dataclasses.dataclass(frozen=True)
class MetricPoint:
    """The metrics of one checkpoint, which may have been removed since."""

    step: int
    metrics: dict[str, float]
    tags: list[str]
    # The run's latest checkpoint does not descend from this one.
    superseded: bool
    removed: bool
    id: str = dataclasses.field(repr=False)


def exact_name(checkpoint: object) -> str:
    """Also takes anything else that has a `name_by_id`."""
    if not isinstance(name := getattr(checkpoint, "name_by_id", checkpoint), str):
        raise UsageError(f"pass one name or one Checkpoint, not a {type(checkpoint).__name__}")
    return name


@functools.cache
def _client(
    server: str, retry_seconds: float, is_patient: bool, _environment: frozenset[str]
) -> _native.Client:
    return _native.Client(server, retry_seconds, is_patient)


def connect(
    server: str | None, retry_seconds: float = RETRY_SECONDS, is_patient: bool = False
) -> _native.Client:
    """Returns the process's shared client. It connects on its first call to the server.

    Unless it `is_patient`, it gives up after two seconds on a server that has never answered.
    """
    # The C++ client reads its settings from these variables, so they are part of the cache's key.
    variables = (f"{k}={v}" for k, v in os.environ.items() if k.startswith("TENSORKEEP_"))
    return _client(server or "", retry_seconds, is_patient, frozenset(variables))


def save_options(
    *,
    overwrite: bool = False,
    compress: bool | None = None,
    delta: bool | None = None,
    base: str | Checkpoint | None = None,
    store_as: Mapping[str, Any] | None = None,
    reuse: bool = True,
    metrics: Mapping[str, SupportsFloat] | None = None,
    notes: Mapping[str, object] | None = None,
    world_size: int = 1,
) -> _native.SaveOptions:
    if not isinstance(notes, Mapping | None):
        raise UsageError(f"notes map names to text, as in {{'commit': '4f2a'}}; not {notes!r}")
    for name, value in {"compress": compress, "delta": delta}.items():
        if value not in (True, False, None):
            raise UsageError(f"`{name}` is True, False or None, not {value!r}")
    if not reuse and (delta or base is not None):
        raise UsageError("`delta` and `base` need `reuse`, which is turned off")
    return _native.SaveOptions(
        overwrite=overwrite,
        compress=compress,
        delta=delta,
        base="" if base is None else exact_name(base),
        store_as={glob: dtype_name(dtype) for glob, dtype in (store_as or {}).items()},
        reuse=reuse,
        metrics=numbers_of(metrics or {}),
        notes={_text(name): _text(value) for name, value in (notes or {}).items()},
        world_size=world_size,
    )


def numbers_of(metrics: Mapping[str, SupportsFloat]) -> dict[str, float]:
    numbers = {}
    for name, value in metrics.items():
        try:
            numbers[_text(name)] = _number(value)
        except (TypeError, ValueError, RuntimeError):
            raise UsageError(f"the metric {name!r} must be one number, not {value!r}") from None
    return numbers


def _text(value: object) -> str:
    # A path or a variable that was not UTF-8 holds surrogates, which nothing can store.
    return str(value).encode(errors="backslashreplace").decode()


def _number(value: Any) -> float:
    # A loss is usually a tensor that requires grad, for which float() warns.
    return float(value.item() if hasattr(value, "item") else value)
