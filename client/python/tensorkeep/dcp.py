"""Storage for torch.distributed.checkpoint's `save`, `async_save` and `load`.

dcp.save(state, storage_writer=tensorkeep.dcp.Writer("team/llama@2000"))
dcp.load(state, storage_reader=tensorkeep.dcp.Reader("team/llama"))
"""

import dataclasses
import functools
import inspect
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import torch
from torch.distributed.checkpoint import metadata as meta
from torch.distributed.checkpoint.planner import (
    LoadItemType,
    LoadPlan,
    LoadPlanner,
    SavePlan,
    SavePlanner,
    WriteItemType,
)
from torch.distributed.checkpoint.storage import StorageReader, StorageWriter, WriteResult
from torch.futures import Future

from tensorkeep import _native
from tensorkeep._client import Checkpoint, connect, save_options
from tensorkeep._history import History, run_of
from tensorkeep._ranks.fingerprints import fingerprints_of
from tensorkeep._ranks.merging import merge
from tensorkeep._ranks.offers import offer_of, pieces_to_write, write_share
from tensorkeep._state import nodes
from tensorkeep._state.nodes import Node, items_of, join, kind_of, map_of, tensor_name
from tensorkeep._state.rank_resolver import RankResolver
from tensorkeep._state.restore.binding import Binder
from tensorkeep._state.restore.loader import FLOAT4_PAIRS, Loader
from tensorkeep._state.save.encoder import Encoder
from tensorkeep._state.save.snapshot import Snapshot
from tensorkeep._state.sharding import Box, Shard, Sharded, is_dtensor, sharding_of
from tensorkeep._state.tensors import dtype_name
from tensorkeep._transfer.staging import Staging
from tensorkeep.errors import (
    InputError,
    MismatchError,
    NotFoundError,
    UnsupportedError,
    UsageError,
)

_Path = tuple[str | int, ...]


@functools.cache
def _history(server: str | None, run: str) -> History:
    """Returns the process's history of a run. It is cached because each checkpoint gets a new
    Writer or Reader."""
    return History.unconditional(run, abort_dead=True)


