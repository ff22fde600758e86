"""Storage for torch.distributed.checkpoint's `save`, `async_save` and `load`.

dcp.save(state, storage_writer=tensorkeep.dcp.Writer("team/llama@2000"))
dcp.load(state, storage_reader=tensorkeep.dcp.Reader("team/llama"))
"""

import dataclasses
import functools
import inspect
import io
import os
from collections.abc import Iterator, Mapping
from typing import Any, SupportsFloat

import torch
from torch.distributed.checkpoint import metadata as meta
from torch.distributed.checkpoint.planner import (
    LoadItemType,
    LoadPlan,
    LoadPlanner,
    SavePlan,
    SavePlanner,
)
from torch.distributed.checkpoint.storage import StorageReader, StorageWriter, WriteResult
from torch.futures import Future

from tensorkeep import _native
from tensorkeep._client import Checkpoint, connect, save_options
from tensorkeep._history import History, run_of
from tensorkeep._state.nodes import Blob, Node, Shard, items_of, kind_of, map_of, tensor_name
from tensorkeep._state.snapshot import Encoder, Piece, Snapshot
from tensorkeep._state.tensors import dtype_name
from tensorkeep._transfer.loading import Loader
from tensorkeep._transfer.staging import Staging
from tensorkeep.errors import InputError, NotFoundError, UsageError

_Path = tuple[str | int, ...]


@functools.cache
def _history(server: str | None, run: str) -> History:
    """Writers and readers are made anew for each checkpoint, so the process remembers."""
    return History.unconditional(run, abort_dead=True)


