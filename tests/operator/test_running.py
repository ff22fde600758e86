"""Logs, draining and readiness."""

import json
import queue

import grpc
import pytest
import torch
import xxhash
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.programs import Cli, Server, wait_until
from tests.support.secured import get


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "store", "--http", "127.0.0.1:0", "--log-format", "json") as running:
        yield running


def is_ready(server):
    return get(server.url + "/readyz")[0] == 200


def test_each_line_of_a_json_log_has_its_calls_id(pb, stub, server):
    with pytest.raises(grpc.RpcError) as refused:
        list(stub.Delete(pb.DeleteRequest(name='a"\n{\x1b')))
    request = dict(refused.value.trailing_metadata())["tensorkeep-request"]
    lines = [json.loads(line) for line in server.log().splitlines()]
    audit, outcome = (line for line in lines if line.get("request") == request)
    assert (audit["level"], outcome["level"]) == ("audit", "info")
    assert outcome["message"].startswith(r'Delete: the run "a"\x0a{\x1b"')


def test_sigterm_lets_a_running_write_finish(pb, stub, server):
    manifest = pb.Manifest(blobs=[pb.Blob(dtype=pb.DTYPE_UINT8, shape=[3])])
    (begun,) = stub.Begin(iter([pb.BeginRequest(name="m", manifest=manifest)]))
    requests = queue.Queue()
    requests.put(pb.WriteRequest(upload_id=begun.upload_id, byte_order=pb.BYTE_ORDER_LITTLE))
    write = stub.Write.future(iter(requests.get, None))
    wait_until(lambda: server.objects("*.segment"), "the write to begin")

    server.process.terminate()
    wait_until(lambda: not is_ready(server), "it to say that it is stopping")
    Cli(server.address).fails(5, "ls")
    requests.put(pb.WriteRequest(checksums=xxhash.xxh3_128_digest(b"abc"), data=b"abc"))
    requests.put(None)
    assert write.code() == grpc.StatusCode.OK
    assert server.process.wait() == 0


def test_readiness_follows_the_store(tk, channel, server, write):
    def serving():
        request = health_pb2.HealthCheckRequest(service="tensorkeep.v1.CheckpointService")
        status = health_pb2_grpc.HealthStub(channel).Check(request).status
        return status == health_pb2.HealthCheckResponse.SERVING

    assert (is_ready(server), serving()) == (True, True)
    objects = (server.data / "objects").rename(server.data / "away")
    wait_until(lambda: not is_ready(server) and not serving(), "it to miss its folder")
    assert get(server.url + "/healthz")[0] == 200
    assert "tensorkeep_ready 0" in get(server.url + "/metrics")[1]
    objects.rename(server.data / "objects")
    wait_until(lambda: is_ready(server) and serving(), "it to find the folder")
    tk("push", write({"w": torch.ones(1)}), "m")


def test_without_tokens_the_page_answers_only_to_loopback_names_and_only_reads(server):
    assert get(server.url + "/api/runs", {"Host": "localhost:7471"})[0] == 200
    assert get(server.url + "/api/runs", {"Host": "rebound.example"})[0] == 403
    assert get(server.url + "/api/runs", method="DELETE")[0] == 405
