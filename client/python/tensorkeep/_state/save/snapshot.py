"""The tensors of one rank's snapshot: each with its own name, and listed once if it is tied."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tensorkeep._state import nodes
from tensorkeep._state.nodes import Blob, Node, Shape, quoted
from tensorkeep._state.sharding import Sharded
from tensorkeep._state.tensors import Tensor, dtype_name, has_memory, identity_of
from tensorkeep.errors import UnsupportedError


class Piece(NamedTuple):
    """Values that this rank holds."""

    blob: Blob
    # Of a shard. None for the whole blob.
    offset: Shape | None
    data: Tensor
    # No other rank can hold them.
    is_exclusive: bool = False


@dataclasses.dataclass(frozen=True)
class FutureTensor:
    """Stands for a tensor that does not exist yet. It will differ between ranks if `like` does."""

    blob: Blob
    like: Tensor


@dataclasses.dataclass
class Snapshot:
    """One rank's view of a state. Its tensors are not copied."""

    tree: Node = None
    blobs: list[Blob] = dataclasses.field(default_factory=list)
    views: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    pieces: list[Piece] = dataclasses.field(default_factory=list)
    # The blobs of which this rank holds only boxes, or nothing.
    sharded: set[str] = dataclasses.field(default_factory=set)


class SnapshotBuilder:
    """Adds tensors to a snapshot. Each `add` method takes a path, and returns the tensor's node."""

    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.buffer_paths: set[str] = set()
        # Ranks may tie different things within a PerRank, so no tie crosses into one.
        self.is_within_per_rank = False
        self._names: set[str] = set()
        self._tied: dict[object, str] = {}

    def add_tensor(self, path: str, tensor: Tensor) -> Node:
        """It must be plain."""
        _require_values(tensor, path)
        return self._add_whole(self._blob(path, tensor, tensor), tensor, identity_of(tensor))

    def add_bytes(self, path: str, raw: bytes) -> Node:
        blob = Blob(self._claim(path), "opaque", (len(raw),))
        return self._add_whole(blob, np.frombuffer(raw, np.uint8), blob.name)

    def add_future(self, path: str, future: FutureTensor) -> Node:
        blob = future.blob._replace(name=self._claim(path))
        return self._add_whole(blob, future.like, blob.name)

    def add_boxes(self, path: str, sharded: Sharded) -> Node:
        """Their values must be plain."""
        boxes = sharded.boxes
        for box in boxes:
            _require_values(box.values, path)
        first = boxes[0].values if boxes else None
        blob = self._blob(path, sharded, first)
        identity = (sharded.shape, *((b.offset, identity_of(b.values)) for b in boxes))
        if self._add_blob_or_view(blob, identity if boxes else blob.name):
            self.snapshot.sharded.add(blob.name)
            is_exclusive = sharded.is_exclusive or self.is_within_per_rank
            self.snapshot.pieces += (
                Piece(blob, offset, values, is_exclusive)
                for offset, values in boxes
                if 0 not in values.shape
            )
        leaf = ("tensor", blob.name)
        return (nodes.ARRAY, [leaf]) if isinstance(first, np.ndarray) else leaf

    def _blob(self, path: str, whole: Tensor | Sharded, local: Tensor | None) -> Blob:
        device = ""
        if local is not None and not isinstance(local, np.ndarray):
            device = "cpu" if local.is_cpu else local.device.type
        return Blob(
            self._claim(path),
            dtype_name(whole.dtype),
            tuple(whole.shape),
            device,
            getattr(whole, "requires_grad", False),
            path in self.buffer_paths,
        )

    def _add_whole(self, blob: Blob, data: Tensor, identity: object) -> Node:
        if self._add_blob_or_view(blob, identity):
            self.snapshot.pieces.append(Piece(blob, None, data, self.is_within_per_rank))
        return ("tensor", blob.name)

    def _add_blob_or_view(self, blob: Blob, identity: object) -> bool:
        """Adds it as a blob or, if its memory has been met before, as an alias."""
        if self.is_within_per_rank:
            identity = "per rank", identity
        first_name = blob.name if 0 in blob.shape else self._tied.setdefault(identity, blob.name)
        if first_name == blob.name:
            self.snapshot.blobs.append(blob)
        else:
            self.snapshot.views.append((blob.name, first_name))
        return first_name == blob.name

    def _claim(self, path: str) -> str:
        return nodes.claim_name(path or "tensor", self._names)


def _require_values(tensor: Tensor, path: str) -> None:
    if not has_memory(tensor):
        raise UnsupportedError(
            f"cannot save {quoted(path)}: it has no values, being freed or on the meta device"
        )
