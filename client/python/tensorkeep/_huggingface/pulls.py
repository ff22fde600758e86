"""Pulls stored checkpoints into `output_dir`, which several ranks may share."""

import contextlib
import fcntl
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tensorkeep import _notices
from tensorkeep._huggingface.folders import leads_to, saved_state
from tensorkeep.errors import InputError

# `push_to_hub` uploads all of `output_dir` except checkpoint-* and names that start with "_".
_FOLDER = "_tensorkeep-resume"


class Puller:
    def __init__(self, output_dir: Path, pull: Callable[[str, str], object]) -> None:
        self._root, self._pull = output_dir / _FOLDER, pull

    def pull_for_resume(self, name: str, checkpoint_id: str) -> Path:
        """Returns a folder with this checkpoint. The folder appears only once it is complete."""
        folder = self._root / checkpoint_id
        with self._locked():
            try:
                if not folder.exists():
                    self._pull(name, f"{folder}/")
            except InputError:
                if not folder.exists():
                    raise
        return folder

    def ensure_folder(self, name: str, folder: Path, log: list[Any]) -> bool:
        """Makes `folder` hold a checkpoint from which training led to the state with this log, and
        returns whether it does. The stored checkpoint is pulled only if the folder is not one."""
        with self._locked():
            if not led_to(folder, log):
                with self._pulled(name) as pulled:
                    if led_to(pulled, log) and not led_to(folder, log):
                        _move_aside(folder)
                        # Without locks, another rank may rename first. The check below covers that.
                        with contextlib.suppress(OSError):
                            pulled.rename(folder)
            return led_to(folder, log)

    def state_of(self, name: str) -> dict[str, Any]:
        """Returns a stored checkpoint's saved state, which is empty if it is not a Trainer's."""
        with self._pulled(name) as pulled:
            return saved_state(pulled)

    def clear(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)

    @contextlib.contextmanager
    def _pulled(self, name: str) -> Iterator[Path]:
        folder = self._root / uuid.uuid4().hex
        self._root.mkdir(parents=True, exist_ok=True)
        try:
            self._pull(name, f"{folder}/")
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Locks the folder, so that the first rank pulls and the others find the work done."""
        self._root.mkdir(parents=True, exist_ok=True)
        with (self._root / "lock").open("w") as lock:
            # Some network mounts have no locks. There each rank pulls, and the first wins.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _move_aside(folder: Path) -> None:
    """The folder may be the only copy of another job's checkpoint, so it is not deleted."""
    aside = folder.with_name(f"_replaced-{folder.name}-{uuid.uuid4().hex[:8]}")
    with contextlib.suppress(FileNotFoundError):
        folder.rename(aside)
        _notices.warn(f"{folder} is not this run's best checkpoint, so it was moved to {aside}")


def led_to(folder: Path, log: list[Any]) -> bool:
    """Whether training went on from the checkpoint in this folder to the state with this log."""
    return leads_to(saved_state(folder).get("log_history"), log)
