"""Turns an index, as NumPy writes it, into a box of a stored tensor."""

import operator
from typing import Any, NamedTuple

from tensorkeep import _native
from tensorkeep._state.nodes import Entry, Shape
from tensorkeep.errors import UsageError


class Slice(NamedTuple):
    offset: Shape
    shape: Shape
    # `shape`, without the dimensions that an integer picks from.
    result_shape: Shape


def slice_of(entry: Entry, index: Any) -> Slice:
    """`index` has integers, slices with a step of 1, and at most one ellipsis."""
    problem = f"cannot slice {entry.name!r}, which is {entry.dtype} {list(entry.shape)}"
    if entry.dtype not in _native.DTYPES or entry.dtype in ("opaque", "string"):
        raise UsageError(f"{problem}: its values have no size of their own")
    parts = list(index) if isinstance(index, tuple) else [index]
    gap = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    del parts[gap : gap + 1]
    if len(parts) > len(entry.shape):
        raise UsageError(f"{problem}: the index has {len(parts)} dimensions")
    parts[gap:gap] = [slice(None)] * (len(entry.shape) - len(parts))
    offset, shape, result_shape = [], [], []
    for part, length in zip(parts, entry.shape, strict=True):
        try:
            picked = range(length)[part if isinstance(part, slice) else operator.index(part)]
        except (IndexError, TypeError, ValueError) as error:
            raise UsageError(f"{problem}, by {part!r}: {error}") from None
        if isinstance(picked, range) and picked.step != 1:
            raise UsageError(f"{problem}: a slice must have a step of 1")
        offset.append(picked.start if isinstance(picked, range) else picked)
        shape.append(len(picked) if isinstance(picked, range) else 1)
        result_shape += [len(picked)] if isinstance(picked, range) else []
    return Slice(tuple(offset), tuple(shape), tuple(result_shape))
