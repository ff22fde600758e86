"""The functions that save, load, push or pull a checkpoint in one call, from one process."""

import fnmatch
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, SupportsFloat

from tensorkeep import _native
from tensorkeep._client import Checkpoint, connect, exact_name, save_options
from tensorkeep._history import History
from tensorkeep._ranks.group import Ranks
from tensorkeep._state.nodes import Node, elements_of, items_of, map_of, tensor_names
from tensorkeep._state.rank_resolver import RankResolver
from tensorkeep._state.restore.loader import Framework, Loader
from tensorkeep._state.restore.slices import slice_of
from tensorkeep._state.save.attachments import ATTACHMENT_PREFIXES, Files
from tensorkeep._state.save.encoder import Encoder
from tensorkeep._state.tensors import dtype_name
from tensorkeep._transfer.saving import Save
from tensorkeep._transfer.staging import Staging
from tensorkeep._unread import check_nothing_is_omitted
from tensorkeep.errors import NotFoundError, UsageError


def save(
    state: Any,
    name: str,
    *,
    server: str | None = None,
    metrics: Mapping[str, SupportsFloat] | None = None,
    notes: Mapping[str, object] | None = None,
    overwrite: bool = False,
    compress: bool | None = None,
    delta: bool | None = None,
    base: str | Checkpoint | None = None,
    store_as: Mapping[str, Any] | None = None,
    reuse: bool = True,
    files: Files = (),
    allow_pickle: bool = False,
) -> Checkpoint:
    """Saves a tensor, or any state that a Run could, as [PROJECT/]RUN[@VERSION].

    With `delta`, only the differences from `base` are stored. That is a checkpoint of the same
    project, and by default the run's latest. `files` are as for `Run.save`.
    """
    options = save_options(
        overwrite=overwrite,
        compress=compress,
        delta=delta,
        base=base,
        store_as=store_as,
        reuse=reuse,
        metrics=metrics,
        notes=notes,
    )
    snapshot = Encoder(allow_pickle=allow_pickle).take_snapshot(state, files)
    return Save(snapshot, Ranks(distributed=False), Staging(), copy=False).send(
        connect(server), name, options, History.unconditional(name)
    )


def _descend(resolver: RankResolver, node: Node, path: str) -> list[Node]:
    """Returns a list of the one node at a dotted path, or an empty list. Keys may contain dots."""
    node = resolver.contents(node, path)
    items = items_of(node)
    if items is None:
        items = list(enumerate(elements_of(node) or ()))
    for key, value in items:
        if str(key) == path:
            return [value]
        rest = path.removeprefix(f"{key}.")
        if rest != path and (found := _descend(resolver, value, rest)):
            return found
    below = [
        (key.removeprefix(f"{path}."), value)
        for key, value in items
        if isinstance(key, str) and key.startswith(f"{path}.")
    ]
    return [map_of(below)] if below else []


def _select(loader: Loader, resolver: RankResolver, select: str) -> Node:
    if found := _descend(resolver, loader.tree(), select):
        return found[0]
    names = [name for name in loader.entries if fnmatch.fnmatchcase(name, select)]
    if select in loader.entries:
        names = [select]
    # Attached files, and other ranks' tensors, named rankN:NAME, match only a selection that
    # contains a colon.
    if ":" not in select:
        plain = set(tensor_names(RankResolver(loader.entries).resolve(loader.tree(), "")))
        others = set(tensor_names(loader.tree())) - plain
        differing = {name.partition(":")[2] for name in others}
        others.update(n for n in names if n.startswith(ATTACHMENT_PREFIXES) and n not in plain)
        names = [name for name in names if name not in others]
        resolver.fallbacks += (name for name in names if name in differing)
    if not names:
        raise NotFoundError(f"{loader.checkpoint.name} has nothing at {select!r}")
    if select in loader.entries:
        return ("tensor", select)
    return map_of([(name, ("tensor", name)) for name in names])


def _choose_slices(loader: Loader, node: Node, slices: Any) -> None:
    names = list(dict.fromkeys(tensor_names(node)))
    if not isinstance(slices, Mapping):
        if len(names) != 1:
            raise UsageError(
                f"one index needs one tensor, and {len(names)} are selected; narrow `select`, or "
                "pass `slices` a dict from names or globs to indexes"
            )
        slices = {names[0]: slices}
    for glob, index in slices.items():
        matching = [glob] if glob in names else [n for n in names if fnmatch.fnmatchcase(n, glob)]
        if not matching:
            raise NotFoundError(f"{glob!r} in `slices` matches none of the selected tensors")
        for name in matching:
            loader.slices.setdefault(name, slice_of(loader.entries[name], index))


