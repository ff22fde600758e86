"""Three servers, each on a host of its own, under a job of three ranks, while things break.

test_partitions.py runs this in a user namespace with a network of its own.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from datetime import datetime

import pytest

from tests.cluster.network import HUB, Host, make_hub, name_hosts
from tests.support.places import Places
from tests.support.programs import ROOT, Cli, Server, wait_until
from tools.local_cluster import Postgres, Seaweed

NAME, PORT, RANKS = "keep.test", 7470, 3
LEASE_SECONDS = 20
FLAGS = ("--insecure", "--segment-size", "1MiB", "--lease", f"{LEASE_SECONDS}s")
FLAGS += ("--s3-timeout", "3s")
# A checkpoint takes 50 MB, so the two that the job keeps leave room for just one more.
QUOTA = 160 * 10**6
LIVE, BURIED = 2, 4
FAKETIME = "/usr/lib/x86_64-linux-gnu/faketime/libfaketimeMT.so.1"


class Cluster:
    def __init__(self, folder, running):
        make_hub()
        self.folder, self.running = folder, running
        self.hosts = [Host(number) for number in range(3)]
        name_hosts(folder, NAME, self.hosts)
        self.postgres = running.enter_context(Postgres(folder / "postgres", HUB))
        self.seaweed = running.enter_context(Seaweed(folder / "seaweed", HUB))
        self.places = Places(self.postgres, self.seaweed)
        self.servers, self.all_servers = {}, []
        for number in range(3):
            self.start(number)
        self.cli = Cli(f"{NAME}:{PORT}")

    def start(self, number):
        host = self.hosts[number]
        self.set_clock(number, "+0")
        clock = [f"LD_PRELOAD={FAKETIME}", f"FAKETIME_TIMESTAMP_FILE={self.folder}/clock{number}"]
        clock += ["FAKETIME_CACHE_DURATION=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
        under = [*host.under, "env", *(clock if number == 2 else [])]
        where = {"places": self.places, "listen": f"{host.address}:{PORT}", "under": under}
        server = self.running.enter_context(Server(self.folder / host.name, *FLAGS, **where))
        self.servers[number] = server
        self.all_servers.append(server)

    def set_clock(self, number, offset):
        (self.folder / f"clock{number}").write_text(offset)

    def log(self):
        return "".join(server.log() for server in self.all_servers)


class Job:
    """The ranks of partitions_job.py, which take an order at a time."""

    def __init__(self, folder, running):
        command = [sys.executable, "-m", "tests.cluster.partitions_job", f"file://{folder}/ranks"]
        shared = {"TENSORKEEP_SERVER": f"{NAME}:{PORT}", "GLOO_SOCKET_IFNAME": "lo"}
        shared |= {"WORLD_SIZE": str(RANKS), "OMP_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.ranks, self.step = [], 0
        for rank in range(RANKS):
            environment = os.environ | shared | {"RANK": str(rank)}
            self.ranks.append(subprocess.Popen(command, cwd=ROOT, env=environment, **pipes))
            running.callback(self.ranks[-1].kill)

    def order(self, what, patience=90):
        self.step += what == "save"
        for rank in self.ranks:
            rank.stdin.write(f"{what} {self.step} {patience}\n".encode())

    def outcome(self):
        """Which all ranks must share."""
        assert all(select.select([rank.stdout], [], [], 180)[0] for rank in self.ranks), "it hangs"
        (outcome,) = {json.loads(rank.stdout.readline()) for rank in self.ranks}
        return outcome

    def is_busy(self):
        return not select.select([self.ranks[0].stdout], [], [], 0)[0]

    def do(self, what):
        self.order(what)
        return self.outcome()


@pytest.fixture(scope="module")
def running():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, running, local_keys):
    started = Cluster(tmp_path_factory.mktemp("cluster"), running)
    started.cli("quota", "team", QUOTA)
    started.places.sql((ROOT / "tests/cluster/watch.sql").read_text())
    return started


@pytest.fixture(scope="module")
def job(tmp_path_factory, running, cluster):
    started = Job(tmp_path_factory.mktemp("job"), running)
    assert [started.do("save") for _ in range(2)] == [1, 2]
    return started


@pytest.fixture(autouse=True)
def nothing_is_lost_or_left_over(cluster, job):
    yield
    sql = cluster.places.sql
    wait_until(lambda: cluster.cli.json("uploads") == [], "every upload to end")
    # A reader that could not say goodbye holds its checkpoint, and so the room, for its lease.
    wait_until(lambda: sql("SELECT id FROM leases") == [], "every lease to end")
    assert job.do("save") == job.step
    assert job.do("restore") == job.step
    for host in cluster.hosts:
        assert (
            Cli(f"{host.address}:{PORT}").json("show", "team/job")["name"].endswith(f"@{job.step}")
        )
    assert len(cluster.cli.json("verify")) == 2
    assert 140 * 10**6 < cluster.places.number("SELECT MAX(bytes) FROM watched_usage") <= QUOTA
    assert set(sql("SELECT COUNT(ending) FROM watched_uploads GROUP BY id")) == {"1"}

    def names(state):
        return set(sql(f"SELECT id || '.' || kind FROM objects WHERE state = {state}"))

    def is_tidy():
        # A put that was given up may land late. Its row is kept, to delete it again.
        return {path.name for path in cluster.servers[0].objects()} - names(BURIED) == names(LIVE)

    wait_until(is_tidy, "the bucket to hold what the catalog says")


def bytes_moved(cluster):
    """To and from the hosts."""
    with open("/proc/self/net/dev") as table:  # noqa: PTH123
        return sum(int(line.split()[1]) for line in table if line.lstrip().startswith("host"))


def strike_midway(cluster, job, what, strike, **options):
    """The ranks are held still for the blow, so that it lands in the middle of their work."""
    before = bytes_moved(cluster)
    job.order(what, **options)
    while bytes_moved(cluster) < before + 8 * 2**20:
        assert job.is_busy()
        time.sleep(0.001)
    for rank in job.ranks:
        rank.send_signal(signal.SIGSTOP)
    assert job.is_busy()
    strike()
    for rank in job.ranks:
        rank.send_signal(signal.SIGCONT)


both = pytest.mark.parametrize("what", ["save", "restore"])


@both
def test_a_server_is_killed(cluster, job, what):
    strike_midway(cluster, job, what, cluster.servers[1].kill)
    assert job.outcome() == job.step
    cluster.start(1)


@both
def test_a_server_is_cut_off(cluster, job, what):
    strike_midway(cluster, job, what, cluster.hosts[0].cut_off)
    assert job.outcome() == job.step
    cluster.hosts[0].plug_in()


@both
def test_postgresql_crashes_and_starts_again(cluster, job, what):
    strike_midway(cluster, job, what, cluster.postgres.stop)
    time.sleep(1)
    cluster.postgres.start()
    assert job.outcome() == job.step


@both
def test_the_store_pauses(cluster, job, what):
    store = cluster.seaweed.process
    strike_midway(cluster, job, what, lambda: store.send_signal(signal.SIGSTOP))
    resume = threading.Timer(5, store.send_signal, [signal.SIGCONT])
    resume.start()
    assert job.outcome() == job.step
    resume.join()


def test_the_store_pauses_for_longer_than_the_job_waits(cluster, job):
    store = cluster.seaweed.process
    strike_midway(cluster, job, "save", lambda: store.send_signal(signal.SIGSTOP), patience=1)
    assert job.outcome() == "UnavailableError"
    store.send_signal(signal.SIGCONT)
    assert job.do("restore") == job.step - 1


@pytest.mark.parametrize("offset", ["+1h", "-1h"])
def test_a_servers_clock_is_an_hour_off(cluster, job, offset):
    def skew():
        cluster.set_clock(2, offset)
        # Time for its upkeep to end every lease, if it went by its own clock.
        time.sleep(3)

    logged = len(cluster.servers[2].log())
    strike_midway(cluster, job, "save", skew)
    assert job.outcome() == job.step
    assert job.do("restore") == job.step
    assert "RequestTimeTooSkewed" in cluster.servers[2].log()[logged:]
    committed = datetime.fromisoformat(cluster.cli.json("show", "team/job")["committed"])
    assert committed.timestamp() == pytest.approx(time.time(), abs=600)
    cluster.set_clock(2, "+0")


def test_a_running_job_finds_a_server_that_is_added_under_the_name(cluster, job):
    cluster.hosts.append(Host(3))
    cluster.start(3)
    with (cluster.folder / "hosts").open("a") as hosts:
        hosts.write(f"{cluster.hosts[3].address} {NAME}\n")

    def it_has_committed():
        assert job.do("save") == job.step
        time.sleep(2)
        return "committed team/job" in cluster.servers[3].log()

    wait_until(it_has_committed, "the job to use the new server")
