"""Putting loaded values into a state's containers, which others may refer to and so are kept."""

from collections.abc import Mapping, MutableMapping
from typing import Any

from tensorkeep._state import classes
from tensorkeep._state.live.walking import children_of


def replace(target: Any, value: Any) -> Any:
    """Returns what is to stand in the target's place: itself with the value's contents, if it is a
    container of the value's class that can change. A plain dict goes into one of any class."""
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
    """Gives a dict or a list the contents of a container of any class."""
    if isinstance(target, list):
        target[:] = value
    else:
        # A dict that stands in two places can keep only one of them.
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
    """The container with those values or, if it cannot change, another of its class."""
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
