"""Instances of a program's own classes, saved as the class's name and plain values.

Unlike pickle, this imports nothing and calls no function that a checkpoint names. It only makes an
instance of a class that the program already has, without its constructor, and sets its attributes.
With forged attributes, some library's `__getitem__` or `__iter__` could be made to call anything,
so a library's class is used only if it has no such methods.
"""

import collections
import copyreg
import dataclasses
import enum
import sys
import types
import warnings
from typing import Any

# The types whose subclasses keep their class. A subclass comes before its base.
_BASES = (
    collections.defaultdict,
    collections.OrderedDict,
    collections.UserDict,
    *(dict, list, tuple, set, frozenset, str, bytes, int, float),
)
# The only factories that a loaded defaultdict may have.
_FACTORIES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (bool, int, float, str, list, tuple, set, dict, collections.Counter)
}
_FACTORIES |= {"deque": collections.deque, "OrderedDict": collections.OrderedDict}


# Special methods that a forged checkpoint cannot misuse: nothing calls them on a loaded value, or
# they only compare or print it.
_HARMLESS = {
    *("__init__", "__new__", "__post_init__", "__init_subclass__", "__class_getitem__"),
    *("__repr__", "__str__", "__eq__", "__hash__", "__lt__", "__le__", "__gt__", "__ge__"),
    *("__setattr__", "__delattr__", "__replace__", "__annotate_func__"),
    *("__getnewargs__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__"),
}
# Entries that `split_subtype` adds to an object's attributes, and `make_subtype` removes again.
PSEUDO_ATTRIBUTES = "default_factory", "__dict__"


def name_of(kind: type) -> str:
    """Returns MODULE:QUALNAME. A named tuple, being saved by position, also lists its fields."""
    fields = getattr(kind, "_fields", None) if issubclass(kind, tuple) else None
    return f"{kind.__module__}:{kind.__qualname__}" + (f"({','.join(fields)})" if fields else "")


def find_class(name: str, is_trusted: bool) -> type | None:
    """Returns the class with this `name_of` among those already defined, and imports nothing.

    Warns and returns None if there is none, or if the checkpoint is not trusted and could misuse
    the class's methods.
    """
    module, _, path = name.partition("(")[0].partition(":")
    found: Any = sys.modules.get(module)
    for step in path.split("."):
        found = getattr(found, "__dict__", {}).get(step)
    if not (isinstance(found, type) and name_of(found) == name):
        # A class defined inside a function cannot be reached from its module. Take the newest.
        alike = [k for k in _all_classes() if k.__qualname__ == path and name_of(k) == name]
        found = alike[-1] if alike else None
    if found is None:
        why = "is not defined here", "import it first"
    elif is_trusted or _is_safe_to_forge(found):
        kind: type = found
        return kind
    else:
        why = "has methods that a checkpoint could misuse", "pass allow_pickle=True"
    warnings.warn(
        f"the class {name.replace(':', '.')} {why[0]}, so its instances are loaded as the plain "
        f"values that they hold; {why[1]} to get the instances",
        stacklevel=1,
    )
    return None


def _is_safe_to_forge(kind: type) -> bool:
    # An enum's members are only looked up, and a tensor subclass is made by PyTorch's protocols.
    if issubclass(kind, enum.Enum) or issubclass(
        kind, getattr(sys.modules.get("torch"), "Tensor", ())
    ):
        return True
    harmless = _HARMLESS | ({"__getattr__"} if issubclass(kind, dict) else set())
    return not any(
        name.startswith("__") and name not in harmless and isinstance(member, types.FunctionType)
        for base in kind.__mro__
        if base not in collections.UserDict.__mro__ and _is_library_class(base)
        for name, member in vars(base).items()
    )


def _is_library_class(kind: type) -> bool:
    """Whether the class comes from an installed package or the standard library.

    Only such classes are known to someone who forges a checkpoint to attack many jobs.
    """
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_installed = "site-packages" in file or "dist-packages" in file
    return is_installed or kind.__module__.partition(".")[0] in sys.stdlib_module_names


def _all_classes() -> list[type]:
    """Returns every class in the process. Sibling classes come in the order of their definition."""
    found: list[type] = [object]
    seen: set[int] = set()
    for base in found:
        subclasses: list[type] = type.__subclasses__(base)
        found += (kind for kind in subclasses if id(kind) not in seen)
        seen.update(map(id, subclasses))
    return found


def _slots_of(kind: type) -> list[str]:
    slots: list[str] = copyreg._slotnames(kind)  # type: ignore[attr-defined]
    return slots


def attributes_of(value: object) -> dict[str, Any]:
    slots = {name: getattr(value, name) for name in _slots_of(type(value)) if hasattr(value, name)}
    attributes = {**(vars(value) if type(value).__dictoffset__ else {}), **slots}
    # An instance of a generic class keeps its type arguments in this attribute.
    attributes.pop("__orig_class__", None)
    return attributes


