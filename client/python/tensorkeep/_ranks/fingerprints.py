"""Short hashes by which ranks find out whether their tensors are bit for bit equal."""

import functools
import hashlib
from typing import Any

import numpy as np

from tensorkeep import _native
from tensorkeep._imported import imported_torch
from tensorkeep._state.save.snapshot import Piece
from tensorkeep._state.tensors import Tensor, address_of, assign, plain_like, resolved

# A tensor on an accelerator is summed in blocks of this many 32-bit words.
_BLOCK_WORDS = 2**21
_SUMS_PER_BLOCK = 2


def fingerprints_of(pieces: list[Piece], world_size: int) -> list[bytes | None]:
    """Returns each piece's fingerprint, or None for a piece that no other rank can hold.

    A tensor on an accelerator is hashed there, and is not copied to the host.
    """
    result: list[bytes | None] = [None] * len(pieces)
    in_place: dict[int, tuple[int, int]] = {}
    on_device: dict[int, Any] = {}
    keys = functools.cache(_keys_on)
    for index, (_, _, data, is_exclusive) in enumerate(pieces):
        if is_exclusive or world_size == 1:
            continue
        if (address := address_of(data)) is not None:
            in_place[index] = address, data.nbytes
        elif isinstance(data, np.ndarray) or data.is_cpu:
            result[index] = _of_copy(data)
        else:
            on_device[index] = weighted_sums(data, keys(data.device))
    for index, value in zip(in_place, _native.hash_memory(list(in_place.values())), strict=True):
        result[index] = value
    # All of the devices' work is queued before the first wait.
    for index, sums in on_device.items():
        result[index] = hashlib.sha256(sums.cpu().numpy()).digest()
    return result


def _of_copy(data: Tensor) -> bytes:
    copy = plain_like(data)
    assign(copy, data)
    return _native.hash_memory([(address_of(copy) or 0, copy.nbytes)])[0]


@functools.cache
def _keys() -> Any:
    """Returns the multipliers for `weighted_sums`. They are odd, and the same on every rank."""
    words = np.random.PCG64(0).random_raw(_SUMS_PER_BLOCK * _BLOCK_WORDS)
    return (words | np.uint64(1)).view(np.int64).reshape(_SUMS_PER_BLOCK, _BLOCK_WORDS)


def _keys_on(device: Any) -> Tensor:
    return imported_torch().from_numpy(_keys()).to(device)


def weighted_sums(data: Tensor, keys: Tensor) -> Tensor:
    """For each block and each row of `keys`, the sum of the words times the keys, modulo 2^64.

    With odd keys, a change in one word always changes every sum. With random ones, any other
    change leaves a sum as it was with a chance of at most 2^-32.
    """
    torch = imported_torch()
    sums = [keys.new_zeros(len(keys))]
    if data.numel() == 0:
        return sums[0]
    flat = resolved(data).contiguous().as_strided((data.numel(),), (1,)).view(torch.uint8)
    for block in flat.split(4 * keys.shape[1]):
        if len(block) % 4 or block.storage_offset() % 4:
            block = torch.cat([block, block.new_zeros(-len(block) % 4)])
        words = block.view(torch.int32)
        sums.append((keys[:, : len(words)] * words).sum(1))
    return torch.cat(sums)
