"""The most that the disk and gRPC can do, with none of anyone's work."""

import contextlib
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

from tests.bench.contenders.base import Contender, Workers
from tests.support.programs import program


class Disk(Contender):
    """Direct I/O from and into one block of random bytes for each file, so nothing is copied."""

    kind = "ceiling"

    def __init__(self, workload, folder, files, block_mib):
        super().__init__(f"Disk, {files} x {block_mib} MiB", workload, folder)
        self.offsets = range(0, workload.size // files, block_mib << 20)
        self.blocks = [mmap.mmap(-1, block_mib << 20, mmap.MAP_PRIVATE) for _ in range(files)]
        self.share = workload.size // files // 4096 * 4096
        for block in self.blocks:
            block.madvise(mmap.MADV_HUGEPAGE)
            block.write(os.urandom(len(block)))

    def _each_file(self, writing):
        def move(number):
            flags = os.O_DIRECT | (os.O_WRONLY | os.O_CREAT if writing else os.O_RDONLY)
            file = os.open(self.folder / str(number), flags)
            if writing:
                os.posix_fallocate(file, 0, self.share)
            for offset in self.offsets:
                part = memoryview(self.blocks[number])[: self.share - offset]
                assert (os.pwritev if writing else os.preadv)(file, [part], offset) == len(part)
            os.close(file)

        with ThreadPoolExecutor(len(self.blocks)) as pool:
            list(pool.map(move, range(len(self.blocks))))

    def save(self):
        self._each_file(writing=True)

    def load(self):
        self._each_file(writing=False)

    def checked(self):
        """It has no state to compare."""
        return contextlib.nullcontext()


class Wire(Contender):
    kind = "ceiling"

    def __init__(self, workload, folder, running, server, streams):
        super().__init__(f"Wire, {streams} x gRPC", workload, folder, [server])
        command = [*program("tensorkeep-bench"), "wire", server.address, workload.state.path]
        self.worker = Workers(running, [[*command, str(streams)]])
        self.clients = self.worker.pids

    def save(self):
        self.worker.order("save")
