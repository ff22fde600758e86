"""How tags and notes record which of Lightning's files a checkpoint stands for.

A checkpoint notes the full path to which it was saved, and has the file's name as its tag. Files in
different folders can share a name. The one that was saved last then has the plain tag, and each of
the others has a tag that ends in a hash of its path. A link is one more tag on its target.
"""

import hashlib
import os
import re
import urllib.parse
from pathlib import Path, PurePath

from tensorkeep._client import Checkpoint

AnyPath = str | os.PathLike[str]

_PATH_NOTE = "lightning.path"
# The `dirpath` of the ModelCheckpoint that saved it, which is where a link to it would lie.
_FOLDER_NOTE = "lightning.dirpath"


def on_disk(path: AnyPath) -> Path:
    """Returns where a real file with this path would be. Lightning takes ~ for the home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for an unknown ~name)


def full_path(path: AnyPath) -> PurePath:
    """Returns the canonical path. Resolves symbolic links among its folders, as ModelCheckpoint
    does."""
    if "://" in str(path):
        return PurePath(path)
    folder, name = os.path.split(on_disk(path))
    return PurePath(os.path.realpath(folder), name)


def folder_path(folder: AnyPath) -> PurePath:
    """Returns a folder's canonical path, as it appears in the `full_path` of its files."""
    return full_path(f"{folder}/file").parent


def notes_for(path: PurePath, dirpaths: list[PurePath]) -> dict[str, str]:
    """Returns the notes that record a file's path. `dirpaths` are the known folders of all the
    Trainer's ModelCheckpoints."""
    paths = {_PATH_NOTE: path}
    if folder := next((parent for parent in path.parents if parent in dirpaths), None):
        paths[_FOLDER_NOTE] = folder
    # Quoting keeps a path that is not valid UTF-8 exact.
    return {key: urllib.parse.quote(os.fsencode(each), safe="/=:@ ") for key, each in paths.items()}


def saved_path(checkpoint: Checkpoint) -> PurePath | None:
    """Returns the path to which the checkpoint was saved, or None if it has no such note."""
    return _noted_path(checkpoint, _PATH_NOTE)


def _noted_path(checkpoint: Checkpoint, key: str) -> PurePath | None:
    note = checkpoint.notes.get(key)
    return None if note is None else PurePath(os.fsdecode(urllib.parse.unquote_to_bytes(note)))


def plain_tag(path: PurePath) -> str:
    """Returns the file's name in the characters that a tag allows, such as
    epoch-3-step-400.ckpt."""
    spelled = path.name.replace("=", "-")
    if re.fullmatch(r"\w[\w.-]{0,100}\.ckpt", spelled, re.ASCII):
        return spelled
    return _hashed(spelled, path.name)


def unique_tag(path: PurePath) -> str:
    """Returns a tag that a file of this name in another folder does not have."""
    return _hashed(path.stem.replace("=", "-"), str(path))


def _hashed(name: str, identity: str) -> str:
    plain = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:100]
    return f"{plain}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]}.ckpt"


def link_tags(checkpoint: Checkpoint) -> list[str]:
    """Returns the tags that name files other than the one to which the checkpoint was saved."""
    saved = saved_path(checkpoint)
    if saved is None:
        return []
    own = (plain_tag(saved), unique_tag(saved))
    return [tag for tag in checkpoint.tags if tag.endswith(".ckpt") and tag not in own]


def path_of_plain_tag(holder: Checkpoint, wanted: PurePath) -> PurePath:
    """Returns the path that `holder` stands for, given that it has `wanted`'s plain tag."""
    saved = saved_path(holder)
    # Without a note only the file's name is known, so it stands for that name in any folder.
    if saved is None:
        return wanted
    if plain_tag(saved) == plain_tag(wanted):
        return saved
    # The tag is a link.
    if folder := _noted_path(holder, _FOLDER_NOTE):
        return folder / wanted.name
    # A checkpoint of weights alone names no `dirpath`, which is its own folder or one above it.
    return wanted if wanted.parent in saved.parents else saved.with_name(wanted.name)
