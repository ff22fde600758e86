"""Finds the plug-in inside Lightning's wrappers, and waits for AsyncCheckpointIO's saves."""

from collections.abc import Callable, Iterator
from typing import Any

from lightning.fabric.plugins import CheckpointIO
from lightning.pytorch.plugins.io import AsyncCheckpointIO

from tensorkeep._lightning.files import Files


def _layers(owner: Any) -> Iterator[Any]:
    """Yields a strategy or a plug-in, and then each plug-in inside it, the outermost first."""
    yield owner
    while isinstance(owner := getattr(owner, "_checkpoint_io", None), CheckpointIO):
        yield owner


def files_of(owner: Any) -> Files | None:
    """Returns the files of a strategy or a wrapper, or None if it does not use our plug-in."""
    for layer in _layers(owner):
        if isinstance(files := getattr(layer, "_files", None), Files):
            return files
    return None


def _saving_in_background(owner: Any) -> Any:
    for layer in _layers(owner):
        if isinstance(layer, AsyncCheckpointIO) and layer._executor is not None:
            return layer
    return None


def wait_for_saves(owner: Any) -> None:
    if wrapper := _saving_in_background(owner):
        wrapper._executor.submit(lambda: None).result()


def after_saves(owner: Any, action: Callable[[], None]) -> None:
    """Runs the action once the saves that came before it have succeeded, and does not wait for
    them. So an older checkpoint is never removed before the newer one is stored."""
    wrapper = _saving_in_background(owner)
    if wrapper is None:
        action()
        return

    def run() -> None:
        if wrapper._error is None:
            try:
                action()
            except BaseException as error:
                # The wrapper raises this at its next save, or when training ends.
                wrapper._error = error

    wrapper._executor.submit(run)
