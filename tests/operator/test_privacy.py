"""A second Unix user tries every route and every file."""

import os
import pwd
import shutil
import socket
import stat
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
import torch

import tensorkeep
from tests.support.forwarder import Forwarder
from tests.support.programs import Cli, Listener, Server, program
from tests.support.secured import ADMIN, ADMIN_FLAGS, get

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be a second user")

HTTP = ("--http", "127.0.0.1:0")
ROUTES = ("/", "/page.js", "/healthz", "/readyz", "/metrics", "/missing")
ROUTES += tuple(
    f"/api/{name}"
    for name in ("space", "runs", "checkpoints", "checkpoint", "trash", "uploads", "forecast")
)


def as_user(name):
    user = pwd.getpwnam(name)
    return ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]


@pytest.fixture
def shared():
    """A folder that everyone can reach, with the programs in it."""
    old_umask = os.umask(0o022)
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        for each in ("tensorkeep", "tensorkeep-server"):
            shutil.copy(*program(each), name)
        yield Path(name)
    os.umask(old_umask)


def run_as(user, *command):
    return subprocess.run([*as_user(user), *command], capture_output=True, text=True, cwd="/")


def status_for(user, url):
    flags = ["--silent", "--noproxy", "*", "--output", "/dev/null", "--write-out", "%{http_code}"]
    return int(run_as(user, "curl", *flags, url).stdout)


@contextmanager
def through_socket_of(user, address):
    """An address that leads to `address` through a socket that the user owns."""

    def connect(host_and_port):
        os.seteuid(pwd.getpwnam(user).pw_uid)
        try:
            connection = socket.socket()
        finally:
            os.seteuid(0)
        connection.connect(host_and_port)
        return connection

    with Forwarder(address, connect) as forwarder:
        yield forwarder.address


def readable_by(user, folder):
    """By their full paths, which the user is taken to know."""
    paths = [folder, *folder.rglob("*")]
    assert len(paths) > 4
    return [path for path in paths if run_as(user, "test", "-r", path).returncode == 0]


@pytest.mark.parametrize("arch", ["x86", "s390x"])
def test_a_server_without_tokens_refuses_another_user_on_every_route(shared, write, pb, arch):
    with Server(shared / "store", *HTTP, arch=arch) as server:
        Cli(server.address)("push", write({"w": torch.randn(9)}), "m")
        refused = run_as("nobody", shared / "tensorkeep", "--server", server.address, "rm", "m")
        assert (refused.returncode, "only its own Unix user" in refused.stderr) == (7, True)
        assert {status_for("nobody", server.url + route) for route in ROUTES} == {403}
        assert get(server.url + "/metrics")[0] == 200

        with (
            through_socket_of("nobody", server.address) as address,
            grpc.insecure_channel(address) as channel,
        ):
            for method in pb.DESCRIPTOR.services_by_name["CheckpointService"].methods:
                call = channel.stream_stream(f"/tensorkeep.v1.CheckpointService/{method.name}")
                with pytest.raises(grpc.RpcError) as error:
                    list(call(iter([b""]), wait_for_ready=True))
                assert error.value.code() == grpc.StatusCode.PERMISSION_DENIED, method.name
        assert len(Cli(server.address).json("ls")) == 1


def test_the_server_that_python_starts_is_private_too(shared):
    with tensorkeep.serve(shared / "store") as server:
        tensorkeep.save({"w": torch.randn(9)}, "m", server=server.address)
        assert (
            run_as("nobody", shared / "tensorkeep", "--server", server.address, "ls").returncode
            == 7
        )
        assert readable_by("nobody", shared / "store") == []


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_it_answers_its_own_user_and_root(shared, host):
    (shared / "store").mkdir()
    shutil.chown(shared / "store", "daemon")
    command = [*as_user("daemon"), shared / "tensorkeep-server", "--data", shared / "store"]
    with Listener([*command, "--listen", f"{host}:0"]) as server:
        ls = [shared / "tensorkeep", "--server", server.address, "ls"]
        codes = {user: run_as(user, *ls).returncode for user in ("daemon", "root", "nobody")}
        assert codes == {"daemon": 0, "root": 0, "nobody": 7}


@pytest.mark.parametrize("flags", [("--insecure",), ADMIN_FLAGS], ids=["insecure", "tokens"])
def test_tokens_or_insecure_admit_others(shared, flags):
    with Server(shared / "store", *HTTP, *flags) as server:
        ls = [
            "env",
            f"TENSORKEEP_TOKEN={ADMIN}",
            shared / "tensorkeep",
            "--server",
            server.address,
            "ls",
        ]
        assert run_as("nobody", *ls).returncode == 0
        assert status_for("nobody", server.url + "/healthz") == 200


def test_a_store_that_was_open_is_closed_and_so_is_its_backup(shared):
    store = shutil.copytree(Path(__file__).parents[1] / "stored/version-1", shared / "store")
    subprocess.run(["chmod", "-R", "a+rX", store], check=True)
    assert readable_by("nobody", store)
    with Server(store, *ADMIN_FLAGS) as server:
        Cli(server.address, token=ADMIN)("backup", shared / "backup")
    for folder in (store, shared / "backup"):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert readable_by("nobody", folder) == []


def test_a_store_in_a_volume_that_its_server_cannot_close_is_closed_within(shared, write):
    (shared / "volume").mkdir(mode=0o777)
    (shared / "volume").chmod(0o777)
    command = [*as_user("daemon"), shared / "tensorkeep-server", "--data", shared / "volume"]
    with Listener([*command, "--listen", "127.0.0.1:0"]) as server:
        Cli(server.address)("push", write({"w": torch.randn(9)}), "m")
        assert readable_by("nobody", shared / "volume") == [shared / "volume"]


def test_a_pull_does_not_open_a_replaced_file_to_another_group(tk, write, tmp_path):
    tk("push", write({"w": torch.randn(9)}), "m")
    out = write({}, "out.safetensors")
    shutil.chown(out, group="daemon")
    out.chmod(0o640)
    tk("pull", "m", out)
    assert (out.group(), stat.S_IMODE(out.stat().st_mode)) == ("root", 0o600)
