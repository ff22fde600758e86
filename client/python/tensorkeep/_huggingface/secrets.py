"""Keeps tokens and passwords out of the stored copy of training_args.bin."""

import contextlib
import copy
import os
import re
import shutil
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

_ARGUMENTS_FILE = "training_args.bin"
_SECRET = re.compile(
    r".*(token|secret|passw(or)?d|credentials?|authorization|(api|access|secret|private)[_-]?key)",
    re.IGNORECASE,
)
# Subclasses of the arguments also have fields for a tokenizer's special tokens.
_TOKENIZER_FIELD = re.compile(r"(bos|eos|pad|unk|sep|cls|mask|stop)_token")


@contextlib.contextmanager
def without_secrets(folder: Path, args: Any, from_earlier_job: bool) -> Iterator[Path]:
    """Yields a folder to push in place of `folder`, which stays as the Trainer wrote it.

    An earlier job's arguments could be searched only by unpickling them, so `args` replace them.
    """
    cleaned = _cleaned(args, {})
    if (cleaned is args and not from_earlier_job) or not (folder / _ARGUMENTS_FILE).exists():
        yield folder
        return
    with tempfile.TemporaryDirectory() as temporary:
        # A push follows links, so no weights are copied.
        mirror = Path(temporary, folder.name)
        shutil.copytree(folder.absolute(), mirror, copy_function=os.symlink)
        (mirror / _ARGUMENTS_FILE).unlink()
        torch.save(cleaned, mirror / _ARGUMENTS_FILE)
        yield mirror


def _is_secret(name: object, value: object) -> bool:
    if not isinstance(name, str) or value is None or isinstance(value, int | float):
        return False
    return _SECRET.fullmatch(name) is not None and _TOKENIZER_FIELD.fullmatch(name) is None


def _cleaned(value: Any, seen: dict[int, Any]) -> Any:
    """Returns a copy in which each secret is None, or the value itself if it holds no secret.
    `seen` has the results so far, by the ids of their values."""
    if id(value) in seen:
        return seen[id(value)]
    if isinstance(value, dict):
        parts = value
    elif type(value) in (list, tuple):
        parts = dict(enumerate(value))
    elif isinstance(value, type | types.ModuleType | types.FunctionType):
        # Pickle stores only their names.
        return value
    else:
        parts = getattr(value, "__dict__", {})

    seen[id(value)] = value
    changes = {}
    for name, part in parts.items():
        new = None if _is_secret(name, part) else _cleaned(part, seen)
        if new is not part:
            changes[name] = new
    if not changes:
        return value
    if type(value) in (list, tuple):
        result = type(value)((parts | changes).values())
    else:
        result = copy.copy(value)
        (result if isinstance(value, dict) else vars(result)).update(changes)
    seen[id(value)] = result
    return result
