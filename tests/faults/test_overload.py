"""Many writers, each a process, at once, some of which stall or vanish."""

import os
import resource
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path

import grpc
import pytest

from tests.support.programs import SOAK, Cli, Relay, Server, program, wait_until

pytestmark = pytest.mark.slow

WRITERS = 1024 if SOAK else 192
MUTE_STREAMS = 64 if SOAK else 24
SEGMENT_MIB = 4 if SOAK else 1


def stall_in_writes(pb, stub, running):
    """Writers that take a slot, open their segment, and answer only pings."""
    manifest = pb.Manifest(blobs=[pb.Blob(dtype=pb.DTYPE_UINT8, shape=[2**23])])
    (begun,) = stub.Begin(iter([pb.BeginRequest(name="mute", manifest=manifest)]))
    released = threading.Event()
    running.callback(released.set)

    def requests():
        yield pb.WriteRequest(upload_id=begun.upload_id, byte_order=pb.BYTE_ORDER_LITTLE)
        released.wait()

    return [stub.Write.future(requests()) for _ in range(MUTE_STREAMS)]


def start_together(address, running):
    """They stand for other machines, so they get only the time that nothing else wants."""
    gate, opener = os.pipe()
    writers = {}
    running.callback(lambda: [(writer.kill(), writer.communicate()) for writer in writers.values()])
    for name in (f"default/w{i}@1" for i in range(WRITERS)):
        job = [*program("tensorkeep-job"), address, "once", name, str(4 * SEGMENT_MIB)]
        command = ["chrt", "--idle", "0", *job]
        writers[name] = subprocess.Popen(command, stdin=gate, stdout=subprocess.PIPE)
    for writer in writers.values():
        assert writer.stdout.readline() == b"ready\n"
        os.set_blocking(writer.stdout.fileno(), False)
    os.close(gate)
    os.close(opener)
    return writers


def seconds_to_list(tk):
    """Timed within a session of its own, since this process shares the writers' turns."""
    timed = ["setsid", "/usr/bin/time", "--format=%e", *tk.command("ls")]
    return float(subprocess.run(timed, capture_output=True, check=True).stderr)


def threads_of(server):
    """Counts them by name. Ours have the program's, and those that serve calls have gRPC's."""
    names = Counter()
    for path in Path(f"/proc/{server.process.pid}/task").glob("*/comm"):
        with suppress(FileNotFoundError, ProcessLookupError):
            names[path.read_text().strip()] += 1
    return names


def are_at_rest(threads, idle):
    """gRPC may keep two pollers for each that it starts with, and keeps the timer threads that it
    has added. A thread left for each writer would be far over these bounds."""
    ours, pollers = "tensorkeep-serv", "grpcpp_sync_ser"
    assert idle.keys() >= {ours, pollers}
    return (
        threads[ours] <= idle[ours]
        and threads[pollers] <= 2 * idle[pollers]
        and threads.total() <= 2 * idle.total()
    )


def link_to(server, round_trip_ms, running):
    """Returns the address of a relay, which needs two descriptors for each connection."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    running.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    return running.enter_context(Relay(server, round_trip_ms, under=["setsid"])).address


@pytest.mark.parametrize("round_trip_ms", [None, 0, 50, 200] if SOAK else [None, 50])
def test_live_writers_finish_and_the_server_returns_to_rest(
    pb, tmp_path, monkeypatch, round_trip_ms
):
    """A round trip of None stands for shared memory."""
    monkeypatch.setenv("TENSORKEEP_TRANSPORT", "auto" if round_trip_ms is None else "grpc")
    with ExitStack() as running:
        running.callback(shutil.rmtree, tmp_path / "store")
        flags = ("--segment-size", f"{SEGMENT_MIB}MiB")
        # The kernel shares the processors out by session, so the server gets its own.
        server = running.enter_context(Server(tmp_path / "store", *flags, under=["setsid"]))
        tk = Cli(server.address)
        idle_descriptors, idle_threads = server.count("fd"), threads_of(server)

        channel = running.enter_context(grpc.insecure_channel(server.address))
        stub = pb.CheckpointServiceStub(channel)
        mute = stall_in_writes(pb, stub, running)
        address = link_to(server, round_trip_ms, running) if round_trip_ms else server.address
        writers = start_together(address, running)
        start = time.monotonic()

        # A stopped process keeps its connections open, as a machine that has lost its power does.
        fates = dict(zip(list(writers)[::8], cycle([signal.SIGSTOP, signal.SIGKILL])))
        waiting, struck = set(writers), set()
        slowest = most_open = 0
        while waiting:
            slowest = max(slowest, seconds_to_list(tk))
            uploads = {upload["name"] for upload in tk.json("uploads")}
            most_open = max(most_open, len(uploads))
            for name in uploads & waiting & fates.keys():
                writers[name].send_signal(fates[name])
                struck.add(name)
            said = {name: writers[name].stdout.read() for name in waiting - struck}
            assert set(said.values()) <= {None, b"saved\n"}
            waiting = {name for name, line in said.items() if line is None}
            time.sleep(0.1)
        took = time.monotonic() - start

        assert {info["name"] for info in tk.json("ls")} >= writers.keys() - struck
        assert struck
        assert any(call.done() and call.code() == grpc.StatusCode.CANCELLED for call in mute)
        peak = server.peak_memory()
        assert peak < 2**30
        tk("verify")

        channel.close()
        # In the long form, the server's pings must find out the stopped ones, which takes 40 s.
        for name in writers.keys() - (struck if SOAK else set()):
            writers[name].kill()
        wait_until(lambda: server.count("fd") <= idle_descriptors, "the descriptors to close")
        wait_until(lambda: are_at_rest(threads_of(server), idle_threads), "the threads to end")
        link = "shared memory" if round_trip_ms is None else f"sockets, {round_trip_ms} ms away"
        print(
            f"\n{WRITERS} writers through {link};",
            f"{len(struck)} stopped or killed, {MUTE_STREAMS} mute streams:",
            f"done in {took:.0f} s, up to {most_open} saves open; peak {peak / 2**20:.0f} MiB;",
            f"slowest ls {slowest:.2f} s; at rest {server.count('fd')} descriptors and",
            f"{server.count('task')} threads, from {idle_descriptors} and {idle_threads.total()}",
        )
