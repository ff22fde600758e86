"""Attaches files to a snapshot, beside its state. See core/manifest/attachments.h."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import TypeAlias

import numpy as np

from tensorkeep._state.nodes import FILE_TYPE, Blob
from tensorkeep._state.save.snapshot import Piece, Snapshot
from tensorkeep.errors import InputError, UsageError

AnyPath: TypeAlias = str | os.PathLike[str]
# Files and folders, or a mapping from the name that each is to have to its path or its bytes.
Files: TypeAlias = AnyPath | Iterable[AnyPath] | Mapping[str, AnyPath | bytes]

_FILE_PREFIX = "file:"
_MODELS_NAME = "tensorkeep:models"
ATTACHMENT_PREFIXES = _FILE_PREFIX, _MODELS_NAME


def attach(snapshot: Snapshot, files: Files, models: bytes | None) -> None:
    """Reads the files now, so that they may change during a background save."""
    contents = {_MODELS_NAME: models} if models else {}
    for name, data in _read(files):
        if contents.setdefault(_FILE_PREFIX + name, data) != data:
            raise UsageError(f"two of the `files` would be named {name!r}")
    if not contents:
        return
    for name in contents:
        for folder in map(str, PurePosixPath(name).parents):
            if folder in contents:
                clash = folder.removeprefix(_FILE_PREFIX)
                raise UsageError(f"among the `files`, {clash!r} would be both a file and a folder")
    taken = {blob.name for blob in snapshot.blobs} | {name for name, _ in snapshot.views}
    for name, data in sorted(contents.items()):
        if name in taken:
            raise UsageError(f"the state has a tensor named {name!r}, which is reserved")
        blob = Blob(name, "opaque", (len(data),), type_name=FILE_TYPE)
        snapshot.blobs.append(blob)
        snapshot.pieces.append(Piece(blob, None, np.frombuffer(data, np.uint8), is_exclusive=True))


def _read(files: Files) -> Iterator[tuple[str, bytes]]:
    if isinstance(files, Mapping):
        named = list(files.items())
    elif isinstance(files, str | os.PathLike) or not isinstance(files, Iterable):
        named = [("", files)]
    else:
        named = [("", each) for each in files]
    for name, source in named:
        if isinstance(source, bytes) and name:
            yield _checked(name), source
        elif isinstance(source, str | os.PathLike):
            try:
                for inner, path in _files_at(name, Path(source).expanduser()):
                    yield _checked(inner), path.read_bytes()
            except OSError as error:
                raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        else:
            raise UsageError(
                f"`files` takes paths, not a {type(source).__name__}; for a tokenizer, pass the "
                "folder that its `save_pretrained` wrote"
            )


def _files_at(name: str, path: Path) -> Iterator[tuple[str, Path]]:
    """A folder stands for its contents, without hidden ones such as .git and .cache."""
    if not path.is_dir():
        yield name or path.name, path
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith("."):
            yield from _files_at(str(PurePosixPath(name, child.name)), child)


def _checked(name: str) -> str:
    if not name.isprintable() or {"", ".", ".."} & set(name.split("/")):
        raise UsageError(f"a file's name is a relative path without '.' or '..', not {name!r}")
    return name
