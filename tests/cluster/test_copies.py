"""Dumps of the catalog: restored in its place, or served beside it."""

import shutil
import subprocess
import threading

import pytest
import torch

from tests.support.places import Places
from tests.support.programs import Cli, run_server, wait_until
from tests.support.s3_proxy import S3Proxy, error
from tests.support.secured import ADMIN, ADMIN_FLAGS, get
from tools.local_cluster import Postgres

FLAGS = (*ADMIN_FLAGS, "--http", "127.0.0.1:0")


@pytest.fixture
def serve(start):
    def started(places, **options):
        server = start(places, *FLAGS, **options)
        server.cli = Cli(server.address, token=ADMIN)
        return server

    return started


@pytest.fixture
def models(write):
    return [write({"w": torch.randn(1000)}, f"{step}.safetensors") for step in range(9)]


def dump(places, *flags):
    command = [
        places.postgres.BIN / "pg_dump",
        *(flags or ("--clean", "--if-exists")),
        places.catalog_flags[1],
    ]
    return subprocess.check_output(command)


def restore(text, places):
    command = [places.postgres.BIN / "psql", "-Xq", places.catalog_flags[1]]
    subprocess.run(command, input=text, check=True, capture_output=True)


def another_catalog(places):
    other = Places(places.postgres, None)
    other.flags, other.objects = other.flags + places.store_flags, places.objects
    return other


def is_ready(server):
    return get(server.url + "/readyz")[0] == 200


def all_that_is_known(cli):
    return [
        cli.json("ls"),
        [(each["id"], each["tags"]) for each in cli.json("ls", "--deleted")],
        [(each["quota_bytes"], each["stored_bytes"]) for each in cli.json("du")],
        cli.json("retain", "team/m"),
        cli.json("tokens"),
    ]


def go_on_past_a_dump(server, places, models, *dump_flags):
    """Returns the dump, and a token that has been revoked since."""
    cli = server.cli
    for step in (1, 2, 3):
        cli("push", models[step], f"team/m@{step}")
    cli("push", models[0], "team/purged")
    cli("retain", "team/m", "--last", 3)
    token = cli.text("tokens", "--create", "leaked", "--grant", "team=read").strip()
    text = dump(places, *dump_flags)

    cli("tag", "team/m@1", "release")
    cli("tokens", "--revoke", cli.json("tokens")[0]["id"])
    cli("tokens", "--create", "job", "--grant", "team=write")
    for step in (4, 5, 6):
        cli("push", models[step], f"team/m@{step}", "--note", f"step={step}")
    cli("mark", "team/m@5", "bad")
    cli("rollback", "team/m@5")
    cli("rm", "team/m@4")
    cli("quota", "team", "1GB")
    cli("rm", "team/purged", "--purge")
    return text, token


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_an_older_dump_catches_up_from_the_store(places, serve, models, running):
    servers = [serve(places) for _ in range(2)]
    text, token = go_on_past_a_dump(servers[0], places, models)
    known, objects = all_that_is_known(servers[0].cli), servers[0].objects()
    for server in [] if running else servers:
        server.stop()
    restore(text, places)

    for server in servers if running else [serve(places)]:
        wait_until(lambda s=server: is_ready(s) and "release" in s.cli.output("ls"), "catching up")
        wait_until(
            lambda s=server: all_that_is_known(s.cli) == known, "the old rows to be collected"
        )
        Cli(server.address, token=token).fails(7, "ls")
    assert server.objects() == objects
    server.cli("verify")
    server.cli("push", models[7], "team/m")
    assert server.cli("pull", "team/m@release", "-") == models[1].read_bytes()


def test_a_server_never_answers_from_a_catalog_that_it_knows_to_be_older(places, serve, models):
    server = serve(places)
    text, token = go_on_past_a_dump(server, places, models)
    restore(b"BEGIN;" + text + b"COMMIT;", places)
    Cli(server.address, token=token).fails(7, "ls")
    assert server.cli.json("show", "team/m")["name"] == "team/m@5"


