"""Saves and loads over a distant link, a slow link, and TLS."""

import os
import shutil
import statistics

from tests.bench import workloads
from tests.bench.contenders import ceilings, flight, ours, s3
from tests.bench.heat import Heat
from tests.bench.race import GPT2, PYTHON, Field
from tests.bench.report import ROUNDS, report, seconds_of
from tests.bench.workloads import Workload
from tests.support.buckets import Minio
from tests.support.programs import Cli, Relay
from tests.support.secured import SecuredServer

DELAYS_MS = (0, 50)


def report_backups(field, relays):
    times = {delay: [] for delay in relays}
    for _ in range(3):
        for delay, relay in relays.items():
            times[delay].append(seconds_of(Cli(relay.address), "backup", field.work / "backup"))
            shutil.rmtree(field.work / "backup")
            os.sync()
    near, far = (statistics.median(times[delay]) for delay in DELAYS_MS)
    report("GB/s of a backup, with no delay", field.workload.size / 1e9 / near)
    report("At 50 ms / no delay, backup", near / far, at_least=0.7)


def distant(work):
    """Both links pass through a relay, so that they differ only in their delay."""
    with Field(work, workloads.layers_of(500_000_000)) as field:
        relays = {delay: field.enter_context(Relay(field.server, delay)) for delay in DELAYS_MS}
        contenders = [
            ours.Python(f"{delay} ms", field.workload, field.server, address=relay.address)
            for delay, relay in relays.items()
        ]
        heat = Heat("2 GB, by round trip", contenders, 3)
        for step in ("save", "warm load"):
            near, far = (heat.rate(step, each.name) for each in contenders)
            report(f"At 50 ms / no delay, {step}", far / near, at_least=0.7)
        # The store now holds only the base, of the same size.
        report_backups(field, relays)


def slow(work):
    with Field(work, {"unused": [256]}) as field:
        halves = Workload(field.memory, workloads.layers_of(100_000_000), "BF16")
        link = field.enter_context(Relay(field.server, bytes_per_second=100e6))
        contenders = [
            ours.Python(name, halves, field.server, address=link.address, compress=compress)
            for name, compress in (("plain", False), ("compressed", True))
        ]
        heat = Heat("200 MB of bfloat16, at 100 MB/s", contenders, 2)
    for step in ("save", "warm load"):
        ratio = heat.rate(step, "compressed") / heat.rate(step, "plain")
        report(f"Compressed / plain, {step}", ratio, at_least=1.4)


def links(work):
    distant(work)
    slow(work)


def tls(work):
    with Field(work, workloads.gpt2_with_adamw()) as field:
        server = field.enter_context(SecuredServer(field.work))
        certificate, authority = field.work / "tls/server.pem", server.authority
        certs = field.work / "minio/certs"
        certs.mkdir(parents=True)
        shutil.copy(certificate, certs / "public.crt")
        shutil.copy(certificate.with_suffix(".key"), certs / "private.key")
        minio = field.enter_context(Minio(field.work / "minio", authority))
        settings = {"TOKEN": server.token("default=write"), "TLS_CA": authority}
        bare = ceilings.Sockets(field.workload, field.work / "sockets", field, certificate)
        contenders = [
            bare,
            ours.Python(PYTHON, field.workload, server, settings=settings),
            flight.Flight(
                "Arrow Flight", field.workload, field.work / "flight", field, certificate, authority
            ),
            s3.BareRequests("MinIO, bare requests", field.workload, minio),
        ]
        heat = Heat(f"{GPT2}, with TLS", contenders, ROUNDS)
    least = heat.row("warm load", bare.name)["cpu_seconds_per_gb"]
    for step in ("save", "warm load"):
        own = heat.row(step, PYTHON)
        report(
            f"CPU / a bare TLS socket's, {step}", own["cpu_seconds_per_gb"] / least, at_most=1.35
        )
        ratio = own["gb_per_second"] / heat.best(step, kind="peer")
        report(f"To the better of Flight and MinIO, {step}", ratio, at_least=1)
