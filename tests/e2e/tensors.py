"""Tensors, and their bytes as PyTorch and NumPy see them."""

import filecmp

import torch

DTYPE_NAMES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64"),
    *("float8_e4m3fn", "float8_e5m2"),
]


def random_bits(dtype, *shape):
    """Any pattern, NaNs included."""
    high = 2 if dtype == torch.bool else 256
    return torch.randint(high, (*shape[:-1], shape[-1] * dtype.itemsize), dtype=torch.uint8).view(
        dtype
    )


def every_dtype():
    tensors = {name: random_bits(getattr(torch, name), 3, 5, 7) for name in DTYPE_NAMES}
    return tensors | {"scalar": torch.tensor(1.5), "empty": torch.zeros(2, 0)}


def bytes_of(tensor, order="little"):
    raw = tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    width = tensor.itemsize // 2 if tensor.is_complex() else tensor.itemsize
    return raw.view(f"<u{width}").astype(f"{'>' if order == 'big' else '<'}u{width}").tobytes()


def assert_same_tree(a, b):
    def names(root):
        return sorted(path.relative_to(root) for path in root.rglob("*"))

    assert names(a) == names(b)
    for name in names(a):
        assert (a / name).is_dir() or filecmp.cmp(a / name, b / name, shallow=False), name


def assert_same_values(got, expected, path=""):
    """Types, keys and structure are the same, and tensors bit for bit."""
    assert type(got) is type(expected), path
    if isinstance(got, torch.Tensor):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), path
        logical = [bytes_of(each.detach().resolve_conj().resolve_neg()) for each in (got, expected)]
        assert logical[0] == logical[1], path
    elif isinstance(got, dict):
        assert got.keys() == expected.keys(), path
        for key in got:
            assert_same_values(got[key], expected[key], f"{path}.{key}")
    elif isinstance(got, list | tuple):
        for index, pair in enumerate(zip(got, expected, strict=True)):
            assert_same_values(*pair, f"{path}.{index}")
    else:
        assert repr(got) == repr(expected), path
