"""Containers that JAX's libraries define, such as Flax's TrainState, FrozenDict and NNX modules.

Each is saved as a dict of its children. What it holds beside those, such as functions, is not
saved: a restore takes that from the live container.
"""

import sys
from typing import Any

from tensorkeep._imported import is_instance
from tensorkeep._state.classes import base_of
from tensorkeep._state.jax_arrays import imported_jax

_KEY_FIELDS = "key", "name", "idx"


def is_pytree(value: object) -> bool:
    """Whether the value is such a container. Subclasses of dict, list and tuple are not."""
    jax = sys.modules.get("jax")
    if jax is None or value is None or base_of(type(value)):
        return False
    return is_mutable_pytree(value) or not jax.tree_util.all_leaves([value])


def is_mutable_pytree(value: object) -> bool:
    """Whether the value is one of NNX's objects, which a restore changes in place."""
    return any(is_instance(value, "flax.nnx", name) for name in ("Pytree", "Object", "State"))


def _flatten_once(tree: Any) -> tuple[dict[Any, Any], Any]:
    flatten = imported_jax().tree_util.tree_flatten_with_path
    children, structure = flatten(tree, is_leaf=lambda node: node is not tree)
    return {_plain_key(key): child for [key], child in children}, structure


def _plain_key(key: Any) -> Any:
    return next((getattr(key, field) for field in _KEY_FIELDS if hasattr(key, field)), str(key))


def children_of_pytree(tree: Any) -> dict[Any, Any]:
    """Any containers among the children are copies, so that changing them leaves `tree` as it
    is."""
    if is_mutable_pytree(tree):
        nnx = sys.modules["flax.nnx"]
        return dict(nnx.to_pure_dict(tree if isinstance(tree, nnx.State) else nnx.state(tree)))
    copy_of = imported_jax().tree_util.tree_map
    return {
        key: child if is_pytree(child) else copy_of(lambda leaf: leaf, child, is_leaf=is_pytree)
        for key, child in _flatten_once(tree)[0].items()
    }


def pytree_with(tree: Any, changed: dict[Any, Any]) -> Any:
    """Returns the container with these children changed: itself if it is mutable, or else a
    copy."""
    if not is_mutable_pytree(tree):
        children, structure = _flatten_once(tree)
        return structure.unflatten((children | changed).values())
    nnx = sys.modules["flax.nnx"]
    (nnx.replace_by_pure_dict if isinstance(tree, nnx.State) else nnx.update)(tree, changed)
    return tree
