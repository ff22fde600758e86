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
from tests.support.secured import SecuredServer

CPP, PYTHON, DCP = "Tensorkeep, C++", "Tensorkeep, Python", "PyTorch DCP"
GPT2 = "GPT-2 with AdamW"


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
            ours.Cpp(CPP, self.workload, self, self.server),
            ours.Python(PYTHON, self.workload, self.server),
            ours.CommandLine("Tensorkeep, CLI", self.workload, self.server),
        ]

    def clients_nearby(self):
        return [
            ours.Cpp(f"{CPP}, same host", self.workload, self, self.server, "auto"),
            ours.Python(f"{PYTHON}, same host", self.workload, self.server, "auto"),
            ours.CommandLine("Tensorkeep, CLI, same host", self.workload, self.server, "auto"),
        ]

    def peers(self):
        minio = self.enter_context(Minio(self.work / "minio"))
        return [
            local.TorchSave("torch.save", self.workload, self.work / "torch"),
            local.Safetensors("safetensors", self.workload, self.work / "safetensors"),
            local.Dcp(DCP, self.workload, self.work / "dcp"),
            local.TensorStore("TensorStore", self.workload, self.work / "tensorstore"),
            flight.Flight("Arrow Flight", self.workload, self.work / "flight", self),
            s3.MinioClient("MinIO, mc cp", self.workload, minio),
            s3.BareRequests("MinIO, bare requests", self.workload, minio),
        ]

    def ceilings(self):
        wire = self.enter_context(Listener([*program("tensorkeep-bench"), "wire-server"]))
        return [
            *(ceilings.Disk(self.workload, self.work / "disk", *way) for way in ((1, 16), (4, 4))),
            *(ceilings.Wire(self.workload, self.work / "wire", self, wire, n) for n in (1, 2, 4)),
        ]

    def variants(self):
        """Of the C++ client."""
        opposite = Workload(self.memory, self.shapes, order="big")
        halves = Workload(self.memory, self.shapes, "BF16")
        secured = self.enter_context(SecuredServer(self.work))
        access = [f"TENSORKEEP_TOKEN={secured.token('default=write')}"]
        access += [f"TENSORKEEP_TLS_CA={secured.authority}"]
        direct = self.enter_context(Server(self.work / "direct", "--direct-reads"))
        command = [*program("tensorkeep-bench"), "discarding-server", self.work / "discarding"]
        discarding = self.enter_context(Listener(command))
        discarding.data = self.work / "discarding"
        return [
            ours.Cpp("opposite order", opposite, self, self.server),
            ours.Cpp("compressed bfloat16", halves, self, self.server, compress=True),
            ours.Cpp("direct reads", self.workload, self, direct),
            ours.Cpp("TLS and tokens", self.workload, self, secured, variables=access),
            ours.CppDiscarding("discarding", self.workload, self, discarding),
            ours.CppDiscarding("discarding, opposite order", opposite, self, discarding),
        ]

    def on_ranks(self):
        folder = self.work / "dcp"
        savers = ranks.start_ranks(self, 4, self.workload.state, self.server, folder)
        loaders = ranks.start_ranks(self, 3, self.workload.state, self.server, folder)
        return [
            ranks.OursOnRanks(PYTHON, self.workload, self.server).use(savers, loaders),
            ranks.DcpOnRanks(DCP, self.workload, folder).use(savers, loaders),
        ]


def report_against_ceilings(heat):
    rate = heat.rate
    save, cold, warm = (rate(step, CPP) for step in ("save", "cold load", "warm load"))
    disk, wire = (heat.best("save", kind="ceiling", prefix=name) for name in ("Disk", "Wire"))
    report("Durable save / disk", save / disk, at_least=0.95)
    report("Compressed bfloat16 save / disk", rate("save", "compressed bfloat16") / disk, 1.35)
    report("Save with TLS and tokens / disk", rate("save", "TLS and tokens") / disk, at_least=0.85)
    report("Warm load with TLS / without", rate("warm load", "TLS and tokens") / warm)
    report("Discarded save / wire", rate("save", "discarding") / wire, at_least=0.65)
    report("Warm load / wire", warm / wire, at_least=0.65)
    bound = min(heat.best("cold load", kind="ceiling"), warm)
    report("Cold load / the lesser of the disk and the warm load", cold / bound, at_least=0.9)
    report("The same with direct reads", rate("cold load", "direct reads") / bound, at_least=0.9)
    report("Opposite / same order, durable save", rate("save", "opposite order") / save, 0.9)
    discarded = rate("save", "discarding, opposite order") / rate("save", "discarding")
    report("Opposite / same order, discarded save", discarded, at_least=0.9)
    report("Opposite / same order, warm load", rate("warm load", "opposite order") / warm, 0.85)
    for step in ("save", "warm load"):
        report(f"Python / C++, {step}", rate(step, PYTHON) / rate(step, CPP), at_least=0.9)


def report_against_peers(heat):
    for step, network, files in (("save", 1.3, 0.95), ("cold load", 3, 2.5), ("warm load", 3, 2.5)):
        own = heat.rate(step, PYTHON)
        report(
            f"Python / best network peer, {step}", own / heat.best(step, kind="network"), network
        )
        report(f"Python / DCP on local files, {step}", own / heat.rate(step, DCP), files)


def speed(work):
    with Field(work, workloads.gpt2_with_adamw()) as field:
        contenders = field.ceilings() + field.clients() + field.variants()
        report_against_ceilings(Heat(GPT2, contenders, ROUNDS))


def nearby(work):
    """Loads on the server's host, beside the same clients over gRPC and beside local files."""
    for title, shapes, rounds in (
        (GPT2, workloads.gpt2_with_adamw(), ROUNDS),
        ("100,000 tensors of 1 KiB", workloads.small_tensors(), 3),
    ):
        with Field(work, shapes) as field:
            files = local.Safetensors("safetensors", field.workload, field.work / "safetensors")
            disk = ceilings.Disk(field.workload, field.work / "disk", 4, 4)
            heat = Heat(title, [disk, files, *field.clients(), *field.clients_nearby()], rounds)
        cold, warm = (
            heat.rate(f"{kind} load", f"{PYTHON}, same host") for kind in ("cold", "warm")
        )
        report("Warm restore / safetensors", warm / heat.rate("warm load", files.name), at_least=1)
        if title == GPT2:
            report("Cold restore / disk", cold / heat.rate("cold load", disk.name), at_least=0.8)


def heats(work):
    with Field(work, workloads.gpt2_with_adamw()) as field:
        contenders = field.ceilings() + field.clients() + field.variants() + field.peers()
        heat = Heat(GPT2, contenders, ROUNDS)
        report_against_ceilings(heat)
        report_against_peers(heat)
        yield heat
    with Field(work, workloads.gpt2_with_adamw()) as field:
        yield Heat("GPT-2, from 4 ranks to 3", field.on_ranks(), ROUNDS)
    with Field(work, workloads.one_large_tensor()) as field:
        yield Heat("One tensor of 5 GiB", field.clients() + field.peers(), 3)
    with Field(work, workloads.small_tensors()) as field:
        yield Heat("100,000 tensors of 1 KiB", field.clients() + field.peers(), 3)


def race(work):
    rows = []
    for heat in heats(work):
        rows += heat.rows
        (ROOT / "build/race.json").write_text(json.dumps(rows, indent=1))
        (ROOT / "build/race.svg").write_text(draw(rows))
    print("\nWrote build/race.json and build/race.svg")
