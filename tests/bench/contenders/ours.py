"""Tensorkeep's clients."""

import tensorkeep as tk
from tests.bench.contenders.base import Contender, FileToFile, Workers
from tests.support.programs import Cli, program


class Ours(Contender):
    kind = "ours"

    def __init__(self, name, workload, server):
        super().__init__(name, workload, server.data, [server])
        self.cli = getattr(server, "admin", None) or Cli(server.address)

    def forget(self):
        self.cli("rm", "bench", "--purge")


class Cpp(Ours):
    def __init__(self, name, workload, running, server, *, compress=False, variables=()):
        super().__init__(name, workload, server)
        command = ["env", *variables, *program("tensorkeep-bench"), "client", server.address]
        command += [workload.state.path, workload.order]
        self.worker = Workers(running, [[*command, "compressed" if compress else "plain"]])
        self.clients = self.worker.pids

    def save(self):
        self.worker.order("save")

    def load(self):
        self.worker.order("load")


class CppDiscarding(Cpp):
    load = None


class Python(Ours):
    def __init__(self, name, workload, server):
        super().__init__(name, workload, server)
        self.run = tk.Run("bench", server=server.address)

    def save(self):
        self.run.save(self.state)

    def load(self):
        self.run.restore(self.state)


class CommandLine(FileToFile, Ours):
    def save(self):
        return self.run(self.cli.command("push", self.workload.state.path, "bench"))

    def load(self):
        return self.run(self.cli.command("pull", "bench", self.copy))
