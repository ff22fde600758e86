"""Puts the best checkpoint of a resumed Trainer back on the disk, where the Trainer loads it."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

from tensorkeep._huggingface import folders, ranks
from tensorkeep._huggingface.options import Options
from tensorkeep._huggingface.pulls import Puller, led_to
from tensorkeep.errors import DamagedError, NotFoundError


class BestFolder(NamedTuple):
    folder: Path
    # The stored checkpoint's name, or None if only the disk has it.
    name: str | None


def restore_best_folder(
    step: int, names: list[str], state: Any, options: Options, puller: Puller
) -> BestFolder | None:
    """Puts the best checkpoint's folder on this rank's disk, or returns None if it cannot be found.

    All ranks call this together. `names` are the run's checkpoints at the best step. A folder that
    is on the disk already is kept only if its log shows that it led to this state.
    """
    folder = folders.folder_at(options.output_dir, step)
    recorded = state.best_model_checkpoint
    if recorded and led_to(Path(recorded), state.log_history):
        folder = Path(recorded)

    def ensure_folder(log: list[Any]) -> BestFolder | None:
        for name in names:
            with contextlib.suppress(NotFoundError, DamagedError):
                if puller.ensure_folder(name, folder, log):
                    return BestFolder(folder, name)
        return BestFolder(folder, None) if led_to(folder, log) else None

    def log_by_score() -> list[Any] | None:
        """Returns the log of the stored checkpoint that has the state's best score. This identifies
        the best checkpoint if a callback has edited the state's log since."""
        for name in names if state.is_world_process_zero else []:
            with contextlib.suppress(NotFoundError, DamagedError):
                stored = puller.state_of(name)
                if stored and stored.get("best_metric") == state.best_metric:
                    return list(stored["log_history"])
        return None

    found = ranks.on_each(options, lambda: ensure_folder(state.log_history))
    if not any(found) and (log := ranks.on_each(options, log_by_score)[0]) is not None:
        found = ranks.on_each(options, lambda: ensure_folder(log))
    return found[ranks.own_rank(options)]
