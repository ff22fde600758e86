"""The functions that list, label, copy and delete checkpoints, as the commands do.

Each takes a name, or a Checkpoint, which stands for its id. What retention removes because of a
change is reported to the logger "tensorkeep".
"""

from collections.abc import Mapping
from typing import Any, Literal, SupportsFloat

from tensorkeep import _notices
from tensorkeep._client import Checkpoint, connect, exact_name, numbers_of, save_options
from tensorkeep._notices import Removal
from tensorkeep.errors import UsageError


def ls(prefix: str = "", *, server: str | None = None, deleted: bool = False) -> list[Checkpoint]:
    """Lists the checkpoints whose PROJECT/RUN starts with `prefix`. End it with "@" for one run
    alone. With `deleted`, lists the trash."""
    return [
        Checkpoint(**info)
        for info in connect(server).checkpoints(exact_name(prefix), deleted=deleted)
    ]


def _label(name: str | Checkpoint, server: str | None, **changes: Any) -> Checkpoint:
    info, removed = connect(server).label(exact_name(name), **changes)
    _notices.log_removed(removed, own_ids=())
    return Checkpoint(**info)


def tag(
    name: str | Checkpoint, tag: str, *, server: str | None = None, remove: bool = False
) -> Checkpoint:
    """Gives a checkpoint a lasting name, which also keeps it from retention. The tag leaves any
    other checkpoint of the run. With `remove`, takes the tag away."""
    if not (isinstance(tag, str) and tag.isascii()):
        raise UsageError(f"a tag is a word of letters, digits, '.', '_' and '-', not {tag!r}")
    return _label(name, server, **{"remove_tags" if remove else "add_tags": [tag]})


def mark(
    name: str | Checkpoint, mark: Literal["bad", "good"], *, server: str | None = None
) -> Checkpoint:
    """Marks a checkpoint as bad, so that a restore passes over it. "good" undoes that, and accepts
    new Inf."""
    if mark not in ("bad", "good"):
        raise UsageError(f"the mark is 'bad' or 'good', not {mark!r}")
    return _label(name, server, marked_bad=mark == "bad")


def metric(
    name: str | Checkpoint,
    metrics: Mapping[str, SupportsFloat] | None = None,
    /,
    *,
    server: str | None = None,
    **more: SupportsFloat,
) -> Checkpoint:
    """Records numbers about a committed checkpoint, given as a dict or as keyword arguments."""
    if not isinstance(metrics, Mapping | None) or not (metrics or more):
        raise UsageError("name the metrics, as in tk.metric(name, val_loss=2.3), or pass a dict")
    return _label(name, server, metrics=numbers_of({**(metrics or {}), **more}))


def copy(
    name: str | Checkpoint,
    to: str,
    *,
    server: str | None = None,
    to_server: str | None = None,
    metrics: Mapping[str, SupportsFloat] | None = None,
    notes: Mapping[str, object] | None = None,
    overwrite: bool = False,
    compress: bool | None = None,
    delta: bool | None = None,
    base: str | Checkpoint | None = None,
    store_as: Mapping[str, Any] | None = None,
) -> Checkpoint:
    """Copies a checkpoint, with its metrics and notes, to another run, project or server.

    Without a step, `to` takes its run's next or, in an empty run, that of the original.
    """
    options = save_options(
        overwrite=overwrite,
        compress=compress,
        delta=delta,
        base=base,
        store_as=store_as,
        metrics=metrics,
        notes=notes,
    )
    result = connect(server).copy(exact_name(name), to, to_server or "", options)
    _notices.log_removed(result["removed"], own_ids=())
    return Checkpoint(**result["checkpoint"])


def delete(
    name: str | Checkpoint,
    *,
    server: str | None = None,
    all: bool = False,
    purge: bool = False,
    deleted: bool = False,
    dry_run: bool = False,
) -> list[Removal]:
    """Moves a checkpoint, the steps RUN@FIRST..LAST or, with `all`, a whole run to the trash.

    `purge` deletes for good; with `deleted` too, it takes only what is in the trash already.
    `dry_run` only returns what would go.
    """
    removed = connect(server).delete(
        exact_name(name), whole_run=all, purge=purge, only_deleted=deleted, dry_run=dry_run
    )
    return [Removal(**fields) for fields in removed]


def undelete(
    name: str | Checkpoint | Removal,
    *,
    server: str | None = None,
    all: bool = False,
    overwrite: bool = False,
) -> list[Checkpoint]:
    """Brings a checkpoint, the steps RUN@FIRST..LAST or, with `all`, a run back from the trash.

    `overwrite` takes back its step and its tags, if other checkpoints have them now.
    """
    name = exact_name(name)
    infos, tags_left, removed = connect(server).undelete(name, whole_run=all, overwrite=overwrite)
    _notices.log_removed(removed, own_ids=())
    for left in tags_left:
        _notices.warn(f"the tag {left} stays with the checkpoint that has it now")
    return [Checkpoint(**info) for info in infos]
