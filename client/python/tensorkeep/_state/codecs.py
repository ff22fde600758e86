"""Types that are saved as a tag and plain values: some of Python's and PyTorch's, and users'."""

import argparse
import collections
import dataclasses
import pathlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorkeep._state import nodes
from tensorkeep._state.tensors import dtype_name, imported_torch
from tensorkeep.errors import UsageError

T = TypeVar("T")


@dataclasses.dataclass
class Uninterpreted:
    """Stands for a pickled object of a pushed file. Only a pull of that file gives it back."""

    class_name: str
    tensors: dict[str, Any]


class Codec(NamedTuple):
    tag: str
    # Between an object and its node's children.
    encode: Callable[[Any], Sequence[Any]]
    decode: Callable[..., Any]


def _ordered_dict(items: dict[Any, Any], attributes: dict[str, Any]) -> Any:
    result = collections.OrderedDict(items)
    vars(result).update(attributes)
    return result


def _in_torch(make: Callable[..., Any]) -> Callable[..., Any]:
    """Without PyTorch, its values stay the plain ones that they are made of."""
    return lambda *parts: make(torch, *parts) if (torch := imported_torch()) else parts[0]


def _torch_dtype(torch: Any, name: str) -> Any:
    dtype = vars(torch).get(name)
    return dtype if isinstance(dtype, torch.dtype) else name


_SCALAR = Codec(
    "numpy.generic", lambda v: [v.dtype.name, v.item()], lambda d, v: np.dtype(d).type(v)
)
_BY_CLASS: dict[type, Codec] = {
    collections.Counter: Codec("collections.Counter", lambda v: [dict(v)], collections.Counter),
    collections.deque: Codec("collections.deque", lambda v: [list(v), v.maxlen], collections.deque),
    frozenset: Codec("builtins.frozenset", lambda v: [set(v)], frozenset),
    bytearray: Codec("builtins.bytearray", lambda v: [bytes(v)], bytearray),
    complex: Codec("builtins.complex", lambda v: [v.real, v.imag], complex),
    range: Codec("builtins.range", lambda v: [v.start, v.stop, v.step], range),
    pathlib.PosixPath: Codec("pathlib.Path", lambda v: [str(v)], pathlib.Path),
    argparse.Namespace: Codec(
        "argparse.Namespace", lambda v: [vars(v)], lambda v: argparse.Namespace(**v)
    ),
    Uninterpreted: Codec("uninterpreted", lambda v: [v.class_name, v.tensors], Uninterpreted),
}
# By their classes' names, since PyTorch may not be imported.
_OF_TORCH = {
    "torch.Size": Codec("torch.Size", lambda v: [tuple(v)], _in_torch(lambda t, v: t.Size(v))),
    "torch.dtype": Codec("torch.dtype", lambda v: [dtype_name(v)], _in_torch(_torch_dtype)),
    "torch.device": Codec(
        "torch.device",
        lambda v: [v.type] if v.index is None else [v.type, v.index],
        _in_torch(lambda t, *v: t.device(*v)),
    ),
}

DECODERS: dict[str, Callable[..., Any]] = {
    **{codec.tag: codec.decode for codec in (_SCALAR, *_BY_CLASS.values(), *_OF_TORCH.values())},
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "set": lambda *items: set(items),
    "map": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    nodes.ORDERED_DICT: _ordered_dict,
    nodes.ARRAY: lambda array: array,
    nodes.PER_RANK: lambda values: values,
    nodes.LONG_TEXT: bytes.decode,
    nodes.PARAMETER: lambda tensor: (
        tensor
        if isinstance(tensor, np.ndarray)
        else imported_torch().nn.Parameter(tensor, tensor.requires_grad)
    ),
}
_BUILT_IN_TAGS = {*DECODERS, "tensor", nodes.PICKLED}


def codec_for(value: object) -> Codec | None:
    kind = type(value)
    if codec := _BY_CLASS.get(kind) or _OF_TORCH.get(f"{kind.__module__}.{kind.__qualname__}"):
        return codec
    is_number = isinstance(value, np.number | np.bool_) and not isinstance(value.item(), np.generic)
    return _SCALAR if is_number and not isinstance(value, np.timedelta64) else None


def register_codec(
    kind: type[T], encode: Callable[[T], Any], decode: Callable[[Any], T], name: str | None = None
) -> None:
    """Lets objects of exactly this class be saved, and loaded where it is registered too.

    `encode` turns one into anything that can be saved, tensors included; `decode` turns that back.
    `name` is stored with each, and by default is the class's full name.
    """
    tag = name or f"{kind.__module__}.{kind.__qualname__}"
    if tag in _BUILT_IN_TAGS:
        raise UsageError(f"the name {tag!r} is built in; choose another")
    _BY_CLASS[kind] = Codec(tag, lambda value: [encode(value)], decode)
    DECODERS[tag] = decode
