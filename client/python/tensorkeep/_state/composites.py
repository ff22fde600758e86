"""Tensors that are made of other tensors: subclasses, and sparse and quantized ones."""

from typing import Any, NamedTuple

from tensorkeep._imported import imported_torch
from tensorkeep._state.classes import attributes_of, set_attributes
from tensorkeep._state.tensors import Tensor, dtype_name

# The forms of a tensor subclass. A FLATTENED one lists its inner tensors in `__tensor_flatten__`, a
# WRAPPER only holds them as attributes, and one with OWN_STORAGE has memory of its own. These
# strings are stored in checkpoints.
FLATTENED, WRAPPER, OWN_STORAGE = "flattened", "wrapper", "view"
SUBCLASS_FORMS = FLATTENED, WRAPPER, OWN_STORAGE
_QUANTIZED = "quantized"
# For each sparse layout, the methods that give its indices and its values.
_SPARSE = {
    "sparse_coo": ("_indices", "_values"),
    "sparse_csr": ("crow_indices", "col_indices", "values"),
    "sparse_bsr": ("crow_indices", "col_indices", "values"),
    "sparse_csc": ("ccol_indices", "row_indices", "values"),
    "sparse_bsc": ("ccol_indices", "row_indices", "values"),
}


class Composite(NamedTuple):
    """A live tensor, `outer`, taken apart into the tensors that hold its values."""

    form: str
    inner: dict[str, Tensor]
    # The other values that `put_together` needs to recreate the tensor.
    context: Any
    outer: Tensor

    @property
    def is_elementwise(self) -> bool:
        """Whether a box of the outer tensor is the same box of each non-scalar inner one."""
        shapes = {tuple(each.shape) for each in self.inner.values()}
        return self.form in SUBCLASS_FORMS and shapes - {()} == {tuple(self.outer.shape)}

    @property
    def is_transparent(self) -> bool:
        """Whether there is just one inner tensor, with the outer tensor's dtype and shape."""
        specs = [(each.dtype, each.shape) for each in self.inner.values()]
        return self.form in SUBCLASS_FORMS and specs == [(self.outer.dtype, self.outer.shape)]


def take_apart(tensor: Tensor) -> Composite | None:
    """Returns None for a plain tensor, and for one that cannot be taken apart."""
    torch, kind = imported_torch(), type(tensor)
    if tensor.is_nested:
        return None
    if kind in (torch.Tensor, torch.nn.Parameter):
        return _take_apart_built_in(tensor.detach())
    if hasattr(kind, "__tensor_flatten__"):
        names, context = tensor.__tensor_flatten__()
        inner = {name: getattr(tensor, name) for name in names}
        are_tensors = all(isinstance(each, torch.Tensor) for each in inner.values())
        return Composite(FLATTENED, inner, context, tensor) if are_tensors else None
    attributes = attributes_of(tensor)
    if kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        with torch._C.DisableTorchFunctionSubclass():
            data = tensor.detach().as_subclass(torch.Tensor)
        return Composite(OWN_STORAGE, {"data": data}, attributes, tensor)
    inner = {name: each for name, each in attributes.items() if isinstance(each, torch.Tensor)}
    context = {name: each for name, each in attributes.items() if name not in inner}
    return Composite(WRAPPER, inner, context, tensor) if inner else None


def _canonical(sparse: Tensor) -> Tensor:
    """Sorts a compressed sparse tensor's indices. A product of such tensors may have unsorted ones,
    which a load would refuse."""
    if sparse.is_sparse:
        return sparse
    torch, layout = imported_torch(), sparse.layout
    inner = [getattr(sparse, name)() for name in _SPARSE[dtype_name(layout)]]
    try:
        torch.sparse_compressed_tensor(*inner, sparse.shape, layout=layout, check_invariants=True)
    except RuntimeError:
        listed = sparse.to_sparse_coo()
        listed = torch.sparse_coo_tensor(listed._indices(), listed._values(), sparse.shape)
        blocks = inner[-1].shape[-2:] if layout in (torch.sparse_bsr, torch.sparse_bsc) else None
        return listed.coalesce().to_sparse(layout=layout, blocksize=blocks)
    return sparse


def _take_apart_built_in(tensor: Tensor) -> Composite | None:
    layout = dtype_name(tensor.layout)
    if layout in _SPARSE:
        tensor = _canonical(tensor)
        inner = {name.lstrip("_"): getattr(tensor, name)() for name in _SPARSE[layout]}
        return Composite(layout, inner, tensor.is_sparse and tensor.is_coalesced(), tensor)
    if not tensor.is_quantized or dtype_name(tensor.dtype) not in ("qint8", "quint8", "qint32"):
        return None
    inner = {"integers": tensor.int_repr()}
    if tensor.qscheme() == imported_torch().per_tensor_affine:
        return Composite(_QUANTIZED, inner, (tensor.q_scale(), tensor.q_zero_point()), tensor)
    inner["scales"] = tensor.q_per_channel_scales()
    inner["zero_points"] = tensor.q_per_channel_zero_points()
    return Composite(_QUANTIZED, inner, tensor.q_per_channel_axis(), tensor)


def put_together(
    values: Any,
    kind: Any,
    form: str,
    names: tuple[str, ...],
    dtype: str,
    shape: tuple[int, ...],
    requires_grad: bool,
    context: Any,
) -> Any:
    """Builds a tensor from the children of a Composite node.

    Returns `values` as they are if the class is missing, or they were not loaded as PyTorch
    tensors.
    """
    torch = imported_torch()
    inner = values if isinstance(values, dict) else {names[0]: values}
    if kind is None or not all(isinstance(each, torch.Tensor) for each in inner.values()):
        return values
    if not issubclass(kind, torch.Tensor):
        raise TypeError(f"{kind.__qualname__} is not a subclass of torch.Tensor")
    first = next(iter(inner.values()), None)
    if form == FLATTENED:
        strides = torch.empty(shape, device="meta").stride()
        tensor = kind.__tensor_unflatten__(inner, context, torch.Size(shape), strides)
    elif form == OWN_STORAGE:
        tensor = torch.Tensor._make_subclass(kind, first)
        set_attributes(tensor, context)
    elif form == WRAPPER:
        outer = getattr(torch, dtype) if inner is values else values.dtype
        options = {"dtype": outer, "device": inner[names[0]].device}
        tensor = torch.Tensor._make_wrapper_subclass(kind, shape, **options)
        set_attributes(tensor, context | inner)
    elif form == _QUANTIZED and len(inner) == 1:
        tensor = torch._make_per_tensor_quantized_tensor(first, *context)
    elif form == _QUANTIZED:
        tensor = torch._make_per_channel_quantized_tensor(*inner.values(), context)
    elif form == "sparse_coo":
        tensor = torch.sparse_coo_tensor(
            *inner.values(), shape, is_coalesced=context, check_invariants=True
        )
    else:
        tensor = torch.sparse_compressed_tensor(
            *inner.values(), shape, layout=getattr(torch, form), check_invariants=True
        )
    return tensor.requires_grad_() if requires_grad else tensor
