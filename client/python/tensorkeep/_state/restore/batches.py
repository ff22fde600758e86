"""Groups the tensors that a restore fills into calls of the C++ client."""

import collections
import dataclasses
from collections.abc import Container
from typing import NamedTuple

from tensorkeep import _native
from tensorkeep._state.nodes import Shape, Span
from tensorkeep._state.tensors import Tensor, address_of, assign, is_plain, plain_like

# Tensors that the C++ client cannot fill directly, such as a GPU's, pass through bounce buffers in
# host memory. A batch ends when its buffers reach this size.
_BOUNCE_BYTES = 2**30


class Read(NamedTuple):
    """A slice of a stored tensor, in `dtype`, and the tensor that it goes into."""

    name: str
    offset: Shape | None
    shape: Shape
    dtype: str
    target: Tensor


@dataclasses.dataclass
class Batch:
    # The memory that is filled directly, and its dtypes. An empty one stands for the stored dtype.
    spans: list[Span] = dataclasses.field(default_factory=list)
    dtypes: list[str] = dataclasses.field(default_factory=list)
    bounced: list[Read] = dataclasses.field(default_factory=list)
    # What a bounced tensor held when the update was fetched, by its index, if that may change
    # before the update is applied.
    _kept: dict[int, Tensor] = dataclasses.field(default_factory=dict)

    def size(self) -> int:
        return sum(span[4] for span in self.spans) + sum(r.target.nbytes for r in self.bounced)

    def load(self, stored: _native.Checkpoint) -> None:
        buffers = [plain_like(read.target) for read in self.bounced]
        stored.load(self._spans_with(buffers), self._all_dtypes())
        self._copy_back(buffers)

    def fetch_update(
        self, stored: _native.Checkpoint, base_id: str, shared: Container[int]
    ) -> _native.Update:
        """`shared` has the ids of the tensors that another batch may change."""
        buffers = self._present_values()
        self._kept = {i: buffers[i] for i, r in enumerate(self.bounced) if id(r.target) in shared}
        return stored.fetch_update(self._spans_with(buffers), self._all_dtypes(), base_id)

    def apply(self, update: _native.Update) -> None:
        buffers = self._present_values()
        update.apply(self._spans_with(buffers))
        self._copy_back(buffers)

    def _present_values(self) -> list[Tensor]:
        buffers = [plain_like(read.target) for read in self.bounced]
        for buffer, read in zip(buffers, self.bounced, strict=True):
            target = read.target
            assign(buffer, target.detach() if hasattr(target, "detach") else target)
        return [self._kept.get(i, buffer) for i, buffer in enumerate(buffers)]

    def _spans_with(self, buffers: list[Tensor]) -> list[Span]:
        return self.spans + [
            (read.name, read.offset, read.shape, address_of(buffer) or 0, buffer.nbytes)
            for read, buffer in zip(self.bounced, buffers, strict=True)
        ]

    def _all_dtypes(self) -> list[str]:
        return self.dtypes + [read.dtype for read in self.bounced]

    def _copy_back(self, buffers: list[Tensor]) -> None:
        for read, buffer in zip(self.bounced, buffers, strict=True):
            assign(read.target, buffer)


def batches_of(direct: list[Span], reads: list[Read]) -> list[Batch]:
    """`direct` is memory that takes its tensors' stored dtypes. Only the first batch fills any
    memory directly."""
    batches, bounce_bytes = [Batch(direct, [""] * len(direct))], 0
    for read in reads:
        if bounce_bytes >= _BOUNCE_BYTES:
            batches.append(Batch())
            bounce_bytes = 0
        size = read.target.nbytes
        if (address := address_of(read.target)) is None:
            batches[-1].bounced.append(read)
            bounce_bytes += size
        else:
            batches[0].spans.append((read.name, read.offset, read.shape, address, size))
            batches[0].dtypes.append(read.dtype)
    return batches if direct or reads else []


def _sharing_memory(batches: list[Batch]) -> set[int]:
    """Returns the ids of the bounced tensors that may share memory with another batch's."""
    if len(batches) < 2:
        return set()
    shared: set[int] = set()
    by_storage = collections.defaultdict(list)
    for target in (read.target for batch in batches for read in batch.bounced):
        if is_plain(target) and not getattr(target, "is_cpu", True):
            by_storage[target.untyped_storage().data_ptr()].append(id(target))
        else:
            shared.add(id(target))
    return shared.union(*(ids for ids in by_storage.values() if len(ids) > 1))


class Updater:
    """Fills a follower's tensors in two steps, the second of which needs no server."""

    def __init__(self, base_id: str) -> None:
        """`base_id` is the checkpoint that the tensors hold, or "" if that is not known."""
        self._base_id = base_id
        self._fetched: list[tuple[Batch, _native.Update]] = []
        self.fetched_bytes = 0

    def fetch(self, stored: _native.Checkpoint, batches: list[Batch]) -> None:
        shared = _sharing_memory(batches)
        for batch in batches:
            update = batch.fetch_update(stored, self._base_id, shared)
            self._base_id = update.base_id
            self.fetched_bytes += update.fetched_bytes
            self._fetched.append((batch, update))

    def apply(self) -> None:
        while self._fetched:
            batch, update = self._fetched.pop(0)
            batch.apply(update)
