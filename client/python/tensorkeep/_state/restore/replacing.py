"""Puts loaded values into a state's existing containers, since the job may refer to them."""

from collections.abc import Mapping, MutableMapping
from typing import Any

from tensorkeep._state import classes
from tensorkeep._state.live.walking import children_of
from tensorkeep._state.pytrees import is_pytree, pytree_with


def replace(target: Any, value: Any) -> Any:
    """Returns the object that takes the target's place in the state.

    If the target is a mutable container of the value's class, that is the target, refilled with the
    value's contents. A plain dict also refills a dict of any class. Otherwise it is the value.
    """
    kinds = type(target), type(value)
    if kinds == (list, list):
        target[:] = value
    elif isinstance(target, dict) and kinds[1] in (dict, kinds[0]):
        fill(target, value)
    elif kinds[0] is kinds[1] and classes.is_record(target) and not _is_frozen(target):
        classes.set_attributes(target, classes.attributes_of(value))
    else:
        return value
    return target


def fill(target: Any, value: Any) -> Any:
    """Replaces the contents of a dict or a list with those of a container of any class."""
    if isinstance(target, list):
        target[:] = value
    else:
        # A nested dict that appears under two keys is refilled only for the first.
        items, reused = {}, set()
        for key, inner in (children_of(value) or value).items():
            before = target.get(key)
            is_kept = isinstance(inner, dict) and id(before) not in reused
            reused.add(id(before))
            items[key] = replace(before, inner) if is_kept else inner
        target.clear()
        target.update(items)
    if type(value) is type(target) and getattr(value, "__dict__", value) is not value:
        classes.set_attributes(target, classes.attributes_of(value))
    return target


def _is_frozen(record: Any) -> bool:
    return getattr(getattr(record, "__dataclass_params__", None), "frozen", False)


def changed_values(target: Any, values: dict[Any, Any]) -> dict[Any, Any]:
    children = children_of(target) or {}
    return {k: v for k, v in values.items() if k not in children or children[k] is not v}


def with_values(target: Any, changed: dict[Any, Any]) -> Any:
    """Sets the changed values and returns the container, or a copy if it is immutable."""
    if is_pytree(target):
        return pytree_with(target, changed)
    if isinstance(target, list | MutableMapping):
        for key, value in changed.items():
            target[key] = value
    elif not changed:
        return target
    elif isinstance(target, tuple):
        items = tuple(changed.get(index, item) for index, item in enumerate(target))
        if type(target) is tuple:
            return items
        return classes.make_subtype(items, type(target), classes.attributes_of(target))
    elif isinstance(target, Mapping):
        return {**target, **changed}
    else:
        classes.set_attributes(target, changed)
    return target
