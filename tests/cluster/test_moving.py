"""From one machine into a cluster, and out again as a backup."""

import pytest
import torch

from tests.support.programs import Cli, run_server
from tests.support.s3_proxy import S3Proxy, error
from tests.support.secured import ADMIN, ADMIN_FLAGS


@pytest.fixture
def old(start, write):
    """A server with something in every table, and checkpoints that share segments."""
    server = start(None, *ADMIN_FLAGS, "--segment-size", "1MiB")
    server.cli = cli = Cli(server.address, token=ADMIN)
    tensors = {f"layer.{i}": torch.randn(2**18) for i in range(6)}
    for step in range(4):
        tensors["layer.0"] += 1
        server.model = write(tensors)
        cli("push", server.model, "team/m", "--compress", "--metric", f"loss={step}.5")
    cli("rm", "team/m@1", "--purge")
    cli("push", write({"w": torch.randn(9)}, "other.safetensors"), "team/old@release")
    cli("rm", "team/old")
    cli("tag", "team/m@2", "best")
    cli("mark", "team/m@3", "bad")
    cli("quota", "team", "1GB")
    cli("retain", "team/m", "--last", "9")
    server.token = cli.text("tokens", "--create", "job", "--grant", "team=write").strip()
    return server


def all_that_is_known(cli):
    def without(keys, rows):
        return [{key: value for key, value in row.items() if key not in keys} for row in rows]

    return [
        without({"verified_unix_ms", "verified"}, cli.json("ls")),
        without({"seconds_until_full"}, cli.json("du")),
        [each["tags"] for each in cli.json("ls", "--deleted")],
        cli.json("retain", "team/m"),
        cli.json("tokens"),
    ]


def migrate(old, places, *flags):
    spool = old.data.with_name("spool")
    return run_server("migrate", "--from", old.data, "--data", spool, *places.flags, *flags)


def test_a_store_moves_into_a_cluster_and_a_backup_moves_it_out(old, places, start, tmp_path):
    known = all_that_is_known(old.cli)
    assert "in use by another server" in migrate(old, places).stderr
    old.stop()
    objects = {path.name: path.read_bytes() for path in old.objects()}
    moved = migrate(old, places)
    assert moved.returncode == 0, moved.stderr
    for each in known[0]:
        assert f"{each['name']} {each['digest']}" in moved.stdout
    assert "name a new, empty one" in migrate(old, places).stderr

    new = start(places, *ADMIN_FLAGS, "--segment-size", "1MiB")
    for server in (old, new):
        assert {path.name: path.read_bytes() for path in server.objects()} == objects
    admin, job = Cli(new.address, token=ADMIN), Cli(new.address, token=old.token)
    assert all_that_is_known(admin) == known
    assert job("pull", "team/m", "-") == old.model.read_bytes()
    assert job.json("push", old.model, "team/m")["sent_bytes"] == 0

    admin("backup", tmp_path / "backup")
    restored = Cli(start(None, data=tmp_path / "backup").address)
    assert all_that_is_known(restored) == all_that_is_known(admin)
    restored("verify")


def test_a_move_that_is_cut_off_is_not_served_and_can_be_repeated(old, places, seaweed, start):
    old.stop()
    records = []
    with S3Proxy(seaweed.endpoint) as proxy:

        def fail_after_one_record(request):
            if request.method == "PUT" and request.path.endswith(".commit"):
                records.append(request)
                if request is not records[0]:
                    return error(403, "AccessDenied")
            return proxy.forward(request)

        proxy.fault = fail_after_one_record
        direct, places.flags[-1] = places.flags[-1], proxy.endpoint
        assert migrate(old, places).returncode == 1
        assert run_server("--data", old.data.with_name("spool"), *places.flags).returncode == 6
        proxy.fault = proxy.forward
        proxy.requests.clear()
        assert migrate(old, places).returncode == 0
        puts = [each.path for each in proxy.requests if each.method == "PUT"]
        assert [path.rpartition(".")[2] for path in puts] == ["commit"] * 3 + ["record"]
    places.flags[-1] = direct
    assert start(places).cli("pull", "team/m", "-") == old.model.read_bytes()


def test_a_move_names_what_was_damaged_before(old, places):
    old.stop()
    max(old.objects("*.manifest"), key=lambda path: path.stat().st_size).write_bytes(b"rot")
    moved = migrate(old, places)
    assert moved.returncode == 6
    assert (moved.stdout.count("DAMAGED"), moved.stdout.count("sound")) == (1, 2)
