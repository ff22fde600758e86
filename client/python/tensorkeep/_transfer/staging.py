"""Gives the C++ client the addresses of tensors, and copies those that it cannot read in place."""

import itertools
from typing import Any

import numpy as np

from tensorkeep import _native
from tensorkeep._state.nodes import Span
from tensorkeep._state.save.snapshot import Piece
from tensorkeep._state.tensors import Tensor, address_of, imported_torch, resolved
from tensorkeep._transfer.pinned import pinned_array
from tensorkeep._transfer.spare_pages import SparePages, new_pages

_ALIGNMENT = 64
# A smaller buffer is not worth preparing.
_LEAST_SPARE_BYTES = 2**24


def _is_on_gpu(tensor: Tensor) -> bool:
    return bool(getattr(tensor, "is_cuda", False))


class Staging:
    """A buffer that successive saves reuse, since touching fresh memory is slower than the disk."""

    def __init__(self) -> None:
        self._buffer: Any = np.empty(0, np.uint8)
        self._pinned = False
        self._spare: SparePages | None = None
        # A CUDA stream for each GPU.
        self._streams: dict[Any, Any] = {}

    @property
    def size(self) -> int:
        return int(self._buffer.size)

    def prepare(self, size: int, wait: bool) -> None:
        """Has about `size` bytes touched for the first save, so that it does not stall for that."""
        if self._spare is None and size - self._buffer.size >= _LEAST_SPARE_BYTES:
            self._spare = SparePages(size)
        if self._spare is not None and wait:
            self._spare.wait()

    def spans(self, pieces: list[Piece], copy_all: bool) -> list[Span]:
        """Returns the memory of each piece. It is valid until the next call and, unless `copy_all`
        is true, only as long as the pieces are alive."""
        addresses = [address_of(piece.data) for piece in pieces]
        offsets, end = {}, 0
        for index, address in enumerate(addresses):
            if copy_all or address is None:
                offsets[index] = end
                end += -(-pieces[index].data.nbytes // _ALIGNMENT) * _ALIGNMENT
        gpus = {
            pieces[i].data.device
            for i in offsets
            if addresses[i] is None and _is_on_gpu(pieces[i].data)
        }
        start = self._reserve(end, pinned=bool(gpus))
        for gpu in gpus:
            self._start_stream(gpu)

        spans: list[Span] = []
        copies = []
        for index, ((blob, offset, data, _), address) in enumerate(
            zip(pieces, addresses, strict=True)
        ):
            size, buffer_offset = data.nbytes, offsets.get(index)
            if buffer_offset is not None:
                if address is not None:
                    copies.append((address, start + buffer_offset, size))
                elif size > 0:
                    self._convert(data, self._buffer[buffer_offset : buffer_offset + size])
                address = start + buffer_offset
            spans.append((blob.name, offset, data.shape, address or 0, size))
        _native.copy_memory(copies)
        for gpu in gpus:
            self._streams[gpu].synchronize()
        return spans

    def copies_of(self, spans: list[Span]) -> list[Span]:
        """Copies memory that is staged already. The result is valid until the next call."""
        sizes = [-(-span[4] // _ALIGNMENT) * _ALIGNMENT for span in spans]
        start = self._reserve(sum(sizes), pinned=False)
        addresses = itertools.accumulate(sizes, initial=start)
        pairs = list(zip(spans, addresses, strict=False))
        _native.copy_memory([(span[3], to, span[4]) for span, to in pairs])
        return [(*span[:3], to, span[4]) for span, to in pairs]

    def _start_stream(self, gpu: Any) -> None:
        """Has our stream wait for the work that the job has queued, which makes the values."""
        cuda = imported_torch().cuda
        if gpu not in self._streams:
            self._streams[gpu] = cuda.Stream(gpu)
        self._streams[gpu].wait_stream(cuda.current_stream(gpu))

    def _reserve(self, size: int, pinned: bool) -> int:
        if size > self._buffer.size or pinned > self._pinned:
            # Free the old buffer first, so that the two never take up memory together.
            self._buffer, self._pinned = np.empty(0, np.uint8), False
            spare, self._spare = self._spare, None
            pages = spare.take(max(size, 1)) if spare else new_pages(size)
            self._buffer = pinned_array(pages) if pinned else np.frombuffer(pages, np.uint8)
            self._pinned = pinned
        return int(self._buffer.ctypes.data)

    def _convert(self, data: Tensor, destination: Any) -> None:
        if isinstance(data, np.ndarray):
            destination.view(data.dtype.newbyteorder("=")).reshape(data.shape)[...] = data
            return
        torch = imported_torch()
        target = torch.from_numpy(destination).view(data.dtype).view(data.shape)
        # Resolve first: a non-blocking copy would conjugate on the host before the values arrive.
        if data.is_cuda:
            with torch.cuda.stream(self._streams[data.device]):
                target.copy_(resolved(data), non_blocking=True)
        else:
            target.copy_(resolved(data))
