"""Tensorkeep's clients. They use gRPC alone unless they are given the transport "auto"."""

import os
from unittest import mock

import tensorkeep as tk
from tests.bench.contenders.base import Contender, FileToFile, Workers
from tests.support.programs import Cli, program


class Ours(Contender):
    kind = "ours"
    run_name = "bench"

    def __init__(self, name, workload, server, transport="grpc"):
        super().__init__(name, workload, server.data, [server])
        self.env = ["env", f"TENSORKEEP_TRANSPORT={transport}"]
        self.cli = getattr(server, "admin", None) or Cli(server.address)

    def forget(self):
        self.cli("rm", self.run_name, "--purge")


class Cpp(Ours):
    def __init__(
        self, name, workload, running, server, transport="grpc", *, compress=False, variables=()
    ):
        super().__init__(name, workload, server, transport)
        command = [*self.env, *variables, *program("tensorkeep-bench"), "client", server.address]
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
    def __init__(self, name, workload, server, transport="grpc"):
        super().__init__(name, workload, server)
        # A Run would take the other contenders' saves for a conflict.
        self.run_name = f"python-{transport}"
        self.run = tk.Run(self.run_name, server=server.address)
        self.variables = mock.patch.dict(os.environ, TENSORKEEP_TRANSPORT=transport)

    def save(self):
        with self.variables:
            self.run.save(self.state)

    def load(self):
        with self.variables:
            self.run.restore(self.state)


class CommandLine(FileToFile, Ours):
    def save(self):
        return self.run(self.cli.command("push", self.workload.state.path, "bench"))

    def load(self):
        return self.run([*self.env, *self.cli.command("pull", "bench", self.copy)])
