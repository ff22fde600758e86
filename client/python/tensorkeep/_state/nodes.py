"""The state tree, which describes a checkpoint's structure and refers to its tensors by name.

Nodes are plain tuples, so that they can be passed to C++ and sent between ranks.
"""

import marshal
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

Shape: TypeAlias = tuple[int, ...]

# None, a bool, an int, a float, a str or bytes stands for itself. ("tensor", NAME) is a leaf. Any
# other node is (KIND, CHILDREN): a "list", a "tuple", a "set", a "map" of each key and then its
# value, or a tag. docs/stored-format.md lists the tags, with the children of each.
Node: TypeAlias = Any

# Memory for the C++ client to read or fill: a blob's name, the offset of a box (None for the whole
# blob), the box's shape, an address, and a size in bytes.
Span: TypeAlias = tuple[str, Shape | None, Shape, int, int]
# A shard: a blob's name, the offset and shape of a box, and the rank that writes it.
WrittenBox: TypeAlias = tuple[str, Shape, Shape, int]

ORDERED_DICT = "collections.OrderedDict"
PARAMETER = "torch.nn.Parameter"
ARRAY = "numpy.ndarray"
PICKLED = "pickle"
# A str that is too long for a node. Its UTF-8 is stored as an opaque blob.
LONG_TEXT = "builtins.str"
PER_RANK = "tensorkeep.PerRank"
BY_RANK = "tensorkeep.ByRank"
OPTIMIZER = "tensorkeep.Optimizer"
SUBTYPE = "tensorkeep.Subtype"
RECORD = "tensorkeep.Record"
ENUM = "tensorkeep.Enum"
COMPOSITE = "tensorkeep.Composite"
PART = "tensorkeep.Part"
PLACED = "tensorkeep.Placed"
STRIDED = "tensorkeep.Strided"
KEY_ORDER = "tensorkeep.KeyOrder"
STATE_OF = "tensorkeep.StateOf"
RANDOM_KEY = "jax.random.key"

# The tags of wrappers. A wrapper's first child is a tensor or a container, and its other children
# are metadata about that child.
WRAPPERS = frozenset(
    {
        ORDERED_DICT,
        PARAMETER,
        ARRAY,
        OPTIMIZER,
        SUBTYPE,
        RECORD,
        PLACED,
        STRIDED,
        KEY_ORDER,
        STATE_OF,
        RANDOM_KEY,
    }
)

# The kind of the nodes that `computed` makes. It is not a str, so a stored tree cannot forge one.
COMPUTED: Any = object()


# The type name of a blob that is a whole file. No state holds one.
FILE_TYPE = "file"


class Blob(NamedTuple):
    """Describes a blob that is about to be saved."""

    name: str
    dtype: str
    # The shape of an "opaque" blob is its size in bytes.
    shape: Shape
    device: str = ""
    requires_grad: bool = False
    is_buffer: bool = False
    type_name: str = ""


class Entry(NamedTuple):
    """A blob or a view of a stored checkpoint."""

    name: str
    dtype: str
    shape: Shape
    size: int
    requires_grad: bool
    is_buffer: bool
    device: str
    type_name: str
    # For a view of a whole blob, such as a tied weight, the blob's name. Otherwise `name`.
    first_name: str


class TensorSpec(NamedTuple):
    """A dtype and a shape, which must agree between a saved tensor and a live one."""

    dtype: str
    shape: Shape

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


class CompositeNode(NamedTuple):
    """The children of a Composite node, which stands for a tensor made of other tensors."""

    # A map of its inner tensors, or the only one.
    values: Node
    class_name: str
    form: str
    names: Node
    dtype: str
    shape: Node
    requires_grad: bool
    context: Node

    @property
    def inner(self) -> dict[str, Node]:
        return dict(items_of(self.values) or zip(self.names[1], [self.values], strict=False))

    def node(self) -> Node:
        return (COMPOSITE, list(self))


class PartNode(NamedTuple):
    """The children of a Part node: one rank's boxes of a tensor that is not stored as a whole."""

    values: Node
    dtype: str
    shape: Node
    offsets: Node


def kind_of(node: Node) -> str | None:
    """Returns the node's kind or tag, or None for a plain value."""
    return node[0] if type(node) is tuple else None


def unwrapped(node: Node) -> Node:
    while type(node) is tuple and node[0] in WRAPPERS and node[1]:
        node = node[1][0]
    return node


def tensor_name(node: Node) -> str | None:
    """Returns the name of the plain tensor inside any wrappers, or None for any other node."""
    node = unwrapped(node)
    return node[1] if kind_of(node) == "tensor" else None


def items_of(node: Node) -> list[tuple[Node, Node]] | None:
    """Returns the keys and values of a map inside any wrappers, or None for any other node."""
    node = unwrapped(node)
    return list(zip(node[1][::2], node[1][1::2], strict=True)) if kind_of(node) == "map" else None


def elements_of(node: Node) -> list[Node] | None:
    """Returns the elements of a list or a tuple inside any wrappers, or None for any other node."""
    node = unwrapped(node)
    return node[1] if kind_of(node) in ("list", "tuple") else None


def map_of(items: Iterable[tuple[Node, Node]]) -> Node:
    return ("map", [part for item in items for part in item])


def tuple_of(values: Iterable[Node]) -> Node:
    return ("tuple", list(values))


def part_of(values: list[Node], dtype: str, shape: Shape, offsets: Iterable[Shape]) -> Node:
    part = PartNode(("list", values), dtype, tuple_of(shape), tuple_of(map(tuple_of, offsets)))
    return (PART, list(part))


def computed(function: Callable[..., Any], *children: Node) -> Node:
    """Returns a node that `Loader.build` evaluates by calling `function` on the built children."""
    return (COMPUTED, [function, *children])


def constant(value: Any) -> Node:
    """Returns a node that `Loader.build` evaluates to `value` itself, even if that is a tuple."""
    return computed(lambda: value) if type(value) is tuple else value


def to_bytes(node: Node) -> bytes:
    """Serializes a node for comparison. Unlike `==`, this tells 1 from 1.0, and NaN equals NaN."""
    return marshal.dumps(node, 2)


def tensor_names(node: Node) -> Iterator[str]:
    if kind_of(node) == "tensor":
        yield node[1]
    elif kind_of(node) is not None:
        for child in node[1]:
            if type(child) is tuple:
                if child[0] == "tensor":
                    yield child[1]
                else:
                    yield from tensor_names(child)


def contains(node: Node, kinds: Container[str]) -> bool:
    if kind_of(node) in (None, "tensor"):
        return False
    return node[0] in kinds or any(contains(child, kinds) for child in node[1])


def has_tensors(node: Node) -> bool:
    return next(tensor_names(node), None) is not None


def claim_name(wanted: str, taken: set[str]) -> str:
    """Returns `wanted`, with a suffix such as ~2 if it is taken, and adds the result to `taken`."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}~{number}"
    taken.add(name)
    return name


def join(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def quoted(path: str) -> str:
    return repr(path) if path else "the state"
