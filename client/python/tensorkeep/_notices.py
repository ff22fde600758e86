"""Warnings and log messages about a run's history.

Anything that the job should act on is a warning. The checkpoints that its calls removed are
reported to the logger "tensorkeep".
"""

import contextlib
import dataclasses
import logging
import warnings
from collections.abc import Container
from typing import Any

from tensorkeep import _native
from tensorkeep._client import Checkpoint
from tensorkeep.errors import DamagedError, NotFoundError

_log = logging.getLogger("tensorkeep")
_MAX_LISTED = 5


def listed(names: list[str]) -> str:
    rest = len(names) - _MAX_LISTED
    return ", ".join(names[:_MAX_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


@dataclasses.dataclass(frozen=True)
class Removal:
    """A checkpoint that a call removed. As a string, it says why, and how to undo that."""

    name: str
    id: str
    tags: list[str]
    reason: str
    # The name of a value of the protocol's Removal.Fate.
    fate: str = dataclasses.field(repr=False)
    name_taken: bool = dataclasses.field(repr=False)

    @property
    def in_trash(self) -> bool:
        return self.fate == "FATE_IN_TRASH"

    @property
    def name_by_id(self) -> str:
        return f"{self.name.partition('@')[0]}@id:{self.id}"

    def __str__(self) -> str:
        tags = f" (tagged {', '.join(self.tags)})" if self.tags else ""
        undo = f"tensorkeep undelete {self.name_by_id}{' --overwrite' if self.name_taken else ''}"
        outcome = {
            "FATE_IN_TRASH": f"to undo: {undo}",
            "FATE_TURNOVER": "routine turnover skips the trash",
            "FATE_NO_ROOM": "there is no room to keep it in the trash",
        }
        return (
            f"{self.name}{tags} was {self.reason}; {outcome.get(self.fate, 'it is gone for good')}"
        )


def log_removed(
    removed: list[dict[str, Any]], own_ids: Container[str], by_request: bool = False
) -> None:
    """Logs each removal as a WARNING, or as INFO if it is routine turnover, or the job replaced or
    deleted a checkpoint of its own."""
    for removal in (Removal(**fields) for fields in removed):
        expected = (removal.name_taken or by_request) and removal.id in own_ids
        routine = expected or removal.fate == "FATE_TURNOVER"
        _log.log(logging.INFO if routine else logging.WARNING, "%s", removal)


def log_branched(checkpoint: Checkpoint, superseded_count: int, former_latest_id: str) -> None:
    _log.warning(
        "%s goes on from %s, and supersedes the %d after that; to undo, once any of them that went "
        "to the trash are undeleted: tensorkeep rollback %s@id:%s",
        checkpoint.name,
        checkpoint.parent,
        superseded_count,
        checkpoint.name.partition("@")[0],
        former_latest_id,
    )


def log_waiting(outage: str, retry_seconds: float) -> None:
    _log.warning("%s; retrying for up to %g seconds", outage, retry_seconds)


def warn_missed(before: Checkpoint, count: int, names: list[str]) -> None:
    which = f": {listed(names)}" if names else ""
    warn(f"the watch missed {count} before {before.name}, which had been removed{which}")


def warn_overruled(run: str, operators_policy: str) -> None:
    warn(
        f"the operator's retention policy for {run} overrules this job's: it keeps "
        f"{operators_policy}, and that stays too"
    )


def warn_old_server(run: str) -> None:
    warn(
        f"the server is too old for conditional commits, and has no trash: another job can "
        f"overwrite {run} unnoticed, and this one cannot go back to an older step; upgrade it"
    )


def warn_passed_over(chosen: Checkpoint, passed_over: list[Checkpoint]) -> None:
    why = [f"{each.name} ({'damaged' if each.damaged else 'marked bad'})" for each in passed_over]
    warn(f"restoring {chosen.name}, and passing over {listed(why)}")


def warn_if_not_finite(client: _native.Client, chosen: Checkpoint) -> None:
    advice = 'restore(state, "healthy") goes back to the last checkpoint without'
    if chosen.nan_count:
        names = ["some tensors"]
        # The restore that follows raises these errors itself.
        with contextlib.suppress(DamagedError, NotFoundError):
            names = [repr(name) for name in client.tensors_with_nan(chosen.id)]
        warn(f"{chosen.name} has NaN in {listed(names)}; {advice}")
    elif chosen.new_inf_in:
        warn(f"{chosen.name} has gained Inf in {chosen.new_inf_in!r}; {advice}")
