"""A server over PostgreSQL and SeaweedFS, beside other clients of the same store."""

import os
import re
import statistics
from pathlib import Path

import pytest

from tests.bench import workloads
from tests.bench.contenders import ours, s3
from tests.bench.heat import Heat
from tests.bench.race import GPT2, Field
from tests.bench.report import ROUNDS, report
from tests.support.places import Places, use_local_keys
from tests.support.programs import Server
from tests.support.secured import counted, get
from tools.local_cluster import KEYS, Postgres, Seaweed

DCP, PLAIN = "PyTorch DCP, s3torchconnector", "Plain"


def cpu_seconds(pid):
    """With that of its children, living or not."""
    own = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    children = re.findall(r"\d+", Path(f"/proc/{pid}/task/{pid}/children").read_text())
    return sum(map(int, own)) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))


def report_costs(contender, server, postgres):
    def counters():
        metrics = get(server.url + "/metrics")[1]
        return [
            counted(metrics, "calls_total", r"Write\w*"),
            counted(metrics, "catalog_transactions_total"),
            counted(metrics, "catalog_writing_seconds_total"),
            *(cpu_seconds(each.process.pid) for each in (postgres, server)),
        ]

    def cost_of_a_save():
        before = counters()
        contender.save()
        after = counters()
        contender.forget()
        return [a - b for a, b in zip(after, before, strict=True)]

    costs = zip(*(cost_of_a_save() for _ in range(3)), strict=True)
    segments, transactions, *seconds = map(statistics.median, costs)
    report(f"Transactions for {segments:.0f} segments", transactions, at_most=3 * segments + 14)
    for what, spent in zip(
        ("holding the catalog", "PostgreSQL's CPU", "the server's CPU"), seconds, strict=True
    ):
        report(f"Seconds for each GB: {what}", spent / (contender.workload.size / 1e9))


def cluster(work):
    with Field(work, workloads.gpt2_with_adamw()) as field:
        postgres = field.enter_context(Postgres(work / "postgres"))
        store = field.enter_context(Seaweed(work / "seaweed"))
        variables = {"AWS_ENDPOINT_URL": store.endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
        use_local_keys(field.enter_context(pytest.MonkeyPatch.context()), KEYS | variables)
        through = {}
        for checksum in ("md5", "crc32"):
            flags = ("--http", "127.0.0.1:0", "--s3-checksum", checksum)
            server = Server(work / checksum, *flags, places=Places(postgres, store))
            contender = ours.Python(f"Tensorkeep, {checksum}", field.workload, server)
            contender.folder = store.folder
            contender.servers.append(store.process.pid)
            through[contender] = field.enter_context(server)
        peers = [
            *(s3.BareRequests(f"{PLAIN}: {c}", field.workload, store, c) for c in s3.CHECKSUMS),
            s3.AwsRuntime(f"{PLAIN}: AWS Common Runtime", field.workload, store),
            s3.DcpInS3(DCP, field.workload, store),
        ]
        # The store decides when it syncs, and does so alike for all.
        heat = Heat(f"{GPT2}, in SeaweedFS", [*through, *peers], ROUNDS, durable=False)
        for contender, server in through.items():
            print(contender.name)
            for step in ("save", "cold load", "warm load"):
                own = heat.rate(step, contender.name)
                plain = heat.best(step, PLAIN, kind="peer")
                report(f"Over the best plain client, {step}", own / plain, at_least=0.85)
                alike = heat.rate(step, f"{PLAIN}: {contender.name.split()[-1]}")
                report(f"Over the one with the same checksum, {step}", own / alike)
                report(f"Over DCP, {step}", own / heat.rate(step, DCP), at_least=1)
            report_costs(contender, server, postgres)
