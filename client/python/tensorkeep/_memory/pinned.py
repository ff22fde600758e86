"""Pinned (page-locked) host memory, which a GPU can copy to and from directly."""

import contextlib
import mmap
import os
import weakref
from typing import Any

from tensorkeep import _notices
from tensorkeep._imported import imported_torch

# cudaHostRegisterPortable, which makes the memory count as pinned for every device.
_PORTABLE = 1


def pin(array: Any, pages: mmap.mmap, gpu: Any) -> None:
    """Pins `pages` for as long as `array`, which covers them, is alive. If CUDA refuses, this
    warns, and copies are slower. `gpu` is any device that the process uses.

    PyTorch's own allocator would round the size up to a power of two, and would keep the memory
    after it is released.
    """
    torch = imported_torch()
    address = array.ctypes.data
    # With another device current, CUDA would set up a context there, which takes its memory.
    with torch.cuda.device(gpu):
        code = int(torch.cuda.cudart().cudaHostRegister(address, array.size, _PORTABLE))
    if code:
        # CUDA keeps the error for whoever next launches a kernel. Let that not be the job.
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device=gpu)
        _notices.warn(
            f"copies to and from the GPU will be slow, since {array.size:,} bytes of host memory "
            f"cannot be pinned: CUDA's error is {code}"
        )
        return
    # Keep the pages out of forks, or starting a DataLoader's workers would copy them all.
    pages.madvise(mmap.MADV_DONTFORK)
    # The finalizer holds `pages`, so that they are unmapped only after they are unpinned.
    weakref.finalize(array, _unpin, torch.cuda, gpu, address, os.getpid(), pages).atexit = False


def _unpin(cuda: Any, gpu: Any, address: int, pinning_process: int, _pages: mmap.mmap) -> None:
    if os.getpid() == pinning_process:
        with cuda.device(gpu):
            cuda.cudart().cudaHostUnregister(address)
