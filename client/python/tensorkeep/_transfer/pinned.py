"""Pinned (page-locked) host memory, which a GPU can copy into directly."""

import mmap
import weakref
from typing import Any

import numpy as np

from tensorkeep._state.tensors import imported_torch
from tensorkeep._transfer.spare_pages import touch
from tensorkeep.errors import InputError

# cudaHostRegisterPortable, which makes the memory count as pinned for every device.
_PORTABLE = 1


def pinned_array(pages: mmap.mmap) -> Any:
    """Pins the pages, and returns them as an array of bytes. PyTorch's own allocator would round
    the size up to a power of two, and would keep the memory after it is released."""
    # A GPU's writes do not tell the kernel that spare pages are in use again.
    touch(pages)
    # Keep the pages out of forks, or starting a DataLoader's workers would copy them all.
    pages.madvise(mmap.MADV_DONTFORK)
    array = np.frombuffer(pages, np.uint8)
    runtime, address = imported_torch().cuda.cudart(), array.ctypes.data
    if code := int(runtime.cudaHostRegister(address, array.size, _PORTABLE)):
        raise InputError(f"cannot pin {array.size:,} bytes of host memory: CUDA's error is {code}")
    # The finalizer holds `pages`, so that they are unmapped only after they are unpinned.
    weakref.finalize(array, _unpin, runtime, address, pages).atexit = False
    return array


def _unpin(runtime: Any, address: int, _pages: mmap.mmap) -> None:
    runtime.cudaHostUnregister(address)
