"""Host memory that a GPU can copy into directly."""

import mmap
import weakref
from typing import Any

import numpy as np

from tensorkeep._state.tensors import imported_torch
from tensorkeep.errors import InputError

# cudaHostRegisterPortable: it counts as pinned for every device.
_PORTABLE = 1


def pinned_bytes(size: int) -> Any:
    """An array of exactly this size. PyTorch's own allocator would round it up to a power of two,
    and keep it after it is dropped."""
    pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    # Or a DataLoader's fork would copy it all.
    pages.madvise(mmap.MADV_DONTFORK)
    array = np.frombuffer(pages, np.uint8)
    runtime, address = imported_torch().cuda.cudart(), array.ctypes.data
    if code := int(runtime.cudaHostRegister(address, array.size, _PORTABLE)):
        raise InputError(f"cannot pin {size:,} bytes of host memory: CUDA's error is {code}")
    # It holds the pages, so that they are unmapped only afterwards.
    weakref.finalize(array, _unpin, runtime, address, pages).atexit = False
    return array


def _unpin(runtime: Any, address: int, _pages: mmap.mmap) -> None:
    runtime.cudaHostUnregister(address)
