"""Jobs of many ranks, on three servers over PostgreSQL and SeaweedFS."""

import contextlib
import re
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tensorkeep as tk
from tests.bench.cluster import cpu_seconds
from tests.bench.report import report
from tests.support.places import Places, use_local_keys
from tests.support.programs import Listener, Relay, Server, program
from tests.support.s3_proxy import S3Proxy
from tests.support.secured import counted, get
from tools.local_cluster import KEYS, Postgres, Seaweed

MANY = 1024
SMALL_SEGMENTS = ("--segment-size", "1MiB")


class DiscardingServer(Server):
    def __init__(self, data, *flags, places):
        command = [*program("tensorkeep-bench"), "discarding-server", "--data", data]
        Listener.__init__(self, [*command, *places.flags, *flags])


class Servers(contextlib.ExitStack):
    """Three that share their places."""

    def __init__(self, work, places, *flags, kind=Server):
        super().__init__()
        self.all = [
            self.enter_context(kind(work / "spool", "--http", "127.0.0.1:0", *flags, places=places))
            for _ in range(3)
        ]

    def run(self, *words):
        """Returns the figures that tensorkeep-ranks prints."""
        command = [*program("tensorkeep-ranks"), ",".join(each.address for each in self.all)]
        lines = subprocess.check_output([*command, *map(str, words)], text=True).splitlines()
        return {name: float(value) for name, value in map(str.split, lines)}

    def count(self, *counter):
        return sum(counted(get(each.url + "/metrics")[1], *counter) for each in self.all)

    def cpu_seconds(self):
        return sum(cpu_seconds(each.process.pid) for each in self.all)


def behind(proxy, places):
    places.flags[-1] = proxy.endpoint
    return places


def costs_of_a_rank(work, postgres, store):
    def measure(what, ranks, step):
        proxy.requests.clear()
        before = servers.count("call_bytes_total"), servers.cpu_seconds()
        printed = servers.run(what, ranks, step)
        cpu = servers.cpu_seconds() - before[1]
        metadata = servers.count("call_bytes_total") - before[0] - printed["values"]
        # The servers list the journal once a second, whatever their clients do.
        requests = sum("list-type" not in each.path for each in proxy.requests)
        return metadata / ranks, requests / ranks, 1000 * cpu / ranks, printed["heap"] / 1024

    measures = "bytes of metadata", "S3 requests", "ms of the servers' CPU", "KiB of a client"
    costs = {}
    with (
        S3Proxy(store.endpoint) as proxy,
        Servers(work, behind(proxy, Places(postgres, store))) as servers,
    ):
        for ranks, rounds in ((16, 20), (MANY, 2)):
            servers.run("save", ranks, 0)
            each = [
                measure("save", ranks, step) + measure("restore", ranks, step)
                for step in range(1, rounds + 1)
            ]
            costs[ranks] = np.mean(each, axis=0).reshape(2, -1)
    for what, few, many in zip(("a second save", "a restore"), *costs.values(), strict=True):
        print(f"For each rank in {what}, from 16 to {MANY:,} ranks:")
        for name, a, b in zip(measures, few, many, strict=True):
            report(f"  {name} ({a:.5g} to {b:.5g})", b / a, at_most=1.3)


def writers_far_from_the_catalog(work, postgres, store):
    places = Places(postgres, store)
    with Relay(SimpleNamespace(address=f"127.0.0.1:{postgres.port}"), 50) as relay:
        places.flags[1] = places.flags[1].replace(f"127.0.0.1:{postgres.port}", relay.address)
        with Servers(work, places, *SMALL_SEGMENTS) as servers:
            # This one opens the connections, and has them prepare their statements.
            servers.run("segments", 32, 4, 4)
            one, many = (
                writers * 24 / servers.run("segments", writers, 24, 24)["write"]
                for writers in (1, 32)
            )
            trips = servers.count("catalog_round_trips_total", "Write")
            segments = servers.count("calls_total", "Write")
    print("With PostgreSQL 50 ms away:")
    report(f"  32 writers over one ({many:.3g}, {one:.3g} segments/s)", many / one, at_least=12)
    report("  round trips for each segment", trips / segments, at_most=4)


