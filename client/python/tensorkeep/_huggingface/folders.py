"""Reads the Trainer's checkpoint folders, and compares the training logs in them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

STATE_FILE = "trainer_state.json"

# The server's limits on a checkpoint's metrics.
_MAX_METRICS = 256
_MAX_NAME_BYTES = 128


def folder_at(output_dir: Path, step: int) -> Path:
    return output_dir / f"checkpoint-{step}"


def generator_file(rank: int) -> str:
    """Names the file to which one of several ranks saves its random generators."""
    return f"rng_state_{rank}.pth"


def step_of(folder: str | None) -> int | None:
    match = re.fullmatch(r"checkpoint-(\d+)", Path(folder or "").name)
    return int(match[1]) if match else None


def saved_state(folder: Path) -> dict[str, Any]:
    """Returns the folder's trainer_state.json, or an empty dict if the folder is missing or
    unfinished. The Trainer writes that file last."""
    try:
        state: dict[str, Any] = json.loads((folder / STATE_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return state


def leads_to(earlier_log: list[Any] | None, later_log: list[Any] | None) -> bool:
    """Whether training went on from one state to another, as their `log_history` shows. A step's
    number cannot tell, since a job that went back has saved the same steps twice."""
    if earlier_log is None or later_log is None:
        return False
    # As text, NaN equals NaN.
    start = json.dumps(later_log[: len(earlier_log)], sort_keys=True)
    return json.dumps(earlier_log, sort_keys=True) == start


def metrics_at(step: int, log: list[dict[str, Any]]) -> dict[str, float]:
    """Returns the numbers logged at this step, as far as they fit a checkpoint's metrics. All of
    them are in the saved state anyway."""
    metrics = {
        name: value
        for entry in log
        if entry.get("step") == step
        for name, value in entry.items()
        if isinstance(value, int | float) and name != "step" and _can_name_a_metric(name)
    }
    return dict(list(metrics.items())[:_MAX_METRICS])


def contradicts(log: list[dict[str, Any]], step: int, metrics: Mapping[str, float]) -> bool:
    """Whether the log has other numbers at this step than a stored checkpoint's metrics."""
    # As text, NaN equals NaN.
    return any(
        name in metrics and str(float(value)) != str(float(metrics[name]))
        for name, value in metrics_at(step, log).items()
    )


def _can_name_a_metric(name: object) -> bool:
    return (
        isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= _MAX_NAME_BYTES
    )
