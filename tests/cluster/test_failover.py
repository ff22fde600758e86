"""PostgreSQL fails over to a standby that lags, or loses the one that it waits for."""

import contextlib
import itertools
import subprocess
import threading

import pytest
import torch

from tests.support.places import Places
from tests.support.programs import Cli, run_server, wait_until
from tests.support.s3_proxy import S3Proxy
from tests.support.secured import ADMIN, ADMIN_FLAGS, get
from tests.support.standby import Standby, url_of_either
from tools.local_cluster import SECRET, Postgres, free_ports


class Pair:
    """A primary and its standby, which change places at each failover."""

    def __init__(self, folder):
        self.primary = Postgres(folder / "first")
        self.spare = folder / "second", free_ports(1)[0]
        self.ports = self.primary.port, self.spare[1]
        self.standby = None

    def add_standby(self):
        folder, port = self.spare
        self.standby = Standby(folder, self.primary, port)

    def fail_over(self):
        self.primary.stop()
        self.standby.promote()
        self.spare = self.primary.folder, self.primary.port
        self.primary, self.standby = self.standby, None

    def close(self):
        for each in filter(None, (self.primary, self.standby)):
            each.stop()


@pytest.fixture
def pair(tmp_path):
    with contextlib.closing(Pair(tmp_path)) as running:
        yield running


@pytest.fixture
def proxy(seaweed):
    with S3Proxy(seaweed.endpoint) as running:
        yield running


@pytest.fixture
def places(pair, seaweed, proxy):
    places = Places(pair.primary, seaweed)
    places.flags = [
        "--catalog",
        url_of_either(pair.ports, places.name),
        *places.store_flags[:-1],
        proxy.endpoint,
    ]
    return places


class Steps:
    """Calls `action` at one step. Each command is a step, and so is each write to the store."""

    def __init__(self, proxy, number, action):
        self.left, self.action, self.lock = number, action, threading.Lock()
        self.proxy, proxy.fault = proxy, self.forward

    def take(self):
        with self.lock:
            if self.left == 0:
                self.action()
            self.left -= 1

    def forward(self, request):
        if request.method != "GET" and not request.path.endswith((".owner", "probe", "versioning")):
            self.take()
        return self.proxy.forward(request)

    def end(self):
        """Whether the action has come."""
        self.proxy.fault = self.proxy.forward
        with self.lock:
            came, self.left = self.left < 0, -1
        return came


@pytest.mark.parametrize(
    "at_once", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["lagging", "mid-call"]
)
def test_what_was_acknowledged_outlasts_a_failover_at_any_step(
    pair, places, proxy, start, write, at_once
):
    servers = [start(places, *ADMIN_FLAGS) for _ in range(2)]
    first, second = (Cli(server.address, token=ADMIN) for server in servers)
    old, new = (
        write({"w": torch.randn(1000)}, name) for name in ("old.safetensors", "new.safetensors")
    )

    def lag():
        pair.standby.fall_behind()
        if at_once:
            pair.fail_over()

    for number in itertools.count():
        run, doomed = f"team/r{number}", f"team/doomed{number}"
        first("retain", run, "--last", 1)
        for name in (f"{run}@1", doomed):
            first("push", old, name)
        token = first.text("tokens", "--create", "job", "--grant", "team=read").strip()
        [token_id] = [each["id"] for each in first.json("tokens")]
        stored = len(places.objects.glob("*"))
        pair.add_standby()

        steps = Steps(proxy, number, lag)
        for command in (
            ("push", new, f"{run}@2", "--metric", "loss=2"),
            ("tag", f"{run}@2", "release"),
            ("tokens", "--revoke", token_id),
            ("rm", doomed, "--purge"),
        ):
            steps.take()
            result = subprocess.run(first.command(*command), capture_output=True, text=True)
            # The server finishes a revocation that a failover has interrupted.
            assert result.returncode == 0 or (at_once and token_id in command), result.stderr
        if not steps.end():
            break
        if not at_once:
            pair.fail_over()

        for cli, server in zip((second, first), reversed(servers), strict=True):
            [kept] = cli.json("ls", f"{run}@")
            assert (kept["name"], kept["tags"], kept["metrics"]) == (
                f"{run}@2",
                ["release"],
                {"loss": 2},
            )
            assert cli("pull", run, "-") == new.read_bytes()
            assert cli.json("ls", f"{doomed}@") == cli.json("ls", "--deleted") == []
            if at_once:
                wait_until(lambda c=cli: c.json("tokens") == [], "the revocation")
            Cli(server.address, token=token).fails(7, "ls")
        # Of two checkpoints, one is left. A save that was cut off mid-call may leave more.
        if not at_once:
            wait_until(lambda n=stored: len(places.objects.glob("*")) <= n - 3, "collection")

    assert number >= 11
    first("verify")
    assert any("has caught up from the store" in server.log() for server in servers) or at_once


def test_a_snapshot_of_the_database_that_is_served_beside_it_is_refused(
    pair, places, start, model, tmp_path
):
    places.flags[1] = pair.primary.url(places.name)
    production = start(places)
    production.cli("push", model, "m")
    pair.add_standby()
    pair.standby.promote()

    drill = [
        "--data",
        tmp_path / "drill",
        "--catalog",
        pair.standby.url(places.name),
        *places.flags[2:],
    ]
    refused = run_server(*drill, "--listen", "127.0.0.1:0")
    assert (refused.returncode, "belongs to another catalog" in refused.stderr) == (6, True)
    production.cli("push", model, "m")


def test_a_snapshot_under_productions_own_name_is_refused_while_that_runs(
    pair, places, start, model, tmp_path
):
    # Both servers have the same URL, and each its own file that says where that leads.
    def under_service(name, postgres):
        (tmp_path / name).write_text(f"[db]\nhost=127.0.0.1\nport={postgres.port}\n")
        return ["env", f"PGSERVICEFILE={tmp_path / name}"]

    places.flags[1] = f"postgresql://tensorkeep:{SECRET}@/{places.name}?service=db"
    production = start(places, under=under_service("production", pair.primary))
    production.cli("push", model, "m")
    pair.add_standby()
    pair.standby.promote()
    on_snapshot = under_service("snapshot", pair.standby)
    refused = run_server(
        "--data", tmp_path / "drill", "--listen", "127.0.0.1:0", *places.flags, under=on_snapshot
    )
    assert (refused.returncode, "belongs to another catalog" in refused.stderr) == (6, True)
    production.cli("push", model, "m")

    # Once production is gone, it is a failover.
    production.kill()
    assert len(start(places, under=on_snapshot).cli.json("ls")) == 2


@pytest.mark.slow
def test_a_commit_that_waits_for_a_standby_ends_and_is_told(pair, places, start, model):
    server = start(places, "--http", "127.0.0.1:0")

    def wait_for(standby):
        pair.primary.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{standby}'")
        pair.primary.sql("SELECT pg_reload_conf()")

    wait_for("away")
    assert "synchronous standby" in server.cli.fails(5, "--retry-for", "1s", "push", model, "m")
    wait_until(lambda: get(server.url + "/readyz")[0] == 503, "the probe to fail")
    assert "not ready: the catalog" in server.log()
    wait_for("")
    wait_until(lambda: get(server.url + "/readyz")[0] == 200, "the server to recover")
    server.cli("push", model, "m")
