"""Groups the tensors that a restore fills into calls of the C++ client."""

import collections
import dataclasses
from collections.abc import Container
from typing import NamedTuple

from tensorkeep import _native
from tensorkeep._state.nodes import Shape, Span
from tensorkeep._state.restore.bouncing import BounceBuffer
from tensorkeep._state.tensors import Tensor, address_of, aligned, assign, is_plain, plain_like

# Tensors that the C++ client cannot fill directly, such as a GPU's, pass through a buffer in host
# memory, in batches. Each batch costs a few round trips, and each byte of the buffer costs time to
# touch and to pin. So there are about this many batches, within these bounds on their sizes.
_BATCH_COUNT = 16
_LEAST_BATCH_BYTES = 2**27
_MOST_BATCH_BYTES = 2**30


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

    def bounce_bytes(self) -> int:
        return sum(aligned(read.target.nbytes) for read in self.bounced)

    def load(self, stored: _native.Checkpoint, bounce: BounceBuffer) -> None:
        buffers = bounce.stand_ins(self._targets())
        stored.load(self._spans_with(buffers), self._all_dtypes())
        bounce.copy_out(buffers, self._targets())

    def fetch_update(
        self, stored: _native.Checkpoint, bounce: BounceBuffer, base_id: str, shared: Container[int]
    ) -> _native.Update:
        """`shared` has the ids of the tensors that another batch may change."""
        buffers = self._present_values(bounce)
        for index, read in enumerate(self.bounced):
            if id(read.target) in shared:
                self._kept[index] = plain_like(read.target)
                assign(self._kept[index], buffers[index])
        return stored.fetch_update(self._spans_with(buffers), self._all_dtypes(), base_id)

    def apply(self, update: _native.Update, bounce: BounceBuffer) -> None:
        buffers = self._present_values(bounce)
        update.apply(self._spans_with(buffers))
        bounce.copy_out(buffers, self._targets())

    def _targets(self) -> list[Tensor]:
        return [read.target for read in self.bounced]

    def _present_values(self, bounce: BounceBuffer) -> list[Tensor]:
        buffers = bounce.stand_ins(self._targets())
        live = [i for i in range(len(buffers)) if i not in self._kept]
        bounce.copy_in([self.bounced[i].target for i in live], [buffers[i] for i in live])
        return [self._kept.get(i, buffer) for i, buffer in enumerate(buffers)]

    def _spans_with(self, buffers: list[Tensor]) -> list[Span]:
        return self.spans + [
            (read.name, read.offset, read.shape, address_of(buffer) or 0, buffer.nbytes)
            for read, buffer in zip(self.bounced, buffers, strict=True)
        ]

    def _all_dtypes(self) -> list[str]:
        return self.dtypes + [read.dtype for read in self.bounced]


def batches_of(direct: list[Span], reads: list[Read]) -> list[Batch]:
    """`direct` is memory that takes its tensors' stored dtypes. Only the first batch fills any
    memory directly."""
    batches, bounced = [Batch(direct, [""] * len(direct))], []
    for read in reads:
        if (address := address_of(read.target)) is None:
            bounced.append(read)
        else:
            span = read.name, read.offset, read.shape, address, read.target.nbytes
            batches[0].spans.append(span)
            batches[0].dtypes.append(read.dtype)
    sizes = [read.target.nbytes for read in bounced]
    wanted = min(max(sum(sizes) // _BATCH_COUNT, _LEAST_BATCH_BYTES), _MOST_BATCH_BYTES)
    # The buffer must hold the largest tensor in any case.
    limit, filled = max(wanted, max(sizes, default=0)), 0
    for read, size in zip(bounced, sizes, strict=True):
        if filled + size > limit:
            batches.append(Batch())
            filled = 0
        batches[-1].bounced.append(read)
        filled += size
    return batches if direct or reads else []


def buffer_for(batches: list[Batch]) -> BounceBuffer:
    return BounceBuffer(max((batch.bounce_bytes() for batch in batches), default=0))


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
        self._fetched: list[tuple[Batch, _native.Update, BounceBuffer]] = []
        self.fetched_bytes = 0

    def fetch(self, stored: _native.Checkpoint, batches: list[Batch]) -> None:
        shared, bounce = _sharing_memory(batches), buffer_for(batches)
        for batch in batches:
            update = batch.fetch_update(stored, bounce, self._base_id, shared)
            self._base_id = update.base_id
            self.fetched_bytes += update.fetched_bytes
            self._fetched.append((batch, update, bounce))

    def apply(self) -> None:
        while self._fetched:
            batch, update, bounce = self._fetched.pop(0)
            batch.apply(update, bounce)
