"""Puts memory back into huge pages, into which a copy is about twice as fast."""

import contextlib
import ctypes
import threading
from pathlib import Path
from typing import Any

HUGE_PAGE_BYTES = 2**21
# A process cannot exit in the middle of a step.
_STEP_BYTES = 16 * HUGE_PAGE_BYTES
# Linux's number, since 6.1. Older kernels refuse it.
_MADV_COLLAPSE = 25
_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def are_huge_pages_allowed() -> bool:
    with contextlib.suppress(OSError):
        return "[never]" not in _SETTING.read_text()
    return False


def start_collapsing(array: Any) -> threading.Thread:
    """Starts a thread that rejoins those of the array's huge pages that the kernel has split. The
    contents stay as they are, so the array may be in use. Whole pages cost next to nothing."""
    thread = threading.Thread(target=_collapse, args=[array], name="tensorkeep-pages", daemon=True)
    thread.start()
    return thread


def _collapse(array: Any) -> None:
    # MADV_COLLAPSE itself would ignore the machine's setting.
    if not are_huge_pages_allowed():
        return
    # Unlike mmap's method, this lets other threads run meanwhile.
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    start, end = array.ctypes.data, array.ctypes.data + array.nbytes
    for at in range(start + -start % HUGE_PAGE_BYTES, end, _STEP_BYTES):
        madvise(at, min(_STEP_BYTES, end - at), _MADV_COLLAPSE)
