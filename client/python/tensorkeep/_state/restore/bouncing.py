"""The host memory through which a restore fills the tensors that it cannot fill directly."""

import itertools
from typing import Any

import numpy as np

from tensorkeep._memory.pinned import pin
from tensorkeep._memory.spare_pages import new_pages
from tensorkeep._state.tensors import Tensor, aligned, assign, is_on_gpu, laid_over

# Pinning has a cost of its own, which a small restore has too few copies to repay.
_LEAST_PINNED_BYTES = 2**24


class BounceBuffer:
    """Memory that successive batches reuse, since touching fresh pages is slower than reading."""

    def __init__(self, size: int) -> None:
        self._pages = new_pages(size)
        self._bytes: Any = np.frombuffer(self._pages, np.uint8)
        self._should_pin = size >= _LEAST_PINNED_BYTES

    def stand_ins(self, targets: list[Tensor]) -> list[Tensor]:
        """Returns a tensor like each target, for which `address_of` works. They take the memory of
        those that the last call returned."""
        offsets = itertools.accumulate((aligned(t.nbytes) for t in targets), initial=0)
        return [laid_over(self._bytes, at, t) for t, at in zip(targets, offsets, strict=False)]

    def copy_in(self, targets: list[Tensor], stand_ins: list[Tensor]) -> None:
        self._pin_for(targets)
        for target, stand_in in zip(targets, stand_ins, strict=True):
            assign(stand_in, target)

    def copy_out(self, stand_ins: list[Tensor], targets: list[Tensor]) -> None:
        self._pin_for(targets)
        for target, stand_in in zip(targets, stand_ins, strict=True):
            assign(target, stand_in)

    def _pin_for(self, targets: list[Tensor]) -> None:
        """This comes as late as it can, since a read touches the pages on several threads, and
        pinning would on one."""
        if self._should_pin and (gpus := [t.device for t in targets if is_on_gpu(t)]):
            self._should_pin = False
            pin(self._bytes, self._pages, gpus[0])
