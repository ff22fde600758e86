"""The states that are saved. Each lies in shared memory, so that every contender has the same."""

import contextlib
import json
import mmap
import os
import struct
from pathlib import Path

import numpy as np
import torch

DTYPES = {"F32": torch.float32, "BF16": torch.bfloat16}


def gpt2_with_adamw():
    """GPT-2 small's 148 parameters, and two moments for each: 1.49 GB of float32."""
    width = 768
    layers = {"ln_1": [width], "attn.c_attn": [width, 3 * width], "attn.c_proj": [width, width]}
    layers |= {"ln_2": [width], "mlp.c_fc": [width, 4 * width], "mlp.c_proj": [4 * width, width]}
    weights = {f"h.{n}.{name}": shape for n in range(12) for name, shape in layers.items()}
    shapes = {"wte.weight": [50257, width], "wpe.weight": [1024, width]}
    for name, shape in (weights | {"ln_f": [width]}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    parts = ("model", "exp_avg", "exp_avg_sq")
    return {f"{part}.{name}": shape for part in parts for name, shape in shapes.items()}


def layers_of(size):
    """Tensors of 16 MiB as float32, with about `size` values in all."""
    return {f"layer.{i}": [2048, 2048] for i in range(round(size / 2**22))}


def small_tensors():
    return {f"layer.{i}": [256] for i in range(100_000)}


def one_large_tensor():
    return {"big": [5 * 2**18, 1024]}


class Image:
    """A safetensors file in memory, and tensors that lie in it. Other processes can open `path`."""

    def __init__(self, path):
        self.path = path
        with path.open("r+b") as file:
            self.bytes = mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        self.start = 8 + struct.unpack_from("<Q", self.bytes)[0]
        self.data = memoryview(self.bytes)[self.start :]
        self.tensors = {
            name: torch.frombuffer(
                self.data[slice(*entry["data_offsets"])], dtype=DTYPES[entry["dtype"]]
            ).view(entry["shape"])
            for name, entry in json.loads(self.bytes[8 : self.start]).items()
        }

    @classmethod
    def of_zeros(cls, path, shapes, dtype):
        entries, size = {}, 0
        for name, shape in sorted(shapes.items()):
            offsets = [size, size := size + int(np.prod(shape)) * DTYPES[dtype].itemsize]
            entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        header = json.dumps(entries).encode()
        header += b" " * (-(8 + len(header)) % 64)
        path.write_bytes(struct.pack("<Q", len(header)) + header)
        os.truncate(path, 8 + len(header) + size)
        return cls(path)

    def flat(self, dtype=torch.int64):
        return torch.frombuffer(self.data, dtype=dtype)


class Workload:
    """`state` has normally distributed values. Loads go back into it, as a training job's do."""

    def __init__(self, folder, shapes, dtype="F32", order="little"):
        self.order = order
        self.state = Image.of_zeros(Path(folder, f"{dtype}-{order}.safetensors"), shapes, dtype)
        self.size = len(self.state.data)
        torch.manual_seed(0)
        values = self.state.flat(DTYPES[dtype]).normal_(0, 0.02)
        if order == "big":
            values.numpy().byteswap(inplace=True)
        self._sums = self._sum_each_kib()

    def _sum_each_kib(self):
        return self.state.flat().view(-1, 128).sum(1)

    @contextlib.contextmanager
    def altered(self):
        """Changes every 8 bytes of the state meanwhile."""
        self.state.flat().bitwise_xor_(1)
        yield
        self.state.flat().bitwise_xor_(1)

    @contextlib.contextmanager
    def erased(self):
        """The block must bring the state back."""
        self.state.flat().zero_()
        yield
        assert torch.equal(self._sum_each_kib(), self._sums), "the load differs from the save"
