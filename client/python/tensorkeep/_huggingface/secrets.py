"""Keeps tokens and passwords out of the stored copy of training_args.bin."""

import argparse
import contextlib
import copy
import dataclasses
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

_ARGUMENTS_FILE = "training_args.bin"
_SECRET = re.compile(
    r"(.*[_-])?(token|secret|password|passwd|credentials?|(api|access|secret|private)[_-]?key)",
    re.IGNORECASE,
)
# Subclasses of the arguments also have fields for a tokenizer's special tokens.
_TOKENIZERS = re.compile(r"(bos|eos|pad|unk|sep|cls|mask|stop)_token")


@contextlib.contextmanager
def without_secrets(folder: Path, args: Any) -> Iterator[Path]:
    """Yields a folder to push in place of this one, which stays as the Trainer wrote it."""
    cleaned = _cleaned(args, set())
    if cleaned is args or not (folder / _ARGUMENTS_FILE).exists():
        yield folder
        return
    with tempfile.TemporaryDirectory() as temporary:
        # A push follows links, so no weights are copied.
        view = Path(temporary, folder.name)
        shutil.copytree(folder.absolute(), view, copy_function=os.symlink)
        (view / _ARGUMENTS_FILE).unlink()
        torch.save(cleaned, view / _ARGUMENTS_FILE)
        yield view


def _is_secret(name: object, value: object) -> bool:
    if not isinstance(name, str) or value is None or isinstance(value, int | float):
        return False
    return _SECRET.fullmatch(name) is not None and _TOKENIZERS.fullmatch(name) is None


def _cleaned(value: Any, enclosing: set[int]) -> Any:
    """Returns a copy in which each secret is None, or the value itself if it holds no secret."""
    if id(value) in enclosing:
        return value
    is_object = dataclasses.is_dataclass(value) or isinstance(value, argparse.Namespace)
    if is_object and not isinstance(value, type):
        parts = getattr(value, "__dict__", {})
    elif isinstance(value, dict):
        parts = value
    elif type(value) in (list, tuple):
        parts = dict(enumerate(value))
    else:
        return value

    changes = {}
    for name, part in parts.items():
        new = None if _is_secret(name, part) else _cleaned(part, enclosing | {id(value)})
        if new is not part:
            changes[name] = new
    if not changes:
        return value
    if type(value) in (list, tuple):
        return type(value)((parts | changes).values())
    result = copy.copy(value)
    (vars(result) if is_object else result).update(changes)
    return result