def jobs_taking_turns(work, postgres, store):
    with Servers(work, Places(postgres, store)) as servers:
        one, ten = (1000 * servers.run("turns", MANY, jobs)["seconds"] for jobs in (1, 10))
    report(f"A rank's write, ten jobs over one ({ten:.3g}, {one:.3g} ms)", ten / one, at_most=2)


def readers_of_one_tensor(work, postgres, store):
    tensor = np.random.default_rng(0).integers(0, 2**31, (4096, 4096), np.int32)

    def whole(server, _):
        assert np.array_equal(tk.load("tensor", server=server.address)["w"], tensor)

    def by_columns(server, reader):
        command = [*program("tensorkeep-ranks"), server.address, "columns", "64", str(reader)]
        got = np.frombuffer(subprocess.check_output(command), np.int32)
        assert np.array_equal(got, tensor[:, 64 * reader :][:, :64].ravel())

    with S3Proxy(store.endpoint) as proxy:
        places = behind(proxy, Places(postgres, store))
        with Server(work / "spool", places=places) as server:
            tk.save({"w": tensor}, "tensor", server=server.address)
        for read in (whole, by_columns):
            with Server(work / "spool", places=places) as server, ThreadPoolExecutor(16) as pool:
                proxy.requests.clear()
                list(pool.map(read, [server] * 64, range(64)))
            ranges = (re.findall(r"\d+", each.headers.get("range", "")) for each in proxy.requests)
            fetched = sum(int(ends[1]) + 1 - int(ends[0]) for ends in ranges if ends)
            what = f"Bytes from S3 for 64 readers, {read.__name__.replace('_', ' ')}"
            report(what + ", to the tensor", fetched / tensor.nbytes, at_most=1.2)


def control_plane(work, postgres, store):
    def save(writers, each, tensors):
        before = servers.count("catalog_writing_seconds_total")
        printed = servers.run("segments", writers, each, tensors)
        return printed | {"lock": servers.count("catalog_writing_seconds_total") - before}

    def cpu_of_both():
        return np.array([servers.cpu_seconds(), cpu_seconds(postgres.process.pid)])

    places = Places(postgres, store)
    with Servers(work, places, *SMALL_SEGMENTS, kind=DiscardingServer) as servers:
        # The same writers and tensors; only the number of segments differs.
        few, many = (
            1000 * statistics.median(save(5, each, 3000)["lock"] for _ in range(rounds))
            for each, rounds in ((30, 7), (3000, 1))
        )
        what = f"Under the lock, 15,000 segments to 150 ({many:.3g}, {few:.3g} ms)"
        report(what, many / few, at_most=2)

        before = cpu_of_both()
        whole = save(MANY, 15, 2169)
        cpu = cpu_of_both() - before
        print(f"{MANY:,} writers, 2,221,056 shards and 15,360 segments, which are discarded:")
        for phase, seconds in whole.items():
            report(f"  seconds: {phase}", seconds)
        report("  seconds of the servers' CPU", cpu[0])
        report("  seconds of PostgreSQL's CPU", cpu[1])
        report("  a server's peak MiB", max(each.peak_memory() for each in servers.all) / 2**20)


PARTS = (
    costs_of_a_rank,
    writers_far_from_the_catalog,
    jobs_taking_turns,
    readers_of_one_tensor,
    control_plane,
)


def ranks(work, parts=PARTS):
    with (
        Postgres(work / "postgres") as postgres,
        Seaweed(work / "seaweed") as store,
        pytest.MonkeyPatch.context() as patch,
    ):
        use_local_keys(patch, KEYS)
        for part in parts:
            part(work, postgres, store)
