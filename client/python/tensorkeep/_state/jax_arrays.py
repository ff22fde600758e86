"""JAX's arrays and random keys, without importing JAX.

An array cannot be filled, so a restore makes a new one like it, from buffers in host memory.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkeep._state import nodes
from tensorkeep._state.nodes import Node, Shape, TensorSpec, kind_of
from tensorkeep._state.sharding import Box, Sharded
from tensorkeep.errors import UsageError

# The `device` of a blob that was saved from JAX.
JAX_DEVICE = "jax"
# On a CPU, JAX uses memory with this alignment as it is, and copies any other.
_ALIGNMENT = 64


def imported_jax() -> Any:
    """Returns the jax module, or None if the program has not imported it."""
    return sys.modules.get("jax")


def is_jax_array(value: object) -> bool:
    """Also true of a ShapeDtypeStruct, which a restore takes in place of an array."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, (jax.Array, jax.ShapeDtypeStruct))


def is_random_key(array: Any) -> bool:
    jax = imported_jax()
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def spec_of_array(array: Any) -> TensorSpec:
    """For a random key, returns the spec of the integers that it holds."""
    if is_random_key(array):
        jax = imported_jax()
        array = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(array.shape, array.dtype))
    return TensorSpec(array.dtype.name, tuple(array.shape))


def why_without_values(array: Any) -> str | None:
    jax = imported_jax()
    if isinstance(array, (jax.ShapeDtypeStruct, jax.core.Tracer)):
        return "it has no values, being abstract or traced"
    return "it has been deleted, as a donated argument is" if array.is_deleted() else None


def host_values_of(array: Any) -> Any:
    """Returns a NumPy array or, if no device has all the values, this process's boxes.

    On a CPU, these are views of the array's own memory.
    """
    if array.is_fully_replicated:
        return np.asarray(array.addressable_data(0))
    shards = [shard for shard in array.addressable_shards if shard.replica_id == 0]
    for shard in shards:
        shard.data.copy_to_host_async()
    boxes = [Box(_box_of(s.index, array.shape)[0], np.asarray(s.data)) for s in shards]
    return Sharded(array.shape, array.dtype, boxes, is_exclusive=not array.is_fully_addressable)


def _box_of(index: tuple[slice, ...], shape: Shape) -> tuple[Shape, Shape]:
    """Returns the offset and the shape of a shard's index."""
    ranges = [range(*part.indices(length)) for part, length in zip(index, shape, strict=True)]
    return tuple(each.start for each in ranges), tuple(map(len, ranges))


def aligned_empty(shape: Shape, dtype: Any) -> Any:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def from_host(values: Any) -> Any:
    """Returns an array on JAX's default device. Values that JAX would narrow, as it does 64-bit
    ones by default, stay in NumPy."""
    jax = imported_jax()
    is_exact = jax.dtypes.canonicalize_dtype(values.dtype) == values.dtype
    return jax.device_put(values) if is_exact else values


def random_key(integers: Any, generator: str) -> Any:
    """Builds a RANDOM_KEY node. Any other framework gets the integers."""
    if not is_jax_array(integers):
        return integers
    return imported_jax().random.wrap_key_data(integers, impl=generator)


def _generator_in(node: Node) -> str | None:
    return str(node[1][1]) if kind_of(node) == nodes.RANDOM_KEY else None


def why_unlike(like: Any, node: Node) -> str | None:
    """Returns why `like` cannot stand for a saved tensor of its spec, or None."""
    if kind_of(nodes.unwrapped(node)) != "tensor":
        return "it was not saved as a plain tensor"
    jax, generator = imported_jax(), _generator_in(node)
    if not is_random_key(like):
        is_exact = jax.dtypes.canonicalize_dtype(like.dtype) == like.dtype
        return None if is_exact else f"JAX would narrow {like.dtype}, unless jax_enable_x64 is set"
    saved = jax.eval_shape(lambda: jax.random.key(0, impl=generator)).dtype
    return None if saved == like.dtype else f"it was saved as a {saved}, and is a {like.dtype}"


def _sharding_of(like: Any) -> Any:
    """Returns None for an array that JAX is free to move. It must stay so, or it could not be used
    beside sharded ones."""
    sharding, types = like.sharding, imported_jax().sharding
    if not getattr(like, "committed", True):
        return None
    if not isinstance(getattr(sharding, "mesh", None), types.AbstractMesh):
        return sharding
    # `jax.eval_shape` gives a mesh without devices, which stands for the current one.
    if sharding.mesh.empty:
        return None
    if (current := types.get_mesh()).shape != sharding.mesh.shape:
        raise UsageError(
            "a sharding in the state has an abstract mesh; restore within jax.set_mesh"
        )
    return types.NamedSharding(current, sharding.spec)


def array_like(like: Any, node: Node, request: Callable[[Shape | None, Any], None]) -> Node:
    """Returns a node that builds an array with the dtype and the sharding of `like`.

    `request` is called with the offset of each box that this process holds, and a buffer to fill.
    """
    jax, spec = imported_jax(), spec_of_array(like)
    sharding = _sharding_of(like)
    boxes = {((0,) * len(spec.shape), spec.shape)}
    if sharding is not None:
        indices = sharding.addressable_devices_indices_map(spec.shape).values()
        boxes = {_box_of(index, spec.shape) for index in indices}
    buffers = {box: aligned_empty(box[1], spec.dtype) for box in sorted(boxes)}
    for (offset, shape), buffer in buffers.items():
        request(None if shape == spec.shape else offset, buffer)

    def build() -> Any:
        if sharding is None:
            array = jax.device_put(*buffers.values())
        else:
            array = jax.make_array_from_callback(
                spec.shape, sharding, lambda index: buffers[_box_of(index, spec.shape)], spec.dtype
            )
        if is_random_key(like):
            return jax.random.wrap_key_data(array, impl=_generator_in(node))
        # A weak type, as of an array that was made from a Python number, changes how it promotes.
        return jax.numpy.full_like(like, array) if like.weak_type else array

    return nodes.computed(build)
