"""Tensorkeep's clients."""

import dataclasses
import itertools
import os
from unittest import mock

import tensorkeep as tk
from tests.bench.contenders.base import Contender, FileToFile, Workers
from tests.support.programs import Cli, program

_NUMBERS = itertools.count()


@dataclasses.dataclass(frozen=True)
class Way:
    """How a client saves and loads."""

    # Whether it may take the shortcuts of the server's host.
    nearby: bool = False
    # Whether the run already has a checkpoint, with other values, as a real job's does.
    has_base: bool = True
    compress: bool = False
    # Another address of the server, such as a relay's.
    address: str = ""
    # Further settings of the client, by their variables' names without TENSORKEEP_.
    settings: dict = dataclasses.field(default_factory=dict)


class Ours(Contender):
    kind = "ours"
    # The first load bypasses the page cache, and the second fills it.
    loads = ("cold load", "second load", "warm load")

    def __init__(self, name, workload, server, **way):
        super().__init__(name, workload, server.data, [server])
        self.way = Way(**way)
        self.is_networked = not self.way.nearby
        self.address, self.run_name = self.way.address or server.address, f"run-{next(_NUMBERS)}"
        settings = {"TRANSPORT": "auto" if self.way.nearby else "grpc"} | self.way.settings
        self.variables = {f"TENSORKEEP_{key}": str(value) for key, value in settings.items()}
        self.env = ["env", *(f"{key}={value}" for key, value in self.variables.items())]
        self.cli = getattr(server, "admin", None) or Cli(server.address)
        if self.way.has_base:
            self._add_base()

    def _add_base(self):
        """The runs of one workload share one base's objects."""
        base = f"base-{self.workload.state.path.stem}"
        if not self.cli.json("ls", base):
            with self.workload.altered():
                self.cli("push", self.workload.state.path, base)
        self.cli("cp", base, self.run_name)

    def forget(self):
        self.cli("rm", f"{self.run_name}@latest", "--purge")


class Cpp(Ours):
    def __init__(self, name, workload, running, server, **way):
        super().__init__(name, workload, server, **way)
        command = [*self.env, *program("tensorkeep-bench"), "client", self.address, self.run_name]
        command += [workload.state.path, workload.order]
        self.worker = Workers(running, [[*command, "compressed" if self.way.compress else "plain"]])
        self.clients = self.worker.pids

    def save(self):
        self.worker.order("save")

    def load(self):
        self.worker.order("load")


class Python(Ours):
    def __init__(self, name, workload, server, **way):
        super().__init__(name, workload, server, **way)
        self.run = tk.Run(self.run_name, server=self.address, compress=self.way.compress)

    def save(self):
        with mock.patch.dict(os.environ, self.variables):
            self.run.save(self.state)

    def load(self):
        with mock.patch.dict(os.environ, self.variables):
            self.run.restore(self.state)


class CommandLine(FileToFile, Ours):
    def _run_command(self, *arguments):
        return self.run([*self.env, *Cli(self.address).command(*arguments)])

    def save(self):
        return self._run_command("push", self.workload.state.path, self.run_name)

    def load(self):
        return self._run_command("pull", self.run_name, self.copy)


def saving_only(contender):
    contender.load = None
    return contender
