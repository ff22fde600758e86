"""Each failure gets one line and its exit code, and leaves the store as it was."""

import json
import signal
import socket
import struct
import subprocess

import pytest
import torch

from tests.support.models import write_large_tensor
from tests.support.programs import Cli, Server, program, wait_until

pytestmark = pytest.mark.quick


def one_tensor(dtype="F32", shape=(2,), size=8):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, 8]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(size)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (one_tensor(size=5), "cut short"),
        (one_tensor(dtype="F128"), 'unknown dtype "F128"'),
        (one_tensor(shape=[2**62 + 2]), "overflows"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<html><body>404</body></html>", "HTML page"),
    ],
    ids=["truncated", "dtype", "overflow", "lfs", "html"],
)
def test_a_bad_file_is_refused_alone_and_in_a_folder(tk, server, tmp_path, content, message):
    path = tmp_path / "in/model.safetensors"
    path.parent.mkdir()
    path.write_bytes(content)
    for command in (["estimate", path], ["push", path, "m"], ["push", path.parent, "m"]):
        error = tk.fails(1, *command)
        assert message in error
        assert str(path) in error
    assert server.objects() == []


def test_only_the_server_can_say_not_found(tk, write, tmp_path):
    assert "has no checkpoint" in tk.fails(3, "pull", "m", tmp_path / "out")
    tk("push", write({"w": torch.ones(1)}), "m")
    for command in (["show", "m@7"], ["rm", "m@tag"], ["cat", "m", "nothing"], ["verify", "n"]):
        tk.fails(3, *command)
    assert "No such file" in tk.fails(1, "push", tmp_path / "missing", "m")
    tk.fails(1, "pull", "m", tmp_path / "model.safetensors/below-a-file")
    assert "device" in tk.fails(1, "pull", "m", "/dev/null")


@pytest.mark.parametrize(
    "arguments",
    ["", "shove", "push x", "ls --wide", "cat m w --byte-order middle", "quota p 1,5G", "estimate"],
)
def test_a_mistyped_command_is_a_usage_error(tk, arguments):
    tk.fails(2, *arguments.split())


def test_no_server_is_an_outage_not_a_missing_checkpoint(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        error = Cli(address).fails(5, "pull", "m", tmp_path / "out")
    assert f"cannot reach the server at {address}" in error


def test_a_save_that_does_not_fit_is_refused_with_both_sizes(write, tmp_path):
    path = write({"w": torch.randn(300_000)})
    with Server(tmp_path / "store", "--capacity", "1 MB") as server:
        tk = Cli(server.address)
        estimate = tk.json("estimate", path, "m")
        assert not estimate["fits"]
        assert estimate["missing_bytes"] == estimate["max_stored_bytes"] - 1_000_000
        assert "NO, by" in tk.text("estimate", path, "m")
        error = tk.fails(4, "push", path, "m")
        assert f"({estimate['max_stored_bytes']} bytes), and 1.00 MB" in error
        assert server.objects() == []


def test_damage_is_reported_and_the_old_output_stays(tk, server, write, tmp_path):
    tk("push", write({"a": torch.randn(1000), "b": torch.randn(1000)}), "m")
    tk("verify")
    (segment,) = server.objects("*.segment")
    rotten = bytearray(segment.read_bytes())
    rotten[5000] ^= 1
    segment.write_bytes(rotten)

    out = tmp_path / "out/m.safetensors"
    out.parent.mkdir()
    out.write_text("from before")
    assert 'tensor "b"' in tk.fails(6, "pull", "m", out)
    assert [path.read_text() for path in out.parent.iterdir()] == ["from before"]
    assert tk.json("verify", "m", code=6)[0]["damaged_blobs"] == ["b"]
    assert "DAMAGED" in tk.text("ls")


def test_a_second_server_on_the_folder_or_the_port_is_refused(server, tmp_path):
    cases = [(tmp_path / "second", server.address, "the port is in use")]
    # Servers may share a spool.
    cases += [] if server.places else [(server.data, "127.0.0.1:0", "in use by another server")]
    for data, listen, message in cases:
        command = [*program("tensorkeep-server"), "--data", data, "--listen", listen]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert result.returncode == 1
        assert result.stderr.count("\n") == 1
        assert message in result.stderr


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "large.safetensors"
    write_large_tensor(path, 2**30)
    yield path
    path.unlink()


def paused_midway(tk, server, *push_arguments):
    """A push that has stored a segment, and is stopped until it gets SIGCONT."""
    before = len(server.objects("*.segment"))
    push = subprocess.Popen(tk.command("--json", "push", *push_arguments), stdout=subprocess.PIPE)
    wait_until(lambda: len(server.objects("*.segment")) > before + 4, "a fifth segment")
    push.send_signal(signal.SIGSTOP)
    return push


def test_a_push_resumes_after_the_server_is_killed(tk, server, large):
    push = paused_midway(tk, server, large, "m")
    server.kill()
    push.send_signal(signal.SIGCONT)
    with Server(server.data, listen=server.address) as restarted:
        pushed = json.loads(push.communicate()[0])
        assert pushed["sent_bytes"] <= large.stat().st_size + 4 * 2**26
        if server.places:
            # Servers that share a store leave a cut-off segment to the collector.
            wait_until(lambda: len(restarted.objects("*.segment")) <= 17, "the collector")
        assert len(restarted.objects("*.segment")) == 17
        with subprocess.Popen(tk.command("pull", "m", "-"), stdout=subprocess.PIPE) as pull:
            subprocess.run(["cmp", "-", large], stdin=pull.stdout, check=True)


def test_a_killed_push_leaves_the_previous_checkpoint_latest(tk, server, large, write):
    tk("push", write({"w": torch.ones(1)}), "m")
    before = server.objects()
    push = paused_midway(tk, server, large, "m")
    push.kill()
    push.communicate()
    assert tk.json("show", "m")["name"] == "default/m@1"

    (upload,) = tk.json("uploads")
    assert (upload["name"], upload["behind"]) == ("default/m@2", [0])
    assert "writer 0" in tk.text("uploads")
    tk("uploads", "--abort", upload["id"])
    wait_until(lambda: server.objects() == before, "the upload's objects to go")


def test_an_interrupted_push_aborts_its_upload(tk, server, large):
    push = paused_midway(tk, server, large, "m")
    push.terminate()
    push.send_signal(signal.SIGCONT)
    push.communicate()
    assert push.returncode == 128 + signal.SIGTERM
    assert tk.json("uploads") == tk.json("ls") == []
    wait_until(lambda: server.objects() == [], "the upload's objects to go")
