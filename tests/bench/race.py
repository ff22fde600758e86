"""Tensorkeep beside the machine's ceilings and beside its peers."""

import contextlib
import json
import tempfile
from pathlib import Path

from tests.bench import workloads
from tests.bench.chart import draw
from tests.bench.contenders import ceilings, flight, local, ours, ranks, s3
from tests.bench.heat import Heat
from tests.bench.report import ROUNDS, report
from tests.bench.workloads import Workload
from tests.support.buckets import Minio
from tests.support.programs import ROOT, Listener, Server, program

CPP, PYTHON, CLI = "Tensorkeep, C++", "Tensorkeep, Python", "Tensorkeep, CLI"
DCP, NEARBY = "PyTorch DCP", ", same host"
GPT2, SMALL = "GPT-2 with AdamW", "100,000 tensors of 1 KiB"


class Field(contextlib.ExitStack):
    """A workload, and the contenders for it with all that they start."""

    def __init__(self, work, shapes):
        super().__init__()
        self.work = Path(self.enter_context(tempfile.TemporaryDirectory(dir=work)))
        self.memory = self.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        self.shapes, self.workload = shapes, Workload(self.memory, shapes)
        self.server = self.enter_context(Server(self.work / "store"))

    def clients(self):
        return [
            client
            for suffix, nearby in ((NEARBY, True), ("", False))
            for client in (
                ours.Cpp(CPP + suffix, self.workload, self, self.server, nearby=nearby),
                ours.Python(PYTHON + suffix, self.workload, self.server, nearby=nearby),
                ours.CommandLine(CLI + suffix, self.workload, self.server, nearby=nearby),
            )
        ]

    def safetensors(self):
        return local.Safetensors("safetensors", self.workload, self.work / "safetensors")

    def local_peers(self):
        return [
            local.TorchSave("torch.save", self.workload, self.work / "torch"),
            self.safetensors(),
            local.Dcp(DCP, self.workload, self.work / "dcp"),
            local.TensorStore("TensorStore", self.workload, self.work / "tensorstore"),
        ]

    def network_peers(self):
        minio = self.enter_context(Minio(self.work / "minio"))
        return [
            flight.Flight("Arrow Flight", self.workload, self.work / "flight", self),
            s3.MinioClient("MinIO, mc cp", self.workload, minio),
            s3.BareRequests("MinIO, bare requests", self.workload, minio),
        ]

    def peers(self):
        return self.local_peers() + self.network_peers()

    def ceilings(self):
        wire = self.enter_context(Listener([*program("tensorkeep-bench"), "wire-server"]))
        return [
            *(ceilings.Disk(self.workload, self.work / "disk", *way) for way in ((1, 16), (4, 4))),
            ceilings.CheckedCopies(self.workload, self.work / "copies", self),
            *(ceilings.Wire(self.workload, self.work / "wire", self, wire, n) for n in (1, 2, 4)),
            ceilings.Sockets(self.workload, self.work / "sockets", self),
        ]

    def variants(self):
        """Python cannot hold tensors in the opposite byte order, so that variant is C++."""
        opposite = Workload(self.memory, self.shapes, order="big")
        command = [*program("tensorkeep-bench"), "discarding-server", "--data", self.work / "void"]
        discarding = self.enter_context(Listener(command))
        discarding.data = self.work / "discarding"
        first_saves = [
            ours.Python("first save", self.workload, self.server, has_base=False),
            ours.Python(
                "first save" + NEARBY, self.workload, self.server, has_base=False, nearby=True
            ),
            ours.Cpp("discarding", self.workload, self, discarding, has_base=False),
        ]
        return [
            ours.Cpp("opposite order", opposite, self, self.server),
            *map(ours.saving_only, first_saves),
        ]

    def on_ranks(self):
        folder = self.work / "dcp"
        savers = ranks.start_ranks(self, 4, self.workload.state, self.server, folder)
        loaders = ranks.start_ranks(self, 3, self.workload.state, self.server, folder)
        return [
            ranks.OursOnRanks(PYTHON + NEARBY, self.workload, self.server).use(savers, loaders),
            ranks.DcpOnRanks(DCP, self.workload, folder).use(savers, loaders),
        ]


def report_on_same_host(heat):
    save, cold, warm = (heat.rate(s, PYTHON + NEARBY) for s in ("save", "cold load", "warm load"))
    bound = min(heat.best("save", "Disk"), heat.rate("save", "Checked copies"))
    print("On the same host, from Python")
    report("Warm restore / safetensors", warm / heat.rate("warm load", "safetensors"), 1)
    report("Cold restore / disk", cold / heat.best("cold load", "Disk"), at_least=0.8)
    report("Durable save / the lesser of disk and checked copies", save / bound, at_least=0.85)
    report("Second save / first", save / heat.rate("save", "first save" + NEARBY), at_least=0.95)


def report_over_grpc(heat):
    save, warm = (heat.rate(step, PYTHON) for step in ("save", "warm load"))
    disk, wire = (heat.best("save", name) for name in ("Disk", "Wire"))
    print("Over gRPC, from Python")
    report("Warm load / wire", warm / wire, at_least=0.9)
    report("Durable save / the lesser of wire and disk", save / min(wire, disk), at_least=0.8)
    report("Second save / first", save / heat.rate("save", "first save"), at_least=0.95)
    for step in ("save", "cold load", "warm load"):
        peer = heat.best(step, kind="peer", networked=True)
        report(f"To the best network peer, {step}", heat.rate(step, PYTHON) / peer, at_least=1.4)
    for step in ("save", "warm load"):
        ratio = heat.rate(step, "opposite order") / heat.rate(step, CPP)
        report(f"Opposite / same byte order in C++, {step}", ratio, at_least=0.85)


def report_on_small_tensors(heat):
    ratio = heat.rate("warm load", PYTHON + NEARBY) / heat.rate("warm load", "safetensors")
    report("Warm restore on the same host / safetensors", ratio, at_least=1)


def gpt2_heat(work, peers_of):
    with Field(work, workloads.gpt2_with_adamw()) as field:
        contenders = field.ceilings() + field.clients() + field.variants() + peers_of(field)
        heat = Heat(GPT2, contenders, ROUNDS)
    report_on_same_host(heat)
    report_over_grpc(heat)
    return heat


def speed(work):
    """The race's ratios, without the peers that none of them needs."""
    gpt2_heat(work, lambda field: [field.safetensors(), *field.network_peers()])
    with Field(work, workloads.small_tensors()) as field:
        report_on_small_tensors(Heat(SMALL, [*field.clients(), field.safetensors()], 3))


def heats(work):
    yield gpt2_heat(work, Field.peers)
    with Field(work, workloads.gpt2_with_adamw()) as field:
        yield Heat("GPT-2, from 4 ranks to 3", field.on_ranks(), ROUNDS)
    with Field(work, workloads.one_large_tensor()) as field:
        yield Heat("One tensor of 5 GiB", field.clients() + field.peers(), 3)
    with Field(work, workloads.small_tensors()) as field:
        heat = Heat(SMALL, field.clients() + field.peers(), 3)
    report_on_small_tensors(heat)
    yield heat


def race(work):
    rows = []
    for heat in heats(work):
        rows += heat.rows
        (ROOT / "build/race.json").write_text(json.dumps(rows, indent=1))
        (ROOT / "build/race.svg").write_text(draw(rows))
    print("\nWrote build/race.json and build/race.svg")
