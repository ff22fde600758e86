"""A file system that something else has filled to its last block."""

import contextlib
import subprocess
from pathlib import Path

import pytest
import torch

from tests.support.programs import Cli, Server


@pytest.fixture
def small_disk(tmp_path):
    """A tmpfs in namespaces of its own: a prefix for commands, and its path there and here."""
    mount = tmp_path / "disk"
    mount.mkdir()
    script = 'mount -t tmpfs -o size=48m none "$0" && echo && read -r _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, mount]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield enter, mount, Path(f"/proc/{holder.pid}/root{mount}")


def fill(path):
    with path.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space left"):  # noqa: PT012
        while True:
            file.write(bytes(4096))


def test_reads_and_rm_work_and_saves_resume_once_there_is_room(small_disk, write):
    enter, mount, seen_from_here = small_disk
    filler = seen_from_here / "filler"
    path = write({"w": torch.randn(2**20)})
    with contextlib.ExitStack() as running:
        server = running.enter_context(Server(mount / "store", under=enter))
        tk = Cli(server.address)
        for _ in range(5):
            tk("push", path, "m", "--no-reuse")

        # A clean stop takes the catalog's log away, so that the next start must find room for one.
        server.stop()
        fill(filler)
        running.enter_context(Server(mount / "store", listen=server.address, under=enter))
        assert "free space on the server's disk" in tk.fails(4, "push", path, "m")
        for _ in range(60):
            fill(filler)
            assert tk("pull", "m", "-") == path.read_bytes()
        tk("verify")
        fill(filler)
        tk("rm", "m@1")
        fill(filler)
        tk("rm", "m@2")
        tk("rm", "m@3")
        tk("rm", "m@4")

        tk("push", path, "m", "--no-reuse")
        assert [info["name"] for info in tk.json("ls")] == ["default/m@5", "default/m@6"]
        tk("verify")