def load(
    name: str | Checkpoint,
    *,
    server: str | None = None,
    select: str | None = None,
    slices: Any = None,
    dtype: Any = None,
    device: Any = "cpu",
    framework: Framework | None = None,
    allow_pickle: bool = False,
) -> Any:
    """Returns a checkpoint's state, in new tensors; only those that are selected are fetched.

    `select` is a dotted path, for what lies there, or a glob, for a dict of the tensors whose names
    match. `slices` is an index such as `np.s_[:8, -4:]` for the one selected tensor, or a dict from
    names or globs to indexes. `dtype` has the server cast the floating-point tensors. NumPy's
    arrays come back as arrays, and all else as PyTorch's tensors if that is installed, unless
    `framework` says otherwise. Where the ranks that saved had different values, these are rank 0's,
    with a warning.
    """
    if framework not in (None, "torch", "numpy", "jax"):
        raise UsageError(f"the framework is 'torch', 'numpy' or 'jax', not {framework!r}")
    if dtype is not None and not (
        "float" in dtype_name(dtype) and dtype_name(dtype) in _native.DTYPES
    ):
        raise UsageError(
            f"tensors are cast only to floating-point types, such as 'bfloat16', not to {dtype!r}"
        )
    device = "cpu" if device is None else device
    with Loader(
        connect(server), exact_name(name), allow_pickle, framework, dtype, device
    ) as loader:
        check_nothing_is_omitted(loader.stored, select)
        resolver = RankResolver(loader.entries)
        node = loader.tree() if select is None else _select(loader, resolver, select)
        node = resolver.resolve(node, select or "")
        resolver.warn(loader.checkpoint.name, [*resolver.refusals, *resolver.fallbacks])
        if slices is not None:
            _choose_slices(loader, node, slices)
        loader.prepare(node, select or "")
        loader.fill()
        return loader.build(node)


def push(
    path: str | os.PathLike[str],
    name: str,
    *,
    server: str | None = None,
    metrics: Mapping[str, SupportsFloat] | None = None,
    notes: Mapping[str, object] | None = None,
    overwrite: bool = False,
    compress: bool | None = None,
    delta: bool | None = None,
    base: str | Checkpoint | None = None,
    source_order: Literal["little", "big"] | None = None,
    source_dtype: Any = None,
    opaque: bool = False,
) -> Checkpoint:
    """Stores a file or a folder, as `tensorkeep push` does, and warns of weights it cannot read.

    `source_order` is the byte order of files that do not state theirs. `source_dtype` is the dtype
    of NumPy arrays that state only a size, or a mapping from globs over their names to dtypes.
    `opaque` stores the files as plain bytes, without reading them.
    """
    if source_order not in (None, "little", "big"):
        raise UsageError(f"the source order is 'little' or 'big', not {source_order!r}")
    if not isinstance(source_dtype, Mapping):
        source_dtype = {} if source_dtype is None else {"*": source_dtype}
    rules = [f"{glob}={dtype_name(dtype)}" for glob, dtype in source_dtype.items()]
    options = save_options(
        overwrite=overwrite, compress=compress, delta=delta, base=base, metrics=metrics, notes=notes
    )
    client, history = connect(server), History.unconditional(name)
    options = history.options_for_save(client, name, options)
    pushed = client.push(
        os.fsencode(path),
        name,
        options,
        source_order=source_order or "",
        source_dtypes=rules,
        opaque=opaque,
    )
    return history.record_commit(client, pushed)


def pull(
    name: str | Checkpoint,
    path: str | os.PathLike[str],
    *,
    server: str | None = None,
    as_model: bool = False,
    model: str | None = None,
    format: str | None = None,
    byte_order: Literal["native", "little", "big", "source"] | None = None,
    only: str | Sequence[str] = (),
    strip_prefix: str = "",
    cast: Any = None,
    max_shard_size: int | str | None = None,
    little_pickles: bool = False,
    skip_damaged: bool = False,
    lossy: bool = False,
) -> Path:
    """Writes a checkpoint to `path`, as `tensorkeep pull` does, and returns the path written.

    The arguments are that command's flags. What it would print as notes becomes warnings.
    """
    if byte_order not in (None, "native", "little", "big", "source"):
        raise UsageError(
            f"the byte order is 'native', 'little', 'big' or 'source', not {byte_order!r}"
        )
    options = {
        "as_model": as_model,
        "model": model,
        "format": format,
        "byte_order": byte_order,
        "only": [only] if isinstance(only, str) else list(only),
        "strip_prefix": strip_prefix,
        "cast": None if cast is None else dtype_name(cast),
        "max_shard_size": None if max_shard_size is None else str(max_shard_size),
        "little_pickles": little_pickles,
        "skip_damaged": skip_damaged,
        "lossy": lossy,
    }
    given = {key: value for key, value in options.items() if value is not None}
    return Path(connect(server).pull(exact_name(name), os.fsencode(path), given))
