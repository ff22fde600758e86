"""A checkpoint's description, in the plain tuples that cross into C++ and between ranks."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

Shape: TypeAlias = tuple[int, ...]

# None, a bool, an int, a float, a str or bytes stands for itself. ("tensor", NAME) is a leaf. Any
# other node is (KIND, CHILDREN): a "list", a "tuple", a "set", a "map" of each key and then its
# value, or a tag. core/state.h lists the tags that PyTorch's files share.
Node: TypeAlias = Any

# A name, the offset and shape of a box (None for the whole), an address and a size.
Span: TypeAlias = tuple[str, Shape | None, Shape, int, int]
# A name, the offset and shape of a box, and its writer.
Shard: TypeAlias = tuple[str, Shape, Shape, int]

ORDERED_DICT = "collections.OrderedDict"
PARAMETER = "torch.nn.Parameter"
ARRAY = "numpy.ndarray"
PER_RANK = "tensorkeep.PerRank"
PICKLED = "pickle"
# A str of more than a node may hold: its UTF-8, as an opaque blob.
LONG_TEXT = "builtins.str"


class Blob(NamedTuple):
    name: str
    dtype: str
    # For "opaque", its size.
    shape: Shape
    device: str = ""
    requires_grad: bool = False
    is_buffer: bool = False


class Entry(NamedTuple):
    """A blob or a view of a stored checkpoint."""

    name: str
    dtype: str
    shape: Shape
    size: int
    requires_grad: bool
    type_name: str
    # That of the blob, if this is only a second name for it; otherwise its own.
    first_name: str


def kind_of(node: Node) -> str | None:
    return node[0] if type(node) is tuple else None


def tensor_name(node: Node) -> str | None:
    """The name of the tensor that the node is, whatever its class."""
    if kind_of(node) in (PARAMETER, ARRAY) and node[1]:
        node = node[1][0]
    return node[1] if kind_of(node) == "tensor" else None


def items_of(node: Node) -> list[tuple[Node, Node]] | None:
    """The keys and values of a map of any class."""
    if kind_of(node) == ORDERED_DICT and node[1]:
        node = node[1][0]
    return list(zip(node[1][::2], node[1][1::2], strict=True)) if kind_of(node) == "map" else None


def map_of(items: list[tuple[Node, Node]]) -> Node:
    return ("map", [part for item in items for part in item])


def tensor_names(node: Node) -> Iterator[str]:
    if kind_of(node) == "tensor":
        yield node[1]
    elif kind_of(node) is not None:
        for child in node[1]:
            if type(child) is tuple:
                yield from tensor_names(child)


def join(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def quoted(path: str) -> str:
    return repr(path) if path else "the state"
