"""Gives the C++ client the addresses of tensors, and copies those that it cannot read in place."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorkeep import _native
from tensorkeep._imported import imported_torch
from tensorkeep._memory.huge_pages import start_collapsing
from tensorkeep._memory.pinned import pin
from tensorkeep._memory.spare_pages import SparePages, new_pages, touch
from tensorkeep._state.nodes import Span
from tensorkeep._state.save.snapshot import Piece
from tensorkeep._state.tensors import (
    Tensor,
    address_of,
    aligned,
    assign,
    is_on_gpu,
    laid_over,
    resolved,
)

# A smaller buffer is not worth preparing.
_LEAST_SPARE_BYTES = 2**24


class _Copy(NamedTuple):
    """A tensor that is not empty, and its place in the buffer."""

    size: int
    offset: int
    data: Tensor


class Staging:
    """A buffer that successive saves reuse, since touching fresh memory is slower than the disk."""

    def __init__(self) -> None:
        self._buffer: Any = np.empty(0, np.uint8)
        self._is_for_gpu = False
        self._spare: SparePages | None = None
        self._collapsing: threading.Thread | None = None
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
        # Where each piece will be read, by its index: in the buffer, or else in its own memory.
        offsets, addresses, end = {}, {}, 0
        on_gpus: dict[Any, list[_Copy]] = collections.defaultdict(list)
        on_host: list[tuple[int | None, _Copy]] = []
        for index, (_, _, data, _) in enumerate(pieces):
            size, on_gpu = data.nbytes, is_on_gpu(data)
            address = None if on_gpu else address_of(data)
            if size and on_gpu:
                on_gpus[data.device].append(_Copy(size, end, data))
            elif size and (address is None or copy_all):
                on_host.append((address, _Copy(size, end, data)))
            else:
                addresses[index] = address or 0
                continue
            offsets[index], end = end, end + aligned(size)
        start = self._reserve(end, gpu=next(iter(on_gpus), None))

        # The host does all of its own work while the GPUs copy.
        with self._copying_from(on_gpus):
            self._copy_on_host(on_host, start)
            if copy_all and not self._is_for_gpu and end >= _LEAST_SPARE_BYTES:
                self._mend_pages()
            return [
                (
                    blob.name,
                    box_offset,
                    data.shape,
                    start + offsets[index] if index in offsets else addresses[index],
                    data.nbytes,
                )
                for index, (blob, box_offset, data, _) in enumerate(pieces)
            ]

    def copies_of(self, spans: list[Span]) -> list[Span]:
        """Copies memory that is staged already. The result is valid until the next call."""
        sizes = [aligned(span[4]) for span in spans]
        addresses = itertools.accumulate(sizes, initial=self._reserve(sum(sizes)))
        pairs = list(zip(spans, addresses, strict=False))
        _native.copy_memory([(span[3], to, span[4]) for span, to in pairs])
        return [(*span[:3], to, span[4]) for span, to in pairs]

    def _reserve(self, size: int, gpu: Any = None) -> int:
        """Returns the address of at least `size` bytes, which are pinned if there is a `gpu`."""
        if size > self._buffer.size or (gpu is not None and not self._is_for_gpu):
            # Free the old buffer first, so that the two never take up memory together.
            if self._collapsing:
                self._collapsing.join()
            self._buffer, self._is_for_gpu = np.empty(0, np.uint8), False
            spare, self._spare = self._spare, None
            pages = spare.take(max(size, 1)) if spare else new_pages(size)
            buffer = np.frombuffer(pages, np.uint8)
            if gpu is not None:
                # A GPU's writes do not tell the kernel that spare pages are in use again.
                touch(pages)
                pin(buffer, pages, gpu)
            self._buffer, self._is_for_gpu = buffer, gpu is not None
        return int(self._buffer.ctypes.data)

    def _copy_on_host(self, copies: list[tuple[int | None, _Copy]], start: int) -> None:
        """Each copy comes with the `address_of` its tensor."""
        plain = []
        for address, (size, offset, data) in copies:
            if address is not None:
                plain.append((address, start + offset, size))
            else:
                assign(laid_over(self._buffer, offset, data), data)
        _native.copy_memory(plain)

    def _mend_pages(self) -> None:
        """A fork splits huge pages that are not pinned, and so does an attempt to reclaim them."""
        if not (self._collapsing and self._collapsing.is_alive()):
            # A save goes on even if no thread can be started.
            with contextlib.suppress(RuntimeError):
                self._collapsing = start_collapsing(self._buffer)

    @contextlib.contextmanager
    def _copying_from(self, on_gpus: dict[Any, list[_Copy]]) -> Iterator[None]:
        """Queues the copies, and waits for them at the end. It waits after an error too, or they
        could overwrite the next save's values."""
        with contextlib.ExitStack() as at_end:
            for gpu, copies in on_gpus.items():
                cuda = imported_torch().cuda
                if gpu not in self._streams:
                    self._streams[gpu] = cuda.Stream(gpu)
                stream = self._streams[gpu]
                # The work that the job has queued makes the values.
                stream.wait_stream(cuda.current_stream(gpu))
                at_end.callback(stream.synchronize)
                with cuda.stream(stream):
                    # Large ones first, so that the GPU is busy while the small ones are queued.
                    for _, offset, data in sorted(copies, key=lambda copy: -copy.size):
                        # Unresolved, a value would be conjugated on the host before it arrives.
                        target = laid_over(self._buffer, offset, data)
                        target.copy_(resolved(data), non_blocking=True)
            yield
