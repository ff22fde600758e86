"""Codecs, which save a value as a tag and plain values: for built-in types, and for users' own."""

import argparse
import collections
import dataclasses
import pathlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorkeep._imported import imported_torch, is_instance
from tensorkeep._state import classes, composites, configs, jax_arrays, nodes
from tensorkeep._state.tensors import Tensor, dtype_name, in_memory_order
from tensorkeep.errors import UsageError

T = TypeVar("T")


@dataclasses.dataclass
class Uninterpreted:
    """Stands for a pickled object of a pushed file. Only a pull of that file gives it back."""

    class_name: str
    tensors: dict[str, Any]


class Codec(NamedTuple):
    tag: str
    # `encode` turns an object into its node's children, and `decode` takes those as its arguments.
    encode: Callable[[Any], Sequence[Any]]
    decode: Callable[..., Any]


def _ordered_dict(items: dict[Any, Any], attributes: dict[str, Any]) -> Any:
    result = collections.OrderedDict(items)
    vars(result).update(attributes)
    return result


def _in_torch(make: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a decoder that calls `make(torch, *children)`. Without PyTorch, the decoder returns
    the first child as it is."""
    return lambda *parts: make(torch, *parts) if (torch := imported_torch()) else parts[0]


def _torch_constant(kind: str, tag: str) -> Codec:
    """Returns the codec for a type such as torch.dtype, whose instances are attributes of torch."""

    def find(torch: Any, name: str) -> Any:
        constant = vars(torch).get(name)
        return constant if isinstance(constant, getattr(torch, kind)) else name

    return Codec(tag, lambda v: [dtype_name(v)], _in_torch(find))


def _parameter(tensor: Tensor) -> Any:
    if not is_instance(tensor, "torch", "Tensor"):
        return tensor
    return imported_torch().nn.Parameter(tensor, tensor.requires_grad)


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
    slice: Codec("tensorkeep.slice", lambda v: [v.start, v.stop, v.step], slice),
    pathlib.PosixPath: Codec("pathlib.Path", lambda v: [str(v)], pathlib.Path),
    pathlib.PurePosixPath: Codec("tensorkeep.PurePath", lambda v: [str(v)], pathlib.PurePosixPath),
    argparse.Namespace: Codec(
        "argparse.Namespace", lambda v: [vars(v)], lambda v: argparse.Namespace(**v)
    ),
    Uninterpreted: Codec("uninterpreted", lambda v: [v.class_name, v.tensors], Uninterpreted),
}
_CONFIG = Codec("omegaconf.Container", configs.split_config, configs.make_config)
# These codecs are keyed by class name, since their libraries may not be imported.
_BY_NAME = {
    "omegaconf.dictconfig.DictConfig": _CONFIG,
    "omegaconf.listconfig.ListConfig": _CONFIG,
    "torch.dtype": _torch_constant("dtype", "torch.dtype"),
    **{
        f"torch.{kind}": _torch_constant(kind, f"tensorkeep.torch.{kind}")
        for kind in ("layout", "memory_format", "qscheme")
    },
    "torch.Size": Codec("torch.Size", lambda v: [tuple(v)], _in_torch(lambda t, v: t.Size(v))),
    "torch.device": Codec(
        "torch.device",
        lambda v: [v.type] if v.index is None else [v.type, v.index],
        _in_torch(lambda t, *v: t.device(*v)),
    ),
}

DECODERS: dict[str, Callable[..., Any]] = {
    **{codec.tag: codec.decode for codec in (_SCALAR, *_BY_CLASS.values(), *_BY_NAME.values())},
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "set": lambda *items: set(items),
    "map": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    nodes.ORDERED_DICT: _ordered_dict,
    nodes.ARRAY: lambda array: array,
    nodes.PER_RANK: lambda values: values,
    nodes.LONG_TEXT: bytes.decode,
    nodes.PARAMETER: _parameter,
    nodes.OPTIMIZER: lambda state, *_: state,
    nodes.PLACED: lambda tensor, *_: tensor,
    nodes.STATE_OF: lambda state, _: state,
    nodes.KEY_ORDER: lambda items, keys: {key: items[key] for key in keys if key in items} | items,
    nodes.STRIDED: in_memory_order,
    nodes.RANDOM_KEY: jax_arrays.random_key,
    nodes.PART: lambda values, *_: values[0] if len(values) == 1 else values,
    nodes.SUBTYPE: classes.make_subtype,
    nodes.RECORD: classes.make_record,
    nodes.ENUM: classes.make_member,
    nodes.COMPOSITE: composites.put_together,
    nodes.COMPUTED: lambda function, *arguments: function(*arguments),
}
# The second child of these nodes is a class's name. Their decoders receive the class itself, or
# None if it is not found.
TAGS_WITH_CLASS = frozenset({nodes.SUBTYPE, nodes.RECORD, nodes.ENUM, nodes.COMPOSITE})
_BUILT_IN_TAGS = {*DECODERS, "tensor", nodes.PICKLED, nodes.BY_RANK}


def codec_for(value: object) -> Codec | None:
    kind = type(value)
    if codec := _BY_CLASS.get(kind) or _BY_NAME.get(f"{kind.__module__}.{kind.__qualname__}"):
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
