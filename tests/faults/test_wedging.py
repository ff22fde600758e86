"""Clients and accidents that could leave a server alive and of no use."""

import contextlib
import signal
import socket
import subprocess
import threading
import time
from urllib.parse import urlsplit

import grpc
import pytest
import torch

from tests.support.forwarder import Forwarder
from tests.support.programs import Cli, Server, wait_until
from tests.support.secured import get

HTTP = ("--http", "127.0.0.1:0")
FEW_DESCRIPTORS = ["prlimit", "--nofile=256:256"]


def connect(address):
    host, port = address.rsplit(":", 1)
    return socket.create_connection((host, int(port)))


def test_idle_clients_cannot_use_up_the_descriptors(tmp_path, write, pb):
    path = write({"w": torch.randn(2**18)})
    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    with (
        Server(tmp_path / "store", under=FEW_DESCRIPTORS) as server,
        contextlib.ExitStack() as held,
    ):
        channels = [
            held.enter_context(grpc.insecure_channel(server.address, own_connection))
            for _ in range(300)
        ]
        calls = [
            pb.CheckpointServiceStub(channel).GetServerInfo.future(
                pb.GetServerInfoRequest(), wait_for_ready=True
            )
            for channel in channels
        ]
        assert all(call.result(timeout=120).version for call in calls)
        tk = Cli(server.address)
        tk("push", path, "m")
        assert tk("pull", "m", "-") == path.read_bytes()


def test_a_server_that_is_out_of_descriptors_says_so_and_recovers(tmp_path, write):
    with Server(tmp_path / "store", *HTTP, under=FEW_DESCRIPTORS) as server:
        with contextlib.ExitStack() as held:
            for _ in range(300):
                held.enter_context(connect(server.address))
            wait_until(lambda: get(server.url + "/readyz")[0] == 503, "the probe to fail")
            wait_until(lambda: "not ready: new clients have to wait" in server.log(), "the cause")
        wait_until(lambda: get(server.url + "/readyz")[0] == 200, "the server to recover")
        Cli(server.address)("push", write({"w": torch.randn(9)}), "m")


@pytest.mark.parametrize("count", [8, 70])
def test_slow_http_clients_hold_up_neither_the_probes_nor_a_stop(tmp_path, count):
    done = threading.Event()

    def trickle(address):
        with contextlib.suppress(OSError), connect(address) as connection:
            connection.sendall(b"GET /healthz HTTP/1.1\r\nSlow: ")
            while not done.wait(0.5):
                connection.sendall(b"x")

    with Server(tmp_path / "store", *HTTP) as server:
        before = server.count("fd")
        for _ in range(count):
            threading.Thread(target=trickle, args=[urlsplit(server.url).netloc]).start()
        try:
            wait_until(lambda: server.count("fd") >= before + 8, "the slow clients")
            assert get(server.url + "/healthz")[0] == 200
            server.process.terminate()
            assert server.process.wait(timeout=25) == 0
        finally:
            done.set()


def test_a_lease_runs_only_while_the_server_does(tmp_path, pb):
    with (
        Server(tmp_path / "store", "--lease", "3s") as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        stub = pb.CheckpointServiceStub(channel)
        live, dead = (next(stub.Begin(iter([pb.BeginRequest(name=run)]))).upload_id for run in "ab")
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(4)
        server.process.send_signal(signal.SIGCONT)
        # The server's own jobs get their turn before the client does.
        time.sleep(1.2)

        def only_the_dead_one_has_ended():
            stub.Renew(pb.RenewRequest(id=live))
            return dead not in [
                each.upload_id for each in stub.ListUploads(pb.ListUploadsRequest())
            ]

        wait_until(only_the_dead_one_has_ended, "the other lease to run out")
        stub.Commit(pb.CommitRequest(upload_id=live))


def test_a_killed_push_goes_on_where_it_stopped(tmp_path, write):
    path = write({"w": torch.randn(2**24)})
    size = path.stat().st_size
    with Server(tmp_path / "store", "--segment-size", "1MiB") as server:
        tk = Cli(server.address)
        tk("quota", "default", size * 3 // 2)
        with Forwarder(server.address, most_bytes=size // 2) as narrow:
            push = subprocess.Popen(Cli(narrow.address).command("push", path, "m"))
            wait_until(lambda: len(server.objects("*.segment")) > 24, "half of the push")
            push.kill()
            push.wait()
        assert tk.json("push", path, "m")["sent_bytes"] < size * 3 // 4
        assert [each["name"] for each in tk.json("ls")] == ["default/m@1"]
        assert tk("pull", "m", "-") == path.read_bytes()
