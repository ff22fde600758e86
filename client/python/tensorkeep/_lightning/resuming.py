"""Finds the checkpoint that a Trainer's `ckpt_path` means, where Lightning would list a folder."""

import re
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint

from tensorkeep import _notices
from tensorkeep._client import Checkpoint
from tensorkeep._lightning import tags
from tensorkeep._lightning.files import Files, is_fit_to_resume
from tensorkeep._lightning.tags import AnyPath

# Pairs of what to pass as `ckpt_path`, and the checkpoint that it loads.
_Found = list[tuple[str, Checkpoint]]


def last(files: Files, trainer: Any, in_any_folder: bool) -> str | None:
    """Returns what "last" means among the run's checkpoints, or None if it has no such file."""
    found = _last_files(trainer, files.find, files)
    if not found and in_any_folder and _has_moved(files, trainer):
        namesakes = _last_files(trainer, files.find_in_any_folder, files)
        found = [(files.name_of(checkpoint), checkpoint) for _, checkpoint in namesakes]
        if found:
            _notices.warn(f'"last" is taken from another folder of {files.run}, as this one is new')
    if not found:
        return None
    path, newest = max(found, key=lambda pair: (not pair[1].superseded, pair[1].step))
    if is_fit_to_resume(newest):
        return path
    why = "damaged" if newest.damaged else "marked bad" if newest.marked_bad else "superseded"
    _notices.warn(f'"last" is {newest.name}, which is {why}; taking the latest that is fit instead')
    return files.latest()


def path_after_move(files: Files, trainer: Any, path: AnyPath) -> AnyPath:
    """Returns the checkpoint with the path's file name if the job has restarted with a new
    `dirpath`, and otherwise the path itself."""
    if tags.full_path(path).parent not in _folders(trainer) or files.exists(path):
        return path
    namesake = files.find_in_any_folder(path)
    if namesake is None or not _has_moved(files, trainer):
        return path
    _notices.warn(f"{path} is taken from another folder of {files.run}, as this one is new")
    return files.name_of(namesake)


def hpc_path(files: Files, folder: AnyPath, on_disk: str | None, ahead: int) -> str | None:
    """Returns the folder's hpc_ckpt_N.ckpt whose N is `ahead` above the run's highest, unless
    `on_disk`, which is what Lightning makes of the real files, has a higher N."""

    def number_in(name: str) -> int:
        match = re.match(r"hpc_ckpt_(\d+)", name)
        return int(match[1]) if match else 0

    numbers = {number_in(tag) for checkpoint in files.checkpoints() for tag in checkpoint.tags}
    stored = [n for n in numbers if n > 0 and files.find(f"{folder}/hpc_ckpt_{n}.ckpt")]
    number = max(stored, default=0) + ahead
    is_higher = number > number_in(PurePath(on_disk or "").name)
    return f"{folder}/hpc_ckpt_{number}.ckpt" if is_higher else on_disk


def _model_checkpoints(trainer: Any) -> Iterator[tuple[Any, str]]:
    """Yields each ModelCheckpoint with its folder, which is not yet set when a job starts."""
    for callback in trainer.callbacks:
        if isinstance(callback, ModelCheckpoint):
            yield callback, str(callback._ModelCheckpoint__resolve_ckpt_dir(trainer))  # type: ignore[attr-defined]


def _folders(trainer: Any) -> list[PurePath]:
    return [tags.folder_path(folder) for _, folder in _model_checkpoints(trainer)]


def _has_moved(files: Files, trainer: Any) -> bool:
    """Whether the run has nothing from any of the folders to which this Trainer saves."""
    folders = set(_folders(trainer))
    saved = (tags.saved_path(checkpoint) for checkpoint in files.checkpoints())
    return all(path is None or folders.isdisjoint(path.parents) for path in saved)


def _last_files(trainer: Any, find: Callable[[str], Checkpoint | None], files: Files) -> _Found:
    paths = [
        each.ckpt_path for each in trainer.callbacks if isinstance(each, OnExceptionCheckpoint)
    ]
    checkpoints = files.checkpoints()
    # A link has no note, so its version is known only from its tag.
    all_tags = " ".join(tag for checkpoint in checkpoints for tag in checkpoint.tags)
    versions = {"", *re.findall(r"-v\d+", all_tags)}
    saved = [path for checkpoint in checkpoints if (path := tags.saved_path(checkpoint))]
    for callback, folder in _model_checkpoints(trainer):
        stem, extension = callback.CHECKPOINT_NAME_LAST, callback.FILE_EXTENSION
        names = {f"{stem}{version}{extension}" for version in versions}
        names |= {p.name for p in saved if p.name.startswith(stem) and p.suffix == extension}
        paths += [f"{folder}/{name}" for name in sorted(names)]
    return [(path, checkpoint) for path in paths if (checkpoint := find(path))]
