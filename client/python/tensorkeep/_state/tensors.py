"""PyTorch's tensors and NumPy's arrays, behind the few things that are asked of both."""

import functools
import sys
from typing import Any, TypeAlias

import numpy as np

from tensorkeep._state.nodes import Shape

Tensor: TypeAlias = Any


def imported_torch() -> Any:
    """None unless the program uses it: then no object can be one of its own."""
    return sys.modules.get("torch")


def is_instance(value: object, module: str, name: str) -> bool:
    """isinstance, without importing the module."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_instance(value, "torch", "Tensor")


def is_sharded(tensor: Tensor) -> bool:
    return is_instance(tensor, "torch.distributed.tensor", "DTensor")


@functools.cache
def dtype_name(dtype: Any) -> str:
    if isinstance(dtype, type):
        dtype = np.dtype(dtype)
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def local_part(tensor: Tensor) -> tuple[Shape | None, Tensor]:
    """Where this rank's part of a DTensor begins, and that part; any other tensor is whole."""
    if not is_sharded(tensor):
        return None, tensor
    local = tensor.detach().to_local()
    if tensor.device_mesh.get_coordinate() is None:
        return (0,) * tensor.ndim, local.new_empty((0,) * tensor.ndim)
    [chunk] = tensor.__create_chunk_list__()
    return tuple(chunk.offsets), local


def address_of(tensor: Tensor) -> int | None:
    """None unless the values lie in the host's memory as they are: row-major, in native order."""
    if isinstance(tensor, np.ndarray):
        is_plain = tensor.flags.c_contiguous and tensor.dtype.isnative
        return tensor.__array_interface__["data"][0] if is_plain else None
    is_plain = (
        tensor.is_cpu and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
    )
    return tensor.data_ptr() if is_plain else None


def identity_of(tensor: Tensor) -> tuple[object, ...]:
    """Equal for tensors that are the same values in the same memory."""
    if isinstance(tensor, np.ndarray):
        return tensor.__array_interface__["data"][0], tensor.dtype, tensor.shape, tensor.strides
    # An empty shard has no address, but ranks must agree on what is tied.
    place = tensor.data_ptr() or (tensor.untyped_storage()._cdata, tensor.storage_offset())
    flags = tensor.is_conj(), tensor.is_neg()
    return place, tensor.device, tensor.dtype, tensor.shape, tensor.stride(), flags


def new_like(tensor: Tensor) -> Tensor:
    """On the same device, and sharded alike."""
    if isinstance(tensor, np.ndarray):
        return np.empty_like(tensor)
    return imported_torch().empty_like(tensor)


def is_lazy(value: object) -> bool:
    """Whether it is a tensor of a lazy module that has not yet run, and so has no shape."""
    return is_instance(value, "torch.nn.parameter", "UninitializedTensorMixin")


def plain_like(tensor: Tensor) -> Tensor:
    """A new tensor of that shape and dtype, which has an address."""
    if isinstance(tensor, np.ndarray):
        return np.empty(tensor.shape, tensor.dtype.newbyteorder("="))
    return imported_torch().empty(tensor.shape, dtype=tensor.dtype, device="cpu")


def assign(target: Tensor, values: Tensor) -> None:
    if isinstance(target, np.ndarray):
        target[...] = values
    else:
        target.detach().copy_(values)
