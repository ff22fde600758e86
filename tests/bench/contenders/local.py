"""Libraries that write local files."""

import tensorstore as ts
import torch
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from safetensors.torch import save_file

from tests.bench.contenders.base import Contender


class TorchSave(Contender):
    kind = "peer"

    def save(self):
        torch.save(self.state, self.folder / "state.pt")

    def load(self):
        for name, tensor in torch.load(self.folder / "state.pt", mmap=True).items():
            self.state[name].copy_(tensor)


class Safetensors(Contender):
    kind = "peer"

    def save(self):
        save_file(self.state, self.folder / "state.safetensors")

    def load(self):
        with safe_open(self.folder / "state.safetensors", "pt") as file:
            for name, tensor in self.state.items():
                tensor.copy_(file.get_tensor(name))


def dcp_save(state, folder):
    dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, thread_count=2))


class Dcp(Contender):
    kind = "peer"

    def save(self):
        dcp_save(self.state, self.folder)

    def load(self):
        dcp.load(self.state, checkpoint_id=self.folder)


class TensorStore(Contender):
    """Uncompressed Zarr arrays in one OCDBT database, written in one transaction."""

    kind = "peer"

    def _open_all(self, arrays, **options):
        database = {"driver": "ocdbt", "base": f"file://{self.folder}/"}
        context = ts.Context({"cache_pool": {"total_bytes_limit": 10**8}})

        def opening(name, array):
            spec = {"driver": "zarr3", "kvstore": database | {"path": f"{name}/"}}
            rows = min(len(array), max(1, 2**24 // array[:1].nbytes))
            layout = ts.ChunkLayout(chunk_shape=[rows, *array.shape[1:]])
            described = {"dtype": array.dtype, "shape": array.shape, "chunk_layout": layout}
            return ts.open(spec, context=context, recheck_cached=False, **described, **options)

        return [future.result() for future in [opening(*each) for each in arrays.items()]]

    def save(self):
        arrays = {name: tensor.numpy() for name, tensor in self.state.items()}
        with ts.Transaction(atomic=True) as transaction:
            stores = self._open_all(arrays, create=True, transaction=transaction)
            writes = [
                store.write(array, can_reference_source_data_indefinitely=True)
                for store, array in zip(stores, arrays.values(), strict=True)
            ]
            for write in writes:
                write.copy.result()

    def load(self):
        arrays = {name: tensor.numpy() for name, tensor in self.state.items()}
        pairs = zip(self._open_all(arrays, open=True), arrays.values(), strict=True)
        for read in [
            ts.array(array, copy=False, write=True).write(store) for store, array in pairs
        ]:
            read.result()
