"""Touches memory before it is needed, since a page's first use is slower than the disk."""

import contextlib
import mmap
import os
import threading

import numpy as np

from tensorkeep._memory.huge_pages import HUGE_PAGE_BYTES

_STEP_BYTES = 2**25
# Linux's number. Some builds of Python lack the name.
_MADV_FREE = 8


def new_pages(size: int) -> mmap.mmap:
    """Returns private memory, in huge pages if the kernel allows that."""
    pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def touch(pages: mmap.mmap, start: int = 0, end: int | None = None) -> None:
    np.frombuffer(pages, np.uint8)[start : end : mmap.PAGESIZE] = 0


class SparePages:
    """Memory that a background thread touches. Until it is taken and written to, the kernel may
    have any of it back, so it never makes a job run out of memory.

    The kernel learns that a page has been written only when it tries to take it back, and that
    splits a huge page. See `start_collapsing`.
    """

    def __init__(self, size: int) -> None:
        free_bytes = os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE
        # With room to spare, since growing would move the mapping and split its huge pages.
        self._pages = new_pages(size + size // 16 + _STEP_BYTES)
        self._wanted_bytes = min(size, free_bytes // 2)
        self._is_taken = False
        self._thread = threading.Thread(target=self._touch, name="tensorkeep-pages", daemon=True)
        self._thread.start()

    def _touch(self) -> None:
        # A step that ended inside a huge page would split it.
        first = -np.frombuffer(self._pages, np.uint8).ctypes.data % HUGE_PAGE_BYTES
        touch(self._pages, 0, first)
        # A kernel that cannot take the pages back gets no more of them touched.
        with contextlib.suppress(OSError):
            for start in range(first, self._wanted_bytes, _STEP_BYTES):
                if self._is_taken:
                    return
                touch(self._pages, start, start + _STEP_BYTES)
                self._pages.madvise(_MADV_FREE, start, _STEP_BYTES)

    def wait(self) -> None:
        self._thread.join()

    def take(self, size: int) -> mmap.mmap:
        """Returns the memory, with this size and undefined contents. Call this only once."""
        self._is_taken = True
        self.wait()
        self._pages.resize(size)
        return self._pages
