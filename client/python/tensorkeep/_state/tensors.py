"""Helpers that treat PyTorch's tensors and NumPy's arrays alike, without importing PyTorch."""

import functools
from typing import Any, TypeAlias

import numpy as np

from tensorkeep._imported import imported_torch, is_instance

Tensor: TypeAlias = Any

_ALIGNMENT = 64


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_instance(value, "torch", "Tensor")


def is_plain(tensor: Tensor) -> bool:
    """Whether the tensor is a NumPy array, or a dense, unquantized torch.Tensor or Parameter.

    The values of a plain tensor are simply the elements in its own memory.
    """
    if isinstance(tensor, np.ndarray):
        return True
    torch = imported_torch()
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested)
    )


def is_on_gpu(tensor: Tensor) -> bool:
    return bool(getattr(tensor, "is_cuda", False))


def has_memory(tensor: Tensor) -> bool:
    """False for a plain tensor that is on the meta device, or whose storage has been freed."""
    if isinstance(tensor, np.ndarray):
        return True
    if tensor.is_meta:
        return False
    length = tensor.numel()
    if length == 0:
        return True
    if not tensor.is_contiguous():
        length = 1 + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    needed = (tensor.storage_offset() + length) * tensor.element_size()
    return bool(tensor.data_ptr() and tensor.untyped_storage().nbytes() >= needed)


def is_dense_tensor(value: Any) -> bool:
    """Whether the value is a plain PyTorch tensor in row-major order, on any device. Most are."""
    torch = imported_torch()
    return (
        torch is not None
        and (type(value) is torch.Tensor or type(value) is torch.nn.Parameter)
        and value.layout is torch.strided
        and not value.is_nested
        and value.is_contiguous()
    )


def is_expanded(value: Tensor) -> bool:
    """Whether the value is a plain tensor in which several elements share an address, so that it
    cannot be filled."""
    if not is_plain(value) or 0 in value.shape:
        return False
    strides = value.strides if isinstance(value, np.ndarray) else value.stride()
    return 0 in strides and any(
        n > 1 and stride == 0 for n, stride in zip(value.shape, strides, strict=True)
    )


@functools.cache
def dtype_name(dtype: Any) -> str:
    if isinstance(dtype, type):
        dtype = np.dtype(dtype)
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def address_of(tensor: Tensor) -> int | None:
    """Returns the address of the values, or None unless they lie in host memory, in row-major order
    and native byte order."""
    if isinstance(tensor, np.ndarray):
        is_as_stored = tensor.flags.c_contiguous and tensor.dtype.isnative
        return tensor.__array_interface__["data"][0] if is_as_stored else None
    is_as_stored = (
        is_plain(tensor)
        and tensor.is_cpu
        and tensor.is_contiguous()
        and not (tensor.is_conj() or tensor.is_neg())
    )
    return tensor.data_ptr() if is_as_stored else None


def resolved(tensor: Tensor) -> Tensor:
    """Returns the tensor with any lazy conjugation or negation applied, on its own device."""
    return tensor.detach().resolve_conj().resolve_neg()


def identity_of(tensor: Tensor) -> tuple[object, ...]:
    """Returns a key that plain tensors share only if they are the same values in the same
    memory."""
    if isinstance(tensor, np.ndarray):
        return tensor.__array_interface__["data"][0], tensor.dtype, tensor.shape, tensor.strides
    # An empty shard has no address, but ranks should agree on what is tied.
    place = tensor.data_ptr() or (tensor.untyped_storage()._cdata, tensor.storage_offset())
    flags = tensor.is_conj(), tensor.is_neg()
    # CUDA gives the host and all GPUs one space of addresses.
    if (tensor.is_cpu or tensor.is_cuda) and tensor.is_contiguous() and True not in flags:
        return identity_at(place, tensor.dtype, tensor.shape)
    return place, tensor.device, tensor.dtype, tensor.shape, tensor.stride(), flags


def identity_at(address: object, dtype: Any, shape: tuple[int, ...]) -> tuple[object, ...]:
    """Returns the `identity_of` a PyTorch tensor that has an `address_of`."""
    return address, dtype, shape


def new_like(tensor: Tensor, dtype: str) -> Tensor:
    """Returns a new plain tensor of the same shape and device. An array keeps its dtype."""
    if isinstance(tensor, np.ndarray):
        return np.empty_like(tensor)
    torch = imported_torch()
    if is_plain(tensor):
        return torch.empty_like(tensor, dtype=getattr(torch, dtype))
    return torch.empty(tensor.shape, dtype=getattr(torch, dtype), device=tensor.device)


def memory_order(tensor: Tensor) -> tuple[int, ...]:
    """Returns a PyTorch tensor's dimensions, from the longest stride to the shortest."""
    return tuple(sorted(range(tensor.ndim), key=lambda dimension: -tensor.stride(dimension)))


def in_memory_order(tensor: Tensor, order: tuple[int, ...]) -> Tensor:
    if isinstance(tensor, np.ndarray) or memory_order(tensor) == order:
        return tensor
    back = sorted(range(len(order)), key=order.__getitem__)
    moved = tensor.detach().permute(order).contiguous().permute(back)
    return moved.requires_grad_(tensor.requires_grad)


def is_lazy(value: object) -> bool:
    """Whether the value is a tensor of a lazy module that has not yet run, and so has no shape."""
    return is_instance(value, "torch.nn.parameter", "UninitializedTensorMixin")


def plain_like(tensor: Tensor) -> Tensor:
    """Returns an uninitialized tensor of the same shape and dtype, for which `address_of` works."""
    if isinstance(tensor, np.ndarray):
        return np.empty(tensor.shape, tensor.dtype.newbyteorder("="))
    return imported_torch().empty(tensor.shape, dtype=tensor.dtype, device="cpu")


def aligned(size: int) -> int:
    """Rounds a size up, so that values of any dtype can follow it in a buffer."""
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def laid_over(buffer: Any, offset: int, like: Tensor) -> Tensor:
    """As `plain_like`, but in an array of bytes, at an `aligned` offset. `like` is not empty."""
    memory = buffer[offset : offset + like.nbytes]
    if isinstance(like, np.ndarray):
        return memory.view(like.dtype.newbyteorder("=")).reshape(like.shape)
    return imported_torch().from_numpy(memory).view(like.dtype).view(like.shape)


def assign(target: Tensor, values: Tensor) -> None:
    if isinstance(target, np.ndarray):
        target[...] = values
    else:
        target.detach().copy_(values.detach())