def _finished(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


def _calling_planner() -> Any:
    """Returns the planner of the save in progress, from the stack frame of PyTorch's save function.

    PyTorch (as of 2.13) has no other way to reach it in time. The server admits an upload with its
    whole manifest, which has the plain values, and depends on which ranks' tensors are equal. So
    `prepare_local_plan` must read the values, for `prepare_global_plan` to begin the upload. But:

    1. A SavePlan has only names, shapes and dtypes. The planner, which has the values, is passed
       only to `write_data`, and `storage_meta` passes data only from the writer to the planner.
    2. After `write_data` starts, PyTorch's only collective step is the one that calls `finish`,
       when all data must have been sent. A writer cannot add a step of its own, since it is not
       told the save's process group, and `async_save` runs it beside the job's own collectives.
    3. `AsyncStager.stage` receives the state, but `dcp.save` never calls it.
    4. A planner of ours would work, but every caller would have to pass it, in place of their own.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(planner := frame.f_locals.get("planner"), SavePlanner):
            return planner
        frame = frame.f_back
    raise UsageError("a Writer works only within torch.distributed.checkpoint's save functions")


def _rank_and_size() -> tuple[int, int]:
    dist = torch.distributed
    is_one_of_several = dist.is_available() and dist.is_initialized()
    return (dist.get_rank(), dist.get_world_size()) if is_one_of_several else (0, 1)


def _sharding_in(planner: Any, name: str) -> Sharded | None:
    """Returns this rank's boxes of a DTensor in the planner's state, or None for any other value.

    Refuses a DTensor of which this rank has several boxes, since the planner treats them as one.
    """
    tensor: Any = getattr(planner, "state_dict", {}).get(name)
    if not is_dtensor(tensor):
        return None
    sharded = sharding_of(tensor)
    if len(sharded.boxes) > len(tensor.__create_chunk_list__()):
        raise UnsupportedError(
            f"torch.distributed.checkpoint misplaces the rows of {name!r}, whose placements are "
            f"{tensor.placements}; use a Run"
        )
    return sharded


def _nest(leaves: list[tuple[_Path, Node]]) -> Node:
    """Rebuilds the nested state that the planner flattened. An integer in a path indexes a list."""
    if not leaves or leaves[0][0]:
        groups: dict[str | int, list[tuple[_Path, Node]]] = {}
        for path, leaf in leaves:
            groups.setdefault(path[0], []).append((path[1:], leaf))
        if groups and all(isinstance(key, int) for key in groups):
            count = max(map(int, groups)) + 1
            return ("list", [_nest(groups[i]) if i in groups else None for i in range(count)])
        return map_of([(key, _nest(group)) for key, group in groups.items()])
    return leaves[0][1]


def _is_flattened(resolver: RankResolver, node: Node, path: str) -> bool:
    """Whether the planner would flatten this value. It keeps a dataclass whole, although a
    dataclass's node is a map."""
    contents = resolver.contents(node, path)
    if kind_of(contents) == "list":
        return any(
            kind_of(resolver.contents(child, join(path, i)))
            in ("tensor", nodes.COMPOSITE, nodes.PART)
            or _is_flattened(resolver, child, join(path, i))
            for i, child in enumerate(contents[1])
        )
    return kind_of(contents) == "map" and kind_of(resolver.pick(node, path)) != nodes.RECORD


def _flatten(resolver: RankResolver, node: Node, steps: _Path = ()) -> Iterator[tuple[_Path, Node]]:
    """Flattens a tree as the planner flattens a state. Yields all ranks' keys, and this rank's
    value for each."""
    path = ".".join(map(str, steps))
    if not _is_flattened(resolver, node, path):
        yield steps, resolver.resolve(node, path)
        return
    contents = resolver.contents(node, path)
    items = items_of(contents)
    for key, value in enumerate(contents[1]) if items is None else ((str(k), v) for k, v in items):
        yield from _flatten(resolver, value, (*steps, key))


class _StorageBase:
    """The checkpoint's name and the server, as the Writer and the Reader both need them."""

    def __init__(self, name: str | None, server: str | None, allow_pickle: bool) -> None:
        self.checkpoint_id, self._allow_pickle = name, allow_pickle
        self._server = server or os.environ.get("TENSORKEEP_SERVER")

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        self.checkpoint_id = os.fspath(checkpoint_id) if checkpoint_id else self.checkpoint_id

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return isinstance(checkpoint_id, str)

    def _name(self) -> str:
        if self.checkpoint_id is None:
            raise UsageError("name the checkpoint, here or as checkpoint_id")
        return self.checkpoint_id

    def _history(self) -> History:
        return _history(self._server, run_of(self._name()))


class Writer(_StorageBase, StorageWriter):
    """Saves a checkpoint, with each rank streaming its own shards to the server.

    Afterwards, `checkpoint` on the coordinator describes the result. A save frees the uploads that
    a killed job has left in its run.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        server: str | None = None,
        metrics: Mapping[str, SupportsFloat] | None = None,
        notes: Mapping[str, object] | None = None,
        overwrite: bool = False,
        compress: bool | None = None,
        store_as: Mapping[str, Any] | None = None,
        allow_pickle: bool = False,
    ) -> None:
        super().__init__(name, server, allow_pickle)
        self.checkpoint: Checkpoint | None = None
        self._options: dict[str, Any] = {
            "metrics": metrics,
            "notes": notes,
            "overwrite": overwrite,
            "compress": compress,
            "store_as": store_as,
        }
        self._upload: _native.Upload | None = None
        self._snapshot = Snapshot()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_upload": None, "_snapshot": Snapshot()}

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise UsageError(
                "the ranks of a save must agree on one manifest; leave use_collectives on"
            )
        # A cached plan would hide this save's values, and carry the last save's upload.
        _calling_planner()._enable_plan_caching = False

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        """Takes this rank's snapshot while the plan still lists everything that the rank holds.

        The planner will next drop the items that it assumes to be copies of other ranks', without
        comparing their values. So the later steps write from the snapshot, and not from the plan.
        """
        planner = _calling_planner()
        values: dict[str, Any] = {}
        for item in plan.items:
            name, data = item.index.fqn, item.tensor_data
            if data is None:
                values[name] = planner.lookup_object(item.index)
            elif item.type == WriteItemType.TENSOR:
                values[name] = planner.resolve_data(item)
            else:
                if name not in values:
                    declared = _sharding_in(planner, name)
                    is_exclusive = declared is not None and declared.is_exclusive
                    values[name] = Sharded(
                        tuple(data.size), data.properties.dtype, [], is_exclusive=is_exclusive
                    )
                values[name].boxes.append(
                    Box(tuple(data.chunk.offsets), planner.resolve_data(item))
                )
        rank, world_size = _rank_and_size()
        encoder, paths = Encoder(rank, self._allow_pickle), plan.planner_data or {}
        leaves = [(paths.get(name, (name,)), encoder.encode(v, name)) for name, v in values.items()]
        self._snapshot = encoder.finish(_nest(leaves))
        offer = offer_of(self._snapshot, fingerprints_of(self._snapshot.pieces, world_size))
        return dataclasses.replace(plan, storage_data=offer)

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        merged = merge([plan.storage_data for plan in plans])
        client, options = (
            connect(self._server),
            save_options(world_size=len(plans), **self._options),
        )
        options = self._history().options_for_save(client, self._name(), options)
        self._upload = client.begin(self._name(), merged.contents(), options)
        return [
            dataclasses.replace(plan, storage_data=(self._upload.id, rank, merged.tasks[rank]))
            for rank, plan in enumerate(plans)
        ]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        upload_id, rank, tasks = plan.storage_data
        upload = connect(self._server).join(upload_id)
        try:
            staging = Staging()
            spans = staging.spans(pieces_to_write(self._snapshot, tasks), copy_all=False)
            write_share(upload, rank, tasks, spans, save_options())
        except BaseException:
            # PyTorch tells the coordinator's writer nothing of a failure.
            upload.abort()
            raise
        finally:
            self._snapshot = Snapshot()
        return _finished(
            [WriteResult(item.index, item.tensor_storage_size() or 0, None) for item in plan.items]
        )

    def finish(self, metadata: meta.Metadata, results: list[list[WriteResult]]) -> None:
        upload, self._upload = self._upload, None
        assert upload is not None
        self.checkpoint = self._history().record_commit(connect(self._server), upload.commit())


class Reader(_StorageBase, StorageReader):
    """Loads a checkpoint, with each rank receiving only its own slices, however it was sharded.

    Afterwards, `checkpoint` describes what was read. It also reads what a Run saved, and pushed
    files.
    """

    def __init__(
        self, name: str | None = None, *, server: str | None = None, allow_pickle: bool = False
    ) -> None:
        super().__init__(name, server, allow_pickle)
        self.checkpoint: Checkpoint | None = None

    def read_metadata(self, *args: Any, **kwargs: Any) -> meta.Metadata:
        client = connect(self._server)
        _, loader = self._history().fetch(
            client,
            self._name().partition("@")[2] or None,
            lambda point: Loader(client, point.name, self._allow_pickle, "torch", device="cpu"),
        )
        if loader is None:
            raise NotFoundError(f"{self._history().run} has no checkpoint")
        self._loader = loader
        self.checkpoint = self._loader.checkpoint
        self._binder = Binder(loader)
        self._resolver = RankResolver(
            loader.entries, *_rank_and_size(), self.checkpoint.world_size or 1
        )
        leaves = {
            ".".join(map(str, path)): (path, node)
            for path, node in _flatten(self._resolver, loader.tree())
        }
        self._nodes = {key: node for key, (_, node) in leaves.items()}
        return meta.Metadata(
            {key: self._describe(node) for key, node in self._nodes.items()},
            planner_data={key: path for key, (path, _) in leaves.items()},
        )

    def _describe(self, node: Node) -> meta.STORAGE_TYPES:
        spec = self._binder.spec(node, FLOAT4_PAIRS)
        dtype = spec and getattr(torch, spec.dtype, None)
        if spec is None or dtype is None:
            return meta.BytesStorageMetadata()
        # One box for the whole tensor leaves the slicing to the server.
        size = torch.Size(spec.shape)
        whole = meta.ChunkStorageMetadata(torch.Size([0] * len(size)), size)
        return meta.TensorStorageMetadata(meta.TensorProperties(dtype), size, [whole])

    def set_up_storage_reader(
        self, metadata: meta.Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        names, resolver = {item.storage_index.fqn for item in plan.items}, self._resolver
        # A requested key may lie inside a value that differs between ranks, or may contain one.
        asked = names | {name[:i] for name in names for i, c in enumerate(name) if c == "."} | {""}

        def is_read(path: str) -> bool:
            return path in asked or any(path[:i] in names for i, c in enumerate(path) if c == ".")

        if refusals := [line for path, line in resolver.refusals.items() if is_read(path)]:
            raise MismatchError(self._loader.checkpoint.name, refusals)
        resolver.warn(self._loader.checkpoint.name, list(filter(is_read, resolver.fallbacks)))
        return dataclasses.replace(plan, storage_data=self._loader.checkpoint.id)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if len({plan.storage_data for plan in plans}) > 1:
            raise InputError(f"{self._name()} changed while the ranks opened it; load it again")
        return plans

    def _bind(self, name: str, tensor: torch.Tensor, offset: Sequence[int]) -> Node:
        """Requests one slice. Returns None if the loader fills `tensor` directly, or else the node
        of a Shard whose values must be copied into it."""
        node, binder = self._nodes[name], self._binder
        wanted = dtype_name(tensor.dtype)
        saved = binder.spec(node, wanted)
        assert saved is not None
        box = Shard(tensor, offset, saved.shape)
        if saved.dtype != wanted and not ("float" in saved.dtype and "float" in wanted):
            obstacle: str | None = f"the checkpoint has {saved.dtype}, the state {wanted}"
        else:
            obstacle = binder.obstacle(box, node)
        if obstacle:
            raise MismatchError(self._loader.checkpoint.name, [f"{name!r}: {obstacle}"])
        if (stored := tensor_name(node)) is not None:
            self._loader.request(stored, box.offset, tensor)
            return None
        node = binder.bind_new(box, node)
        self._loader.prepare(node, name)
        return node

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        with self._loader as loader:
            targets = []
            for item in plan.items:
                name = item.storage_index.fqn
                if item.type == LoadItemType.BYTE_IO:
                    loader.prepare(self._nodes[name], name)
                else:
                    _sharding_in(planner, item.dest_index.fqn)
                    tensor = planner.resolve_tensor(item).detach()
                    targets.append((item, tensor, self._bind(name, tensor, item.storage_offsets)))
            loader.fill()
            for item, tensor, node in targets:
                if (values := loader.build(node)) is not None:
                    tensor.copy_(values.tensor)
                planner.commit_tensor(item, tensor)
            for item in plan.items:
                if item.type == LoadItemType.BYTE_IO:
                    value = io.BytesIO()
                    torch.save(loader.build(self._nodes[item.storage_index.fqn]), value)
                    planner.load_bytes(item, io.BytesIO(value.getvalue()))
        self._history().descend_from(loader.checkpoint)
        return _finished(None)
