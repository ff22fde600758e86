"""Routes through the plug-in the file accesses that Lightning makes without asking a CheckpointIO.

Lightning offers no hook for them, so `install` wraps its methods, once for the process. Each
wrapper gets the original method first, and just calls that for a Trainer without the plug-in.
"""

import functools
import inspect
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.fabric.connector import _Connector
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.core import saving
from lightning.pytorch.plugins.io import AsyncCheckpointIO
from lightning.pytorch.strategies import FSDPStrategy, ModelParallelStrategy
from lightning.pytorch.trainer.connectors.callback_connector import _CallbackConnector
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector
from lightning.pytorch.trainer.states import TrainerFn

from tensorkeep._lightning import contents, refusals, resuming
from tensorkeep._lightning.files import Files, is_checkpoint_name
from tensorkeep._lightning.tags import AnyPath, on_disk, saved_path
from tensorkeep._lightning.wrappers import after_saves, files_of, wait_for_saves
from tensorkeep._state.save.models import describe_models
from tensorkeep.errors import UnsupportedError, UsageError

_Original = Callable[..., Any]

# The files of each run that this process has used, by server and run, the oldest first.
# `load_from_checkpoint` has no Trainer through which to find them, and may outlast the plug-in.
_runs: dict[tuple[str | None, str], Files] = {}


def _attach_model_callbacks(original: _Original, connector: Any) -> None:
    """Checks the Trainer's setup, at the first point at which all its callbacks are known."""
    original(connector)
    trainer = connector.trainer
    if (files := files_of(trainer.strategy)) is None:
        return
    if trainer.state.fn == TrainerFn.FITTING:
        refusals.check_fit(files, trainer)
    # `hpc_save_path` is a static method, so a wrapper on the class could not find the Trainer.
    trainer._checkpoint_connector.hpc_save_path = functools.partial(_hpc_save_path, files)


def _dump_checkpoint(original: _Original, connector: Any, *args: Any, **kwargs: Any) -> Any:
    """The plug-in gets only tensors, so the module's models are described here."""
    checkpoint, trainer = original(connector, *args, **kwargs), connector.trainer
    if files_of(trainer.strategy) is not None and trainer.is_global_zero:
        names = [f"state_dict.{name}" for name in checkpoint.get("state_dict") or ()]
        if models := describe_models([("state_dict", trainer.lightning_module)], names):
            checkpoint[contents.MODELS_KEY] = models
    return checkpoint


def _set_up_fabric(original: _Original, connector: Any) -> None:
    original(connector)
    if files_of(connector.strategy):
        refusals.check_strategy(connector.strategy)


def _file_exists(original: _Original, callback: Any, filepath: str, trainer: Any) -> Any:
    if (files := files_of(trainer.strategy)) is None:
        return original(callback, filepath, trainer)
    wait_for_saves(trainer.strategy)
    exists = trainer.is_global_zero and _is_taken(files, callback, filepath)
    return trainer.strategy.reduce_boolean_decision(exists, all=False)


def _is_taken(files: Files, callback: Any, path: str) -> bool:
    """Whether ModelCheckpoint should choose another name, such as best-v1.ckpt."""
    # The callback's own file system also sees real files in a remote folder, such as a bucket.
    if callback._fs.exists(path):
        return True
    # Earlier releases of the plug-in noted no paths, so their last.ckpt seems to be in every
    # folder. Overwrite it, as they did. Otherwise RUN@last.ckpt would never advance after the
    # upgrade.
    if Path(path).name == callback.CHECKPOINT_NAME_LAST + callback.FILE_EXTENSION:
        holder = files.find(path)
        if holder is not None and saved_path(holder) is None:
            return False
    return files.exists(path)


def _link_checkpoint(original: _Original, trainer: Any, filepath: str, linkpath: str) -> None:
    if (files := files_of(trainer.strategy)) is None:
        original(trainer, filepath, linkpath)
        return
    if trainer.is_global_zero:
        after_saves(trainer.strategy, lambda: files.link(filepath, linkpath))
    trainer.strategy.barrier()


def _parse_ckpt_path(
    original: _Original, connector: Any, state_fn: Any, ckpt_path: Any, *args: Any, **kwargs: Any
) -> Any:
    trainer, chosen = connector.trainer, None
    if (files := files_of(trainer.strategy)) is not None:
        wait_for_saves(trainer.strategy)
        if ckpt_path == "last":
            chosen = resuming.last(files, trainer, in_any_folder=True)
        elif ckpt_path is None and _resumes_after_exception(connector, state_fn):
            chosen = resuming.last(files, trainer, in_any_folder=False)
        elif ckpt_path:
            ckpt_path = resuming.path_after_move(files, trainer, ckpt_path)
    return chosen or original(connector, state_fn, ckpt_path, *args, **kwargs)


def _resumes_after_exception(connector: Any, state_fn: Any) -> bool:
    """Whether Lightning takes a missing `ckpt_path` for "last". Under SLURM, "hpc" comes first."""
    return (
        state_fn == TrainerFn.FITTING
        and any(isinstance(each, OnExceptionCheckpoint) for each in connector.trainer.callbacks)
        and not (SLURMEnvironment.detect() and connector._hpc_resume_path)
    )


def _hpc_resume_path(original: _Original, connector: Any) -> Any:
    trainer, among_files = connector.trainer, original(connector)
    if (files := files_of(trainer.strategy)) is None:
        return among_files
    return resuming.hpc_path(files, trainer.default_root_dir, among_files, ahead=0)


def _hpc_save_path(files: Files, folder: str) -> str | None:
    return resuming.hpc_path(files, folder, _CheckpointConnector.hpc_save_path(folder), ahead=1)


