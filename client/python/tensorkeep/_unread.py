"""Keeps `load` from silently omitting arrays and files that `push` could not interpret."""

import fnmatch
import warnings

from tensorkeep import _native
from tensorkeep._notices import listed
from tensorkeep.errors import UnsupportedError

_ADVICE = (
    "pass `select` to load the other tensors, or `pull` the file; an array that NumPy does not "
    "know, such as bfloat16, is read if `push` is given `source_dtype`"
)


def _is_omitted(name: str, has_placeholder: bool, select: str | None) -> bool:
    if select is None or select == name or name.startswith(f"{select}."):
        return not has_placeholder
    # A glob selects only tensors, so it omits an unread array even if that has a placeholder.
    return fnmatch.fnmatchcase(name, select)


def check_nothing_is_omitted(stored: _native.Checkpoint, select: str | None) -> None:
    """Raises if the selection covers an array that was not interpreted.

    Files that were not read at all get a warning, since they are often the same model in another
    format. They raise too if the checkpoint has nothing else to load.
    """
    omitted = [
        description
        for name, description, has_placeholder in stored.unread_arrays()
        if _is_omitted(name, has_placeholder, select)
    ]
    if omitted:
        raise UnsupportedError(f"cannot load {listed(omitted)}; {_ADVICE}")
    if select is None and (files := stored.unread_files()):
        if all(type_name == "file" for *_, type_name, _ in stored.entries()):
            raise UnsupportedError(f"cannot load {listed(files)}; `pull` gives back such files")
        warnings.warn(f"any weights in {listed(files)} are not loaded", stacklevel=3)
