"""Each limit of docs/protocol.md, met and then exceeded by one, in a server under caps."""

import itertools
import json

import grpc
import pytest
import torch

from tests.support.programs import Server
from tests.support.stubs import refusal

# Threads' stacks and heaps count towards the cap on memory, touched or not.
CAPS = ("prlimit", f"--data={2**30}", "--cpu=20")


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "store", "--log-level", "debug", under=CAPS) as running:
        yield running


def estimate(pb, stub, parts, name="p/r"):
    """Estimate checks all that Begin does, but needs no room."""
    return list(stub.Estimate(pb.EstimateRequest(name=name, manifest=part) for part in parts))


def manifests(pb):
    def blob(**fields):
        return pb.Blob(dtype=pb.DTYPE_UINT8, **fields)

    def one(**fields):
        return pb.Manifest(blobs=[blob(**fields)])

    def viewed(size):
        view = pb.View(name="v", dtype=pb.DTYPE_UINT8, shape=[size - 1], strides=[0])
        return pb.Manifest(blobs=[blob(shape=[1])], views=[view])

    def nested(depth):
        return pb.Manifest(state=[*[pb.StateNode(list=1)] * (depth - 1), pb.StateNode()])

    return {
        "blob name": (1024, "1024", lambda n: one(name="n" * n)),
        "file path": (1024, "1024", lambda n: pb.Manifest(files=[pb.File(path="n" * n)])),
        "rank": (32, "32", lambda n: one(shape=[1] * n)),
        "depth": (64, "64", nested),
        "writers": (
            4096,
            "4096",
            lambda n: pb.Manifest(blobs=[blob()], shards=[pb.Shard(writer=n - 1)]),
        ),
        "size": (2**46, "64 TiB", lambda n: one(shape=[n])),
        "views expanded": (2**46, "64 TiB", viewed),
        "state value": (
            2**21,
            "2097152",
            lambda n: pb.Manifest(state=[pb.StateNode(bytes_value=bytes(n))]),
        ),
    }


def test_a_manifest_may_reach_each_limit_and_no_further(pb, stub, server):
    for what, (limit, named, make) in manifests(pb).items():
        assert estimate(pb, stub, [make(limit)]), what
        request = pb.BeginRequest(name="r", manifest=make(limit + 1))
        error = refusal(list, stub.Begin(iter([request])))
        assert error.startswith("INVALID_ARGUMENT"), what
        assert named in error, what
    assert server.objects() == []


@pytest.mark.parametrize("form", ["{}/r", "p/{}", "p/r@{}"])
def test_a_word_of_a_name_may_have_128_bytes(pb, stub, form):
    assert estimate(pb, stub, [pb.Manifest()], form.format("w" * 128))
    assert "the limit is 128" in refusal(
        estimate, pb, stub, [pb.Manifest()], form.format("w" * 129)
    )


@pytest.mark.parametrize(
    ("field", "limit"),
    [
        ("blobs", 2**20),
        ("views", 2**20),
        ("files", 2**20),
        ("shards", 2**23),
        ("state", 2**23),
        ("file_ranges", 2**23),
    ],
)
def test_a_list_past_its_limit_is_refused_before_it_ends(pb, stub, server, field, limit):
    part = pb.Manifest(**{field: [{}] * 2**16})
    # After the one too many, the stream goes on for ever without any more.
    parts = itertools.chain(
        [part] * (limit // 2**16), [pb.Manifest(**{field: [{}]})], itertools.repeat(pb.Manifest())
    )
    assert f"than the limit of {limit}" in refusal(estimate, pb, stub, parts)
    assert server.peak_memory() < 2**28


def test_a_message_may_have_4_mib(pb, stub):
    def of_size(size):
        request = pb.RenewRequest(id="x" * (size - 5))
        assert request.ByteSize() == size
        return request

    assert refusal(stub.Renew, of_size(2**22)).startswith("NOT_FOUND")
    assert "larger than max" in refusal(stub.Renew, of_size(2**22 + 1))


HOSTILE = "a\x1b]0;owned\x07\r\nforged\x7f\x9b\u202e"


def is_raw(text):
    return any(character in text for character in "\x1b\x07\r\x7f\x9b\u202e") or "\nforged" in text


def test_control_characters_in_any_request_stay_out_of_the_log(pb, stub, server):
    service = pb.DESCRIPTOR.services_by_name["CheckpointService"]
    for method in service.methods:
        for field in method.input_type.fields:
            if field.type != field.TYPE_STRING:
                continue
            value = [HOSTILE] if field.is_repeated else HOSTILE
            request = getattr(pb, method.input_type.name)(**{field.name: value})
            try:
                answer = getattr(stub, method.name)(
                    iter([request]) if method.client_streaming else request
                )
                list(answer if method.server_streaming else [])
            except grpc.RpcError as error:
                assert not is_raw(error.details()), (method.name, field.name)  # noqa: PT017
    assert r"a\x1b]0;owned" in server.log()
    assert not is_raw(server.log())


def test_control_characters_in_a_tensors_name_stay_off_the_terminal(tk, server, write, tmp_path):
    path = write({HOSTILE: torch.tensor([float("nan")] * 9)}, f"{HOSTILE}/{HOSTILE}.safetensors")
    tk("push", path.parent, "m")
    tk("push", write({HOSTILE: torch.ones(2)}), "m")
    outputs = [
        tk.output(*command)
        for command in (["estimate", path], ["ls"], ["show", "m@1"], ["diff", "m@1", "m@2"])
    ]
    for segment in server.objects("*.segment"):
        segment.write_bytes(bytes(8) + segment.read_bytes()[8:])
    outputs += [
        tk.output(*command)
        for command in (
            ["verify"],
            ["show", "m@2"],
            ["cat", "m", HOSTILE],
            ["cat", "m", HOSTILE * 2],
            ["pull", "m", tmp_path / "out.npz"],
            ["tag", "m", HOSTILE],
            ["metric", "m", f"{HOSTILE}=1"],
            [HOSTILE],
        )
    ]
    for output in [*outputs, server.log()]:
        assert r"a\x1b]0;owned" in output
        assert not is_raw(output)
    as_json = tk.text("--json", "show", "m")
    assert json.loads(as_json)["blobs"][0]["name"] == HOSTILE
    assert not is_raw(as_json)
