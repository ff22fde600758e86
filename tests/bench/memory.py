"""How much memory a tensor of 5 GiB takes on its way."""

from tests.bench.report import report
from tests.support.models import write_large_tensor
from tests.support.programs import Cli, Server


def memory(work):
    path = work / "big.safetensors"
    write_large_tensor(path, 5 * 2**30)
    with Server(work / "store") as server:
        tk = Cli(server.address)
        report(
            "Peak MiB for a 5 GiB tensor: push",
            tk.peak_memory("push", path, "big") / 2**20,
            at_most=256,
        )
        path.unlink()
        report(
            "Peak MiB for a 5 GiB tensor: pull",
            tk.peak_memory("pull", "big", path) / 2**20,
            at_most=256,
        )
        report("Peak MiB for a 5 GiB tensor: server", server.peak_memory() / 2**20, at_most=256)