@pytest.mark.parametrize("data_only", [False, True], ids=["whole", "data only"])
def test_a_restore_that_is_under_way_is_neither_served_nor_caught_up(
    places, serve, models, data_only
):
    server = serve(places)
    text, token = go_on_past_a_dump(server, places, models, *(["--data-only"] if data_only else []))
    known = all_that_is_known(server.cli)
    if data_only:
        tables = places.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        places.sql(f"TRUNCATE {', '.join(tables)}")
    command = [places.postgres.BIN / "psql", "-Xq", "-vON_ERROR_STOP=1", places.catalog_flags[1]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as psql:
        pause = text.index(b"COPY public.tags ")
        psql.stdin.write(text[:pause])
        psql.stdin.flush()
        wait_until(lambda: "not ready: the catalog is being restored" in server.log(), "the cause")
        assert "being restored" in server.cli.fails(5, "--retry-for", "2s", "ls")
        psql.communicate(text[pause:])
    assert psql.returncode == 0
    wait_until(lambda: all_that_is_known(server.cli) == known, "catching up")
    Cli(server.address, token=token).fails(7, "ls")


def test_a_revocation_with_the_store_away_outlasts_a_restore(places, seaweed, serve, models):
    with S3Proxy(seaweed.endpoint) as proxy:
        places.flags[-1] = proxy.endpoint
        server = serve(places)
        token = server.cli.text("tokens", "--create", "leaked", "--grant", "team=read").strip()
        [listed], text = server.cli.json("tokens"), dump(places)
        proxy.fault = lambda request: error(403, "AccessDenied")
        assert "is revoked here" in server.cli.fails(5, "tokens", "--revoke", listed["id"])
        restore(b"BEGIN;" + text + b"COMMIT;", places)
        Cli(server.address, token=token).fails(7, "ls")
        proxy.fault = proxy.forward
        wait_until(lambda: server.cli.json("tokens") == [], "the revocation to be repeated")


def test_a_dump_that_is_restored_while_a_server_checks_a_restart_is_noticed(
    seaweed, serve, models, tmp_path
):
    with Postgres(tmp_path / "postgres") as postgres, S3Proxy(seaweed.endpoint) as proxy:
        places = Places(postgres, seaweed)
        places.flags[-1] = proxy.endpoint
        server = serve(places)
        text, token = go_on_past_a_dump(server, places, models)
        known, restored = all_that_is_known(server.cli), threading.Event()

        def restore_during_the_listing(request):
            if "list-type" in request.path and ".journal" not in request.path:
                proxy.fault = proxy.forward
                restore(b"BEGIN;" + text + b"COMMIT;", places)
                restored.set()
            return proxy.forward(request)

        proxy.fault = restore_during_the_listing
        postgres.stop()
        postgres.start()
        assert restored.wait(60)
        wait_until(lambda: all_that_is_known(server.cli) == known, "catching up")
        Cli(server.address, token=token).fails(7, "ls")


def test_a_full_bucket_can_be_emptied(places, seaweed, serve, models):
    with S3Proxy(seaweed.endpoint) as proxy:
        places.flags[-1] = proxy.endpoint
        server = serve(places)
        server.cli("push", models[0], "m")

        def full_until_a_deletion(request):
            if request.method == "POST" and b".segment" in request.body:
                proxy.fault = proxy.forward
            return error(507, "StorageFull") if request.method == "PUT" else proxy.forward(request)

        proxy.fault = full_until_a_deletion
        server.cli("rm", "m", "--purge")
        assert server.objects() == []


def test_a_copy_takes_the_store_only_by_adoption_and_that_can_be_undone(
    places, serve, models, tmp_path
):
    production = serve(places)
    text, token = go_on_past_a_dump(production, places, models)
    known, objects = all_that_is_known(production.cli), production.objects()
    copy = another_catalog(places)
    restore(text, copy)

    for command in ([], ["rebuild"]):
        refused = run_server(
            *command, "--data", tmp_path / "drill", "--listen", "127.0.0.1:0", *copy.flags
        )
        assert refused.returncode == 6
        assert "tensorkeep-server adopt" in refused.stderr
    assert (all_that_is_known(production.cli), production.objects()) == (known, objects)

    adopted = run_server("adopt", "--data", tmp_path / "drill", *copy.flags)
    assert adopted.returncode == 0, adopted.stderr
    # Even before its next probe, the old owner can neither acknowledge nor delete.
    refusal = production.cli.fails(5, "--retry-for", "0", "rm", "team/m", "--all", "--purge")
    assert "belongs to another catalog" in refusal
    wait_until(lambda: not is_ready(production), "the old owner to notice")
    wait_until(lambda: "not ready: the store belongs to another" in production.log(), "the cause")
    assert production.objects() == objects

    successor = serve(copy)
    wait_until(lambda: all_that_is_known(successor.cli) == known, "the old rows to be collected")
    Cli(successor.address, token=token).fails(7, "ls")
    successor.cli("push", models[8], "team/later")

    assert run_server("adopt", "--data", tmp_path / "back", *places.flags).returncode == 0
    wait_until(lambda: is_ready(production) and not is_ready(successor), "the change of owner")
    assert production.cli("pull", "team/later", "-") == models[8].read_bytes()
    assert production.cli.json("ls", "team/m") == known[0]
    production.cli("verify")


@pytest.mark.parametrize("embedded", [True, False], ids=["embedded", "postgresql"])
def test_a_new_server_on_a_live_prefix_is_refused_and_so_is_its_rebuild(
    places, serve, models, tmp_path, embedded
):
    production = serve(places)
    go_on_past_a_dump(production, places, models)
    known = all_that_is_known(production.cli)
    new = another_catalog(places)
    if embedded:
        new.flags = places.store_flags
    flags = ["--data", tmp_path / "new", "--listen", "127.0.0.1:0", *new.flags]
    for command in ([], ["rebuild"]):
        refused = run_server(*command, *flags)
        assert (refused.returncode, "rebuild" in refused.stderr) == (6, False), refused.stderr
    assert all_that_is_known(production.cli) == known

    production.stop()
    assert run_server("adopt", *flags).returncode == 0
    assert all_that_is_known(serve(new, data=tmp_path / "new").cli) == known


def test_a_copy_of_an_embedded_catalog_cannot_take_its_bucket(seaweed, start, models, tmp_path):
    places = Places(None, seaweed)
    production = start(places)
    production.cli("push", models[0], "m@release")
    production.stop()
    copy = shutil.copytree(production.data, tmp_path / "copy")
    assert "adopt" in run_server("--data", copy, "--listen", "127.0.0.1:0", *places.flags).stderr

    # The folder that owns the bucket needs no force to mend its own catalog.
    (production.data / "catalog.db").unlink()
    assert run_server("rebuild", "--data", production.data, *places.flags).returncode == 0
    assert (
        start(places, data=production.data).cli("pull", "m@release", "-") == models[0].read_bytes()
    )


def test_a_new_volume_with_the_same_inodes_cannot_take_a_bucket(seaweed, start, models, tmp_path):
    (tmp_path / "volume").mkdir()
    mount = 'mount -t tmpfs none "$0" && exec "$@"'
    on_new_volume = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        mount,
        tmp_path / "volume",
    ]
    places = Places(None, seaweed)
    production = start(places, data=tmp_path / "volume", under=on_new_volume)
    production.cli("push", models[0], "m")
    production.stop()
    for command in ([], ["rebuild"]):
        flags = ["--data", tmp_path / "volume", "--listen", "127.0.0.1:0", *places.flags]
        assert "belongs to another" in run_server(*command, *flags, under=on_new_volume).stderr


def test_a_copy_of_the_bucket_is_not_served_with_the_originals_catalog(
    places, seaweed, serve, models, tmp_path
):
    production = serve(places)
    production.cli("push", models[0], "m")
    copy = Places(None, seaweed)
    for folder, target in (
        (places.objects, copy.objects),
        (places.objects / ".journal", copy.objects / ".journal"),
    ):
        for each in folder.glob("*"):
            (target / each.name).write_bytes(each.read_bytes())
    copy.flags = places.catalog_flags + copy.store_flags
    refused = run_server("--data", tmp_path / "drill", "--listen", "127.0.0.1:0", *copy.flags)
    assert (refused.returncode, "is a copy of the catalog's own store" in refused.stderr) == (
        6,
        True,
    )

    assert run_server("adopt", "--data", tmp_path / "drill", *copy.flags).returncode == 0
    assert serve(copy).cli("pull", "m", "-") == models[0].read_bytes()
    wait_until(lambda: not is_ready(production), "the old store's server to notice")