def set_attributes(value: object, attributes: dict[str, Any]) -> None:
    """Sets the attributes directly, bypassing properties and a frozen dataclass's checks."""
    slots = _slots_of(type(value))
    for name, attribute in attributes.items():
        if name in slots:
            object.__setattr__(value, name, attribute)
        else:
            vars(value)[name] = attribute


def is_record(value: object) -> bool:
    """Whether the value is a dataclass or a SimpleNamespace, and so is saved as its attributes."""
    return _is_record_class(type(value))


def _is_record_class(kind: type) -> bool:
    return kind is types.SimpleNamespace or (
        dataclasses.is_dataclass(kind) and is_only_attributes(kind)
    )


def _is_written_in_python(kind: type) -> bool:
    """Whether an instance keeps all its state in attributes, and runs no code when deleted."""
    first_new = next(vars(base)["__new__"] for base in kind.__mro__ if "__new__" in vars(base))
    return first_new is vars(object)["__new__"] and not hasattr(kind, "__del__")


def is_only_attributes(kind: type) -> bool:
    """Whether pickle would also save an instance by just copying its attributes."""
    hooks = "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"
    return (
        kind is not object
        and _is_written_in_python(kind)
        and all(
            getattr(kind, hook, None) is getattr(object, hook, None)
            or getattr(getattr(kind, hook), "__module__", "") == "dataclasses"
            for hook in hooks
        )
    )


def make_record(attributes: dict[str, Any], kind: type | None) -> Any:
    if kind is None:
        return attributes
    if not (_is_record_class(kind) or is_only_attributes(kind)):
        raise TypeError(f"{kind.__qualname__} is not a class that only holds attributes")
    record = types.SimpleNamespace() if kind is types.SimpleNamespace else object.__new__(kind)
    set_attributes(record, attributes)
    return record


def describe_member(member: enum.Enum) -> Any:
    """Returns the plain value that is loaded in place of an enum member if its class is missing."""
    return member.value if type(member.value) in (int, float, str, bytes) else member.name


def make_member(plain: Any, kind: type | None, name: str | None) -> Any:
    if kind is None:
        return plain
    if not issubclass(kind, enum.Enum):
        raise TypeError(f"{kind.__qualname__} is not an enum")
    # A combination of flags is not among the members, so it is made from its value.
    return kind[name] if name and name in kind.__members__ else kind(plain)


def base_of(kind: type) -> type | None:
    """Returns the type in `_BASES` that the class derives from. Returns None if there is none, or
    if the class has a finalizer."""
    if hasattr(kind, "__del__"):
        return None
    return next((base for base in _BASES if issubclass(kind, base)), None)


def split_subtype(value: Any, base: Any) -> tuple[Any, dict[str, Any], bool]:
    """Returns the value's contents as a built-in type, its attributes, and whether those two
    capture all of it. They do not if it is a defaultdict with an unknown factory."""
    attributes, is_complete = attributes_of(value), True
    if base is collections.UserDict:
        return dict(attributes.pop("data")), attributes, True
    if base is collections.defaultdict and (factory := value.default_factory) is not None:
        is_complete = factory in _FACTORIES.values()
        attributes["default_factory"] = factory.__name__ if is_complete else None
    if issubclass(base, dict):
        # Some dict subclasses are their own `__dict__`, so that items can be read as attributes.
        if type(value).__dictoffset__ and vars(value) is value:
            attributes = {"__dict__": None}
        return dict(base.items(value)), attributes, is_complete
    return str.__str__(value) if base is str else base(value), attributes, True


def can_reconstruct(value: Any, contents: Any) -> bool:
    """Whether the value's class can recreate it from `contents`. A named tuple that is written in C
    may have hidden fields, or no constructor."""
    if not (isinstance(value, tuple) and hasattr(value, "n_fields")):
        return True
    try:
        type(value)(contents)
    except TypeError:
        return False
    return bool(value.n_fields == len(contents))


def make_subtype(contents: Any, kind: Any, attributes: dict[str, Any]) -> Any:
    if kind is None:
        return contents
    base: Any = base_of(kind)
    if base is None:
        raise TypeError(f"{kind.__qualname__} is not a subclass of a built-in container or value")
    attributes = dict(attributes)
    if base is collections.UserDict:
        value = object.__new__(kind)
        attributes["data"] = contents
    elif issubclass(base, dict):
        value = base.__new__(kind)
        for key, item in contents.items():
            base.__setitem__(value, key, item)
        if base is collections.defaultdict:
            value.default_factory = _FACTORIES.get(attributes.pop("default_factory", ""))
        if attributes.pop("__dict__", True) is None:
            object.__setattr__(value, "__dict__", value)
    elif base in (list, set):
        value = base.__new__(kind)
        base.__init__(value, contents)
    elif isinstance(kind.__new__, types.BuiltinFunctionType):
        # The class may be written in C, as PyTorch's named tuples are.
        value = kind.__new__(kind, contents)
    else:
        value = base.__new__(kind, contents)
    set_attributes(value, attributes)
    return value
