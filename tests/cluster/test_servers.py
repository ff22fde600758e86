"""Several servers over one catalog and one store, on loopback."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import torch

import tensorkeep
from tests.support.places import Places
from tests.support.programs import Cli, run_server, wait_until
from tests.support.secured import ADMIN, ADMIN_FLAGS, counted, get
from tools.local_cluster import SECRET

WATCHED = ("--http", "127.0.0.1:0", "--segment-size", "2MiB")


def all_of(servers, **settings):
    return Cli(", ".join(server.address for server in servers), **settings)


@pytest.mark.parametrize("halves", ["catalog", "store", "both"])
def test_each_half_works_alone_and_outlives_its_server(halves, postgres, seaweed, start, model):
    places = Places(
        postgres if halves != "store" else None, seaweed if halves != "catalog" else None
    )
    first = start(places)
    saved = first.cli.json("push", model, "team/m@tag", "--compress")
    first.kill()
    second = start(places, data=None if halves == "both" else first.data)
    assert second.cli.json("show", "team/m@tag")["digest"] == saved["digest"]
    assert second.cli("pull", "team/m", "-") == model.read_bytes()
    assert (second.data / "catalog.db").exists() == (halves == "store")
    assert (second.data / "objects").exists() == (halves == "catalog")
    second.cli("rm", "team/m", "--purge")
    assert second.objects() == []


def test_servers_that_start_together_make_one_schema_and_one_pairing(places, start):
    with ThreadPoolExecutor(6) as pool:
        folders = [places.postgres.folder / f"spool{i}" for i in range(6)]
        list(pool.map(lambda folder: start(places, data=folder), folders))
    assert places.sql("SELECT version FROM schema_versions ORDER BY 1") == ["1", "2"]
    assert [path.name for path in places.objects.glob("*")] == places.sql(
        "SELECT marker FROM pairing"
    )


def test_a_client_spreads_its_segments_and_passes_over_a_dead_server(places, start, model):
    servers = [start(places, *WATCHED) for _ in range(3)]
    cli = all_of(servers)
    cli("push", model, "m")
    writes = [counted(get(s.url + "/metrics")[1], "calls_total", r"Write\w*") for s in servers]
    assert max(writes) - min(writes) <= 1
    assert sum(writes) == len(servers[0].objects("*.segment")) >= 12

    servers[0].kill()
    servers[2].kill()
    assert cli.json("push", model, "n")["sent_bytes"] == model.stat().st_size
    assert cli("pull", "m", "-") == model.read_bytes()
    assert places.sql("SELECT * FROM leases") == []


def test_servers_together_admit_no_more_than_the_quota(places, start, write):
    servers = [start(places) for _ in range(3)]
    path = write({"w": torch.randn(250_000)})
    size = servers[0].cli.json("estimate", path)["max_stored_bytes"]
    servers[0].cli("quota", "team", 4 * size + size // 2)
    commands = [servers[i % 3].cli.command("push", path, f"team/run{i}") for i in range(12)]
    pushes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    assert sorted(push.wait() for push in pushes) == [0] * 4 + [4] * 8
    assert servers[1].stored_bytes() == 4 * size


def test_a_save_costs_few_transactions(places, start, model, write):
    server = start(places, *WATCHED, *ADMIN_FLAGS)
    admin = Cli(server.address, token=ADMIN)
    token = admin.text("tokens", "--create", "job", "--grant", "default=write").strip()

    def transactions():
        text = get(server.url + "/metrics", {"Authorization": f"Bearer {ADMIN}"})[1]
        return counted(text, "catalog_transactions_total")

    def cost(cli, path, name):
        before, segments = transactions(), places.number("SELECT COUNT(*) FROM segments")
        cli("push", path, name)
        wait_until(lambda: f"committed default/{name}" in server.log(), "the call's end")
        return transactions() - before, places.number("SELECT COUNT(*) FROM segments") - segments

    small = write({"w": torch.ones(1)}, "small.safetensors")
    # The second of each has a base, and claims every chunk.
    for cli, path, run in ((admin, small, "a"), (Cli(server.address, token=token), model, "b")):
        for step in (1, 2):
            spent, segments = cost(cli, path, f"{run}@{step}")
            assert 2 * segments < spent <= 3 * segments + 14


def test_a_revoked_token_stops_working_on_every_server(places, start):
    first, second = (start(places, *ADMIN_FLAGS) for _ in range(2))
    admin = Cli(first.address, token=ADMIN)
    token = admin.text("tokens", "--create", "job", "--grant", "default=read").strip()
    for server in (first, second):
        Cli(server.address, token=token)("ls")
    admin("tokens", "--revoke", admin.json("tokens")[0]["id"])
    Cli(first.address, token=token).fails(7, "ls")
    wait_until(lambda: "revoked" in Cli(second.address, token=token).output("ls"), "the other")


def test_background_work_is_done_once_and_needs_no_server_in_particular(places, start, model, pb):
    servers = [start(places, "--lease", "3s") for _ in range(3)]
    servers[0].cli("push", model, "m")
    with grpc.insecure_channel(servers[0].address) as channel:
        list(pb.CheckpointServiceStub(channel).Open(pb.OpenRequest(name="m")))
    servers[0].kill()
    servers[1].cli("rm", "m", "--purge")
    assert len(servers[1].objects("*.segment")) == 1
    wait_until(lambda: servers[1].objects() == [], "the reader's lease to end")
    wait_until(lambda: any("removed default/m@1" in s.log() for s in servers), "the audit line")
    assert sum(server.log().count("removed default/m@1") for server in servers) == 1


def test_a_catalog_and_a_store_keep_to_each_other(
    postgres, seaweed, places, start, model, tmp_path
):
    def refusal(code, *flags, data=tmp_path / "refused"):
        result = run_server("--data", data, "--listen", "127.0.0.1:0", *flags)
        assert result.returncode == code, result.stderr
        return result.stderr

    start(places).cli("push", model, "m")
    other = Places(postgres, seaweed)
    assert "another store" in refusal(1, *places.catalog_flags, *other.store_flags)
    assert "another store" in refusal(1, *places.catalog_flags, data=tmp_path / "a")
    assert "another catalog" in refusal(6, *other.catalog_flags, *places.store_flags)
    assert "another catalog" in refusal(6, *places.store_flags, data=tmp_path / "b")

    alone = start(None)
    alone.cli("push", model, "m")
    alone.stop()
    assert "migrate" in refusal(1, *other.flags, data=alone.data)
    assert "migrate" in refusal(1, *other.store_flags, data=alone.data)
    assert "does not know default/m@1" in refusal(6, *other.catalog_flags, data=alone.data)
    assert other.objects.glob("*") == []
    start(None, data=alone.data).cli("verify", "m")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ((SECRET, f"{SECRET}x"), "password authentication failed"),
        ((SECRET, f"{SECRET}%zz"), "URL is malformed"),
        ((r"/t\w+$", "/missing"), '"missing" does not exist'),
    ],
)
def test_a_database_that_cannot_be_used_is_named_but_not_its_password(
    places, tmp_path, change, message
):
    url = re.sub(*change, places.catalog_flags[1])
    error = run_server("--data", tmp_path / "refused", "--catalog", url).stderr
    assert message in error
    assert error.count("\n") == 1
    assert SECRET not in error


def test_a_watch_goes_on_through_another_server(places, start, write):
    first, second = start(places), start(places)
    first.cli("retain", "team/m", "--last", "1")
    with tensorkeep.Run("team/m", server=f"{first.address},{second.address}").watch() as watch:
        for step, server in enumerate([first, second, first], 1):
            server.cli("push", write({"w": torch.randn(9)}), "team/m", "--metric", f"loss={step}")
        assert next(watch).step == 1
        first.kill()
        assert [next(watch).step, next(watch).step, watch.missed] == [2, 3, []]
    assert [each["name"] for each in second.cli.json("ls")] == ["team/m@3"]
    assert [each["metrics"]["loss"] for each in second.cli.json("metric", "team/m")] == [1, 2, 3]