def _resume_start(original: _Original, connector: Any, *args: Any, **kwargs: Any) -> None:
    """Counts a load as resuming only in a fit, so that testing a checkpoint changes no history."""
    if (files := files_of(connector.trainer.strategy)) is None:
        original(connector, *args, **kwargs)
        return
    files.resumes_on_load = connector.trainer.state.fn == TrainerFn.FITTING
    try:
        original(connector, *args, **kwargs)
    finally:
        files.resumes_on_load = False


def _load_through_a_file(
    original: _Original, strategy: Any, checkpoint_path: Any, *args: Any, **kwargs: Any
) -> Any:
    """FSDPStrategy and ModelParallelStrategy read only real files, at rank 0's path. So one rank
    of each machine writes the checkpoint to that path, in a temporary folder."""
    files = files_of(strategy)
    if files is None or strategy.broadcast(on_disk(checkpoint_path).exists()):
        return original(strategy, checkpoint_path, *args, **kwargs)
    wait_for_saves(strategy)
    folder = Path(strategy.broadcast(tempfile.mkdtemp() if strategy.is_global_zero else None))
    try:
        if strategy.local_rank == 0:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Machines may share the folder, so the file appears only when it is whole.
            partial = folder / f"rank-{strategy.global_rank}"
            torch.save(files.load(checkpoint_path, "cpu", kwargs.get("weights_only")), partial)
            partial.replace(folder / "full.ckpt")
        strategy.barrier()
        loaded = original(strategy, folder / "full.ckpt", *args, **kwargs)
        strategy.barrier()
        return loaded
    finally:
        if strategy.local_rank == 0:
            shutil.rmtree(folder, ignore_errors=True)


def _load_for_module(
    original: _Original, path: Any, map_location: Any = None, weights_only: bool | None = None
) -> Any:
    """Serves `load_from_checkpoint`, which only reads, so that no job's history changes."""
    is_stored = isinstance(path, str | os.PathLike) and not on_disk(path).exists()
    if not is_stored or (files := _files_with(path)) is None:
        return original(path, map_location=map_location, weights_only=weights_only)
    resumes, files.resumes_on_load = files.resumes_on_load, False
    try:
        return files.load(path, map_location, weights_only)
    finally:
        files.resumes_on_load = resumes


def _files_with(path: AnyPath) -> Files | None:
    """Looks for the path in this process's runs, on the newest plug-in's server first."""
    newest_first = list(reversed(_runs.values()))
    if is_checkpoint_name(path):
        return newest_first[0]
    for server in dict.fromkeys(files.server for files in newest_first):
        found = [(f, c) for f in newest_first if f.server == server and (c := f.find(path))]
        if len(found) > 1:
            names = " or ".join(checkpoint.name for _, checkpoint in found)
            raise UsageError(f"several runs have saved {path}; pass {names} instead")
        if found:
            return found[0][0]
    return None


def _remove_in_order(original: _Original, wrapper: Any, *args: Any, **kwargs: Any) -> None:
    if files_of(wrapper) is None:
        original(wrapper, *args, **kwargs)
    else:
        after_saves(wrapper, lambda: original(wrapper, *args, **kwargs))


def _load_in_order(original: _Original, wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    if files_of(wrapper) is not None:
        wait_for_saves(wrapper)
    return original(wrapper, *args, **kwargs)


_WRAPPERS: list[tuple[Any, str, Callable[..., Any]]] = [
    (_CallbackConnector, "_attach_model_callbacks", _attach_model_callbacks),
    (_Connector, "_lazy_init_strategy", _set_up_fabric),
    (ModelCheckpoint, "file_exists", _file_exists),
    (ModelCheckpoint, "_link_checkpoint", _link_checkpoint),
    (_CheckpointConnector, "dump_checkpoint", _dump_checkpoint),
    (_CheckpointConnector, "_parse_ckpt_path", _parse_ckpt_path),
    (_CheckpointConnector, "_hpc_resume_path", _hpc_resume_path),
    (_CheckpointConnector, "resume_start", _resume_start),
    (FSDPStrategy, "load_checkpoint", _load_through_a_file),
    (ModelParallelStrategy, "load_checkpoint", _load_through_a_file),
    (saving, "pl_load", _load_for_module),
    (AsyncCheckpointIO, "remove_checkpoint", _remove_in_order),
    (AsyncCheckpointIO, "load_checkpoint", _load_in_order),
]


def _wrapped(member: Any, wrapper: Callable[..., Any]) -> Any:
    if isinstance(member, property):
        return property(_wrapped(member.fget, wrapper))
    if isinstance(member, staticmethod):
        return staticmethod(_wrapped(member.__func__, wrapper))
    return functools.wraps(member)(lambda *args, **kwargs: wrapper(member, *args, **kwargs))


@functools.cache
def _wrap_lightning() -> None:
    missing = [
        f"{owner.__name__}.{name}" for owner, name, _ in _WRAPPERS if not hasattr(owner, name)
    ]
    if missing:
        raise UnsupportedError(
            f"the plug-in does not work with Lightning {lightning.__version__}, which has no "
            f"{', '.join(missing)}; it is tested with 2.6"
        )
    for owner, name, wrapper in _WRAPPERS:
        setattr(owner, name, _wrapped(inspect.getattr_static(owner, name), wrapper))


def install(files: Files) -> None:
    """Makes Lightning find these files. Every plug-in calls this when it is made or unpickled."""
    _wrap_lightning()
    _runs.pop((files.server, files.run), None)
    _runs[files.server, files.run] = files
