"""The most that the disk, gRPC and each data path can do, with none of anyone's other work."""

import contextlib
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

from tests.bench.contenders.base import Contender, Workers
from tests.support.programs import program


class Disk(Contender):
    """Direct I/O from and into one block of random bytes for each file, so nothing is copied."""

    kind = "ceiling"
    loads = ("cold load",)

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
    is_networked = True

    def __init__(self, workload, folder, running, server, streams):
        super().__init__(f"Wire, {streams} x gRPC", workload, folder, [server])
        command = [*program("tensorkeep-bench"), "wire", server.address, workload.state.path]
        self.worker = Workers(running, [[*command, str(streams)]])
        self.clients = self.worker.pids

    def save(self):
        self.worker.order("save")


class Probe(Contender):
    """See programs/probes.h."""

    kind = "ceiling"

    def __init__(self, name, workload, folder, running, *arguments):
        super().__init__(name, workload, folder)
        how, *rest = arguments
        command = [*program("tensorkeep-probe"), how, workload.state.path, *rest]
        self.worker = Workers(running, [command])
        self.clients = self.worker.pids

    def load(self):
        self.worker.order("load")


class CheckedCopies(Probe):
    """Saves through shared memory, and loads by reading into place."""

    def __init__(self, workload, folder, running):
        super().__init__("Checked copies", workload, folder, running, "files", folder)

    def save(self):
        self.worker.order("save")


class Sockets(Probe):
    """Loads from memory through bare sockets."""

    is_networked = True
    loads = ("warm load",)
    save = None

    def __init__(self, workload, folder, running, certificate=None):
        tls = (certificate, certificate.with_suffix(".key")) if certificate else ()
        name = "Bare TLS sockets" if tls else "Bare sockets"
        super().__init__(name, workload, folder, running, "sockets", *tls)

    def checked(self):
        """The probe compares the checksums of both ends."""
        return contextlib.nullcontext()
