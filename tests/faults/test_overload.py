"""Many `push` processes at once, some of which stall or vanish."""

import os
import random
import signal
import subprocess
import threading
import time
from contextlib import ExitStack

import grpc
import torch

from tests.support.programs import SOAK, Cli, Server, wait_until

WRITERS = 1024 if SOAK else 192
MUTE_STREAMS = 64 if SOAK else 24
LEASE = "60s"


def stall_in_a_write(pb, stub, running):
    """A writer that takes a slot, opens its segment, and answers only pings."""
    manifest = pb.Manifest(blobs=[pb.Blob(dtype=pb.DTYPE_UINT8, shape=[2**23])])
    (begun,) = stub.Begin(iter([pb.BeginRequest(name="mute", manifest=manifest)]))
    released = threading.Event()
    running.callback(released.set)

    def requests():
        yield pb.WriteRequest(upload_id=begun.upload_id, byte_order=pb.BYTE_ORDER_LITTLE)
        released.wait()

    return stub.Write.future(requests())


def start_together(commands, running):
    """At the lowest priority, since they stand for other machines."""
    gate, opener = os.pipe()
    wait_then_run = ["nice", "-n", "19", "sh", "-c", 'read -r _; exec "$@"', "sh"]
    options = {"stdin": gate, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    processes = [subprocess.Popen([*wait_then_run, *command], **options) for command in commands]
    running.callback(lambda: [(process.kill(), process.communicate()) for process in processes])
    os.close(gate)
    os.close(opener)
    return processes


def test_live_writers_finish_and_the_server_returns_to_rest(pb, write, tmp_path):
    path = write({"w": torch.randn(2**21 if SOAK else 2**19)})
    chance = random.Random(1)
    with ExitStack() as running:
        flags = ("--segment-size", "2MiB", "--lease", LEASE)
        server = running.enter_context(Server(tmp_path / "store", *flags))
        tk = Cli(server.address)
        tk("push", path, "warm-up")
        time.sleep(1)
        idle = {what: server.count(what) for what in ("fd", "task")}

        channel = running.enter_context(grpc.insecure_channel(server.address))
        stub = pb.CheckpointServiceStub(channel)
        mute = [stall_in_a_write(pb, stub, running) for _ in range(MUTE_STREAMS)]
        start = time.monotonic()
        pushes = start_together(
            [tk.command("push", path, f"w{i}") for i in range(WRITERS)], running
        )

        # A stopped process keeps its connections open, as a machine that has lost its power does.
        doomed = chance.sample(range(WRITERS), WRITERS // 8)
        signals = {
            f"default/w{i}@1": (pushes[i], [signal.SIGSTOP, signal.SIGKILL][i % 2]) for i in doomed
        }
        live = [push for i, push in enumerate(pushes) if i not in doomed]
        slowest, most_open, struck = 0, 0, []
        while any(push.poll() is None for push in live):
            before = time.monotonic()
            tk("ls")
            slowest = max(slowest, time.monotonic() - before)
            uploads = tk.json("uploads")
            most_open = max(most_open, len(uploads))
            for push, number in filter(None, (signals.pop(u["name"], None) for u in uploads)):
                push.send_signal(number)
                struck.append(push)
            time.sleep(0.2)
        took = time.monotonic() - start

        assert [push.stderr.read() for push in live if push.returncode != 0] == []
        assert len(tk.json("ls", "w")) >= len(live)
        assert struck
        assert any(call.done() and call.code() == grpc.StatusCode.CANCELLED for call in mute)
        peak = server.peak_memory()
        assert peak < 2**30
        tk("verify")

        channel.close()
        if not SOAK:  # Otherwise the server's pings must find them out, which takes 40 seconds.
            for push in struck:
                push.kill()
        wait_until(lambda: server.count("fd") <= idle["fd"], "the descriptors to close")
        # gRPC keeps a few more of its pollers and timers than it started with.
        wait_until(lambda: server.count("task") <= idle["task"] + 3, "the threads to end")
        print(
            f"\n{WRITERS} writers, {len(struck)} stopped or killed, {MUTE_STREAMS} mute streams:",
            f"done in {took:.0f} s, up to {most_open} saves open; peak {peak / 2**20:.0f} MiB;",
            f"slowest ls {slowest:.2f} s; at rest {server.count('fd')} descriptors and",
            f"{server.count('task')} threads, from {idle['fd']} and {idle['task']}",
        )