def _finished(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


def _calling_planner() -> Any:
    """A save begins with all its plain values, but PyTorch shows a writer the planner, which has
    them, only later. The function that calls the writer has it at hand."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(planner := frame.f_locals.get("planner"), SavePlanner):
            return planner
        frame = frame.f_back
    raise UsageError("a Writer works only within torch.distributed.checkpoint's save functions")


def _nest(leaves: list[tuple[_Path, Node]]) -> Node:
    """The state that the planner flattened. In its paths, numbers index lists."""
    if not leaves or leaves[0][0]:
        groups: dict[str | int, list[tuple[_Path, Node]]] = {}
        for path, leaf in leaves:
            groups.setdefault(path[0], []).append((path[1:], leaf))
        if groups and all(isinstance(key, int) for key in groups):
            count = max(map(int, groups)) + 1
            return ("list", [_nest(groups[i]) if i in groups else None for i in range(count)])
        return map_of([(key, _nest(group)) for key, group in groups.items()])
    return leaves[0][1]


def _is_flattened(node: Node) -> bool:
    return items_of(node) is not None or (
        kind_of(node) == "list"
        and any(tensor_name(child) is not None or _is_flattened(child) for child in node[1])
    )


def _flatten(node: Node, path: _Path = ()) -> Iterator[tuple[_Path, Node]]:
    """As the planner flattens a state."""
    if not _is_flattened(node):
        yield path, node
    elif (items := items_of(node)) is not None:
        for key, value in items:
            yield from _flatten(value, (*path, str(key)))
    else:
        for index, value in enumerate(node[1]):
            yield from _flatten(value, (*path, index))


class _Named:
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


class Writer(_Named, StorageWriter):
    """Each rank streams its own shards. On the coordinator, `checkpoint` is then the result.

    A save frees the uploads that a killed job has left in its run.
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
        # Of the items that are no tensors.
        self._values: dict[str, Snapshot] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_upload": None, "_values": {}}

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise UsageError(
                "the ranks of a save must agree on one manifest; leave use_collectives on"
            )
        # A cached plan would hide this save's values, and carry the last save's upload.
        _calling_planner()._enable_plan_caching = False

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        planner = _calling_planner()
        self._values = {}
        for item in plan.items:
            if item.tensor_data is None:
                encoder = Encoder(allow_pickle=self._allow_pickle)
                encoder.snapshot.tree = encoder.encode(
                    planner.lookup_object(item.index), item.index.fqn
                )
                self._values[item.index.fqn] = encoder.snapshot
        described = {
            key: dataclasses.replace(value, pieces=[]) for key, value in self._values.items()
        }
        return dataclasses.replace(plan, storage_data=described)

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        blobs: dict[str, Blob] = {}
        aliases: list[tuple[str, str]] = []
        shards: list[Shard] = []
        leaves: dict[str, tuple[_Path, Node]] = {}
        for rank, plan in enumerate(plans):
            for item in plan.items:
                name, data = item.index.fqn, item.tensor_data
                if data is None:
                    value = plan.storage_data[name]
                    blobs |= {blob.name: blob for blob in value.blobs}
                    aliases += value.aliases
                    shards += ((b.name, (0,) * len(b.shape), b.shape, rank) for b in value.blobs)
                else:
                    blobs[name] = Blob(name, dtype_name(data.properties.dtype), tuple(data.size))
                    shards.append((name, tuple(data.chunk.offsets), tuple(data.chunk.sizes), rank))
                path = (plan.planner_data or {}).get(name, (name,))
                leaves[name] = path, value.tree if data is None else ("tensor", name)

        ordered = sorted(blobs.values())
        filled = [shard for shard in shards if 0 not in shard[2]]
        contents = _native.Contents(ordered, aliases, filled, [], _nest(list(leaves.values())))
        client, options = (
            connect(self._server),
            save_options(world_size=len(plans), **self._options),
        )
        options = self._history().prepare(client, self._name(), options)
        self._upload = client.begin(self._name(), contents, options)
        return [
            dataclasses.replace(plan, storage_data=(self._upload.id, rank, ordered))
            for rank, plan in enumerate(plans)
        ]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        upload_id, rank, blobs = plan.storage_data
        by_name = {blob.name: blob for blob in blobs}
        upload = connect(self._server).join(upload_id)
        try:
            pieces = []
            for item in plan.items:
                if item.tensor_data is None:
                    pieces += self._values[item.index.fqn].pieces
                else:
                    offset = tuple(item.tensor_data.chunk.offsets)
                    pieces.append(
                        Piece(by_name[item.index.fqn], offset, planner.resolve_data(item))
                    )
            staging = Staging()
            spans = staging.spans([piece for piece in pieces if piece.data.nbytes], copy_all=False)
            upload.write(_native.Contents(blobs, [], [], spans, None), rank, save_options())
        except BaseException:
            # PyTorch tells the coordinator's writer nothing of a failure.
            upload.abort()
            raise
        finally:
            self._values = {}
        return _finished(
            [WriteResult(item.index, item.tensor_storage_size() or 0, None) for item in plan.items]
        )

    def finish(self, metadata: meta.Metadata, results: list[list[WriteResult]]) -> None:
        upload, self._upload = self._upload, None
        assert upload is not None
        self.checkpoint = self._history().committed(connect(self._server), upload.commit())


class Reader(_Named, StorageReader):
    """Each rank receives only its own boxes, whatever the shards were. Afterwards, `checkpoint` is
    the one that was read. It also reads what a Run saved, and pushed files."""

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
            lambda point: Loader(client, point.name, self._allow_pickle, "torch"),
        )
        if loader is None:
            raise NotFoundError(f"{self._history().run} has no checkpoint")
        self._loader = loader
        self.checkpoint = self._loader.checkpoint
        leaves = {
            ".".join(map(str, path)): (path, node) for path, node in _flatten(self._loader.tree())
        }
        self._nodes = {key: node for key, (_, node) in leaves.items()}
        return meta.Metadata(
            {key: self._describe(node) for key, node in self._nodes.items()},
            planner_data={key: path for key, (path, _) in leaves.items()},
        )

    def _describe(self, node: Node) -> meta.STORAGE_TYPES:
        name = tensor_name(node)
        dtype = None if name is None else getattr(torch, self._loader.entries[name].dtype, None)
        if name is None or dtype is None:
            return meta.BytesStorageMetadata()
        # One box for the whole tensor leaves the slicing to the server.
        size = torch.Size(self._loader.entries[name].shape)
        whole = meta.ChunkStorageMetadata(torch.Size([0] * len(size)), size)
        return meta.TensorStorageMetadata(meta.TensorProperties(dtype), size, [whole])

    def set_up_storage_reader(
        self, metadata: meta.Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return dataclasses.replace(plan, storage_data=self._loader.checkpoint.id)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if len({plan.storage_data for plan in plans}) > 1:
            raise InputError(f"{self._name()} changed while the ranks opened it; load it again")
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        with self._loader as loader:
            targets = []
            for item in plan.items:
                node = self._nodes[item.storage_index.fqn]
                if item.type == LoadItemType.BYTE_IO:
                    loader.prepare(node, item.storage_index.fqn)
                else:
                    targets.append((item, planner.resolve_tensor(item).detach()))
                    loader.want(
                        tensor_name(node) or "", tuple(item.storage_offsets), targets[-1][1]
                    )
            loader.fill()
            for item, tensor in targets:
                planner.commit_tensor(item, tensor)
            for item in plan.items:
                if item.type == LoadItemType.BYTE_IO:
                    value = io.BytesIO()
                    torch.save(loader.build(self._nodes[item.storage_index.fqn]), value)
                    planner.load_bytes(item, io.BytesIO(value.getvalue()))
        self._history().descend_from(loader.checkpoint)
        return _finished(None)
