"""One rank's snapshot of a state, in which each tensor has a unique name and ties become views."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from tensorkeep._native import DTYPES
from tensorkeep._state import jax_arrays, nodes
from tensorkeep._state.nodes import Blob, Node, Shape, quoted
from tensorkeep._state.sharding import Sharded
from tensorkeep._state.tensors import Tensor, dtype_name, has_memory, identity_of
from tensorkeep.errors import UnsupportedError


class Piece(NamedTuple):
    """The data that this rank holds of a blob: all of it, or one box."""

    blob: Blob
    # The offset of the box, or None for the whole blob.
    offset: Shape | None
    data: Tensor
    # No other rank can hold the same piece, so it needs no fingerprint.
    is_exclusive: bool = False


@dataclasses.dataclass(frozen=True)
class FutureTensor:
    """A placeholder, for an estimate, for a tensor that does not exist yet.

    It is assumed to differ between ranks if `like` does.
    """

    blob: Blob
    like: Tensor


@dataclasses.dataclass
class Snapshot:
    """One rank's state, encoded for a save. It refers to the live tensors without copying them."""

    tree: Node = None
    blobs: list[Blob] = dataclasses.field(default_factory=list)
    # For each tied tensor after the first, its name and the name of its blob.
    views: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    pieces: list[Piece] = dataclasses.field(default_factory=list)
    # The blobs of which this rank holds only boxes, or nothing.
    sharded: set[str] = dataclasses.field(default_factory=set)


class SnapshotBuilder:
    """Adds tensors to a snapshot. Each `add_` method takes a path and returns the tensor's node."""

    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.buffer_paths: set[str] = set()
        # Ranks may tie different tensors within a PerRank, so those are never tied to any outside
        # it.
        self.is_within_per_rank = False
        self.names: set[str] = set()
        self._tied: dict[object, str] = {}

    def add_tensor(self, path: str, tensor: Tensor) -> Node:
        """The tensor must be plain."""
        _require_values(tensor, path)
        return self._add_whole(self._blob(path, tensor, tensor), tensor, identity_of(tensor))

    def add_bytes(self, path: str, raw: bytes) -> Node:
        blob = Blob(self._claim(path), "opaque", (len(raw),))
        return self._add_whole(blob, np.frombuffer(raw, np.uint8), blob.name)

    def add_future(self, path: str, future: FutureTensor) -> Node:
        blob = future.blob._replace(name=self._claim(path))
        return self._add_whole(blob, future.like, blob.name)

    def add_jax_array(self, path: str, array: Any) -> Node:
        if obstacle := jax_arrays.why_without_values(array):
            raise UnsupportedError(f"cannot save {quoted(path)}: {obstacle}")
        if jax_arrays.is_random_key(array):
            random = jax_arrays.imported_jax().random
            integers = self.add_jax_array(path, random.key_data(array))
            return (nodes.RANDOM_KEY, [integers, str(random.key_impl(array))])
        if array.dtype.name not in DTYPES:
            raise UnsupportedError(f"cannot save {quoted(path)}: it is an array of {array.dtype}")
        values = jax_arrays.host_values_of(array)
        if isinstance(values, Sharded):
            return nodes.unwrapped(self.add_boxes(path, values, jax_arrays.JAX_DEVICE))
        blob = self._blob(path, values, values)._replace(device=jax_arrays.JAX_DEVICE)
        return self._add_whole(blob, values, identity_of(values))

    def add_boxes(self, path: str, sharded: Sharded, device: str = "") -> Node:
        """The boxes' tensors must be plain. `device` is recorded in place of theirs."""
        boxes = sharded.boxes
        for box in boxes:
            _require_values(box.values, path)
        first = boxes[0].values if boxes else None
        blob = self._blob(path, sharded, first)
        blob = blob._replace(device=device or blob.device)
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
            # The flags spare making a device object for each tensor.
            device = "cpu" if local.is_cpu else "cuda" if local.is_cuda else local.device.type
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
        """Adds a blob and returns True, or adds a view if the same memory was added before."""
        if self.is_within_per_rank:
            identity = "per rank", identity
        first_name = blob.name if 0 in blob.shape else self._tied.setdefault(identity, blob.name)
        if first_name == blob.name:
            self.snapshot.blobs.append(blob)
        else:
            self.snapshot.views.append((blob.name, first_name))
        return first_name == blob.name

    def _claim(self, path: str) -> str:
        return nodes.claim_name(path or "tensor", self.names)


def _require_values(tensor: Tensor, path: str) -> None:
    if not has_memory(tensor):
        raise UnsupportedError(
            f"cannot save {quoted(path)}: it has no values, being freed or on the meta device"
        )
