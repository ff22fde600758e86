"""A big-endian client that knows only the .proto files and docs/protocol.md."""

import numpy as np
import pytest
import xxhash
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.support.stubs import refusal

pytestmark = pytest.mark.quick

SERVICE = "tensorkeep.v1.CheckpointService"


def big_endian_arrays():
    random = np.random.default_rng(0)
    return [
        random.standard_normal((700, 900)).astype(">f4"),
        random.integers(-(2**62), 2**62, 11).astype(">i8"),
        np.array([1 + 2j], ">c8"),
    ]


def manifest_of(pb, arrays, shards=()):
    dtypes = [getattr(pb, f"DTYPE_{array.dtype.name.upper()}") for array in arrays]
    blobs = [pb.Blob(name=f"t{i}", dtype=dtypes[i], shape=a.shape) for i, a in enumerate(arrays)]
    return pb.Manifest(blobs=blobs, shards=shards)


def begin(pb, stub, manifest, **fields):
    responses = list(stub.Begin(iter([pb.BeginRequest(name="py", manifest=manifest, **fields)])))
    return responses[0].upload_id, [s for response in responses for s in response.segments]


def write_requests(pb, upload_id, segment, arrays):
    yield pb.WriteRequest(upload_id=upload_id, segment=segment.number, byte_order=pb.BYTE_ORDER_BIG)
    for piece in segment.pieces:
        where = piece.slice
        box = zip(where.box.offset, where.box.shape, strict=True)
        shard = arrays[where.blob][tuple(slice(start, start + size) for start, size in box)]
        data = shard.tobytes()[where.offset : where.offset + where.size]
        for at in range(0, len(data), piece.chunk_size):
            chunk = data[at : at + piece.chunk_size]
            yield pb.WriteRequest(checksums=xxhash.xxh3_128_digest(chunk), data=chunk)


def read(pb, stub, checkpoint_id, order, *slices):
    data = b""
    for response in stub.Read(
        pb.ReadRequest(checkpoint_id=checkpoint_id, byte_order=order, slices=slices)
    ):
        assert xxhash.xxh3_128_digest(response.data) == response.checksum
        data += response.data
    return data


def test_a_generated_stub_saves_and_loads_as_a_big_endian_client(pb, stub, tk):
    arrays = big_endian_arrays()
    shards = [
        pb.Shard(blob=0, offset=[0, 0], shape=[700, 500], writer=0),
        pb.Shard(blob=0, offset=[0, 500], shape=[700, 400], writer=1),
    ]
    manifest = manifest_of(pb, arrays, shards)
    parts = [pb.Manifest(blobs=manifest.blobs), pb.Manifest(shards=shards)]
    (estimate,) = stub.Estimate(pb.EstimateRequest(manifest=part) for part in parts)
    assert [sizes.logical_bytes for sizes in estimate.blobs] == [a.nbytes for a in arrays]

    upload_id, segments = begin(pb, stub, manifest, key="k")
    assert begin(pb, stub, manifest, key="k") == (upload_id, segments)
    for _repeat in range(2):
        stub.Write(write_requests(pb, upload_id, segments[1], arrays))
    (missing,) = stub.ListMissing(pb.ListMissingRequest(upload_id=upload_id))
    assert list(missing.segments) == segments[:1]
    stub.Write(write_requests(pb, upload_id, segments[0], arrays))
    info = stub.Commit(pb.CommitRequest(upload_id=upload_id)).checkpoint
    assert info.stored_bytes == estimate.total.max_stored_bytes

    (opened,) = stub.Open(pb.OpenRequest(name="py"))
    assert opened.manifest == manifest
    everything = [pb.Slice(blob=i) for i in range(len(arrays))]
    assert read(pb, stub, info.id, pb.BYTE_ORDER_BIG, *everything) == b"".join(
        a.tobytes() for a in arrays
    )
    across = pb.Slice(box=pb.Box(offset=[5, 490], shape=[600, 20]), dtype=pb.DTYPE_FLOAT16)
    expected = arrays[0][5:605, 490:510].astype("<f2").tobytes()
    assert read(pb, stub, info.id, pb.BYTE_ORDER_LITTLE, across) == expected
    assert "no byte order" in refusal(read, pb, stub, info.id, pb.BYTE_ORDER_UNSPECIFIED, across)
    stub.Close(pb.CloseRequest(lease_id=opened.lease_id))

    assert np.frombuffer(tk("cat", "py", "t2"), "<c8") == [1 + 2j]
    assert [c.name for page in stub.List(pb.ListRequest()) for c in page.checkpoints] == [
        "default/py@1"
    ]
    (deleted,) = stub.Delete(pb.DeleteRequest(name="py@1"))
    assert deleted.freed_bytes == info.stored_bytes


def test_a_bad_manifest_is_refused_before_anything_is_stored(pb, stub, server):
    def cut(*ranges):
        shards = [pb.Shard(offset=[start], shape=[size]) for start, size in ranges]
        return manifest_of(pb, [np.zeros(10, ">f4")], shards)

    for manifest, message in [
        (cut((0, 6), (5, 5)), "overlap"),
        (cut((0, 4), (5, 5)), "leave a gap"),
        (pb.Manifest(blobs=[pb.Blob(dtype=99)]), "unknown dtype 99"),
        (pb.Manifest(blobs=[pb.Blob(dtype=pb.DTYPE_INT64, shape=[2**61])]), "overflows"),
    ]:
        error = refusal(begin, pb, stub, manifest)
        assert error.startswith("INVALID_ARGUMENT")
        assert message in error
    assert server.objects() == []


def test_a_bad_write_stores_nothing_and_can_be_made_again(pb, stub, server):
    arrays = big_endian_arrays()
    upload_id, (segment,) = begin(pb, stub, manifest_of(pb, arrays))
    good = list(write_requests(pb, upload_id, segment, arrays))

    def changed(index, **fields):
        message = pb.WriteRequest()
        message.CopyFrom(good[index])
        for field, value in fields.items():
            setattr(message, field, value)
        return [*good[:index], message, *good[index + 1 :]]

    for requests, expected in [
        (changed(0, byte_order=0), "INVALID_ARGUMENT: no byte order"),
        (changed(0, segment=1), "INVALID_ARGUMENT: there is no segment 1"),
        (changed(0, upload_id="nobody's"), "NOT_FOUND"),
        (changed(2, checksums=bytes(16)), 'DATA_LOSS: tensor "t0": chunk 1'),
        (changed(2, checksums=b""), "INVALID_ARGUMENT: chunk 1 came without"),
        (changed(2, data=good[2].data[:-4]), "INVALID_ARGUMENT: chunk 1 has 1048576 bytes"),
        (good[:-1], "INVALID_ARGUMENT: segment 0 has 5 chunks"),
        ([*good, good[-1]], "INVALID_ARGUMENT: there is more data"),
    ]:
        assert refusal(stub.Write, iter(requests)).startswith(expected)
        assert server.objects("*.segment") == []
        assert "lacks 1" in refusal(stub.Commit, pb.CommitRequest(upload_id=upload_id))

    stub.Write(iter(good))
    for _repeat in range(2):
        stub.Abort(pb.AbortRequest(upload_id=upload_id))
    assert server.objects() == []


def test_health_and_reflection_are_on_and_every_call_is_served(channel):
    for service in ("", SERVICE):
        answer = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
        assert answer.status == health_pb2.HealthCheckResponse.SERVING

    reflection = ProtoReflectionDescriptorDatabase(channel)
    assert SERVICE in reflection.get_services()
    (service,) = reflection.FindFileContainingSymbol(SERVICE).service
    assert len(service.method) > 10
    for method in service.method:
        call = channel.stream_stream(f"/{SERVICE}/{method.name}")
        if method.name == "Backup":  # Its requests are only a list, which may be empty.
            assert list(call(iter([])))
        else:
            assert refusal(list, call(iter([]))).startswith("INVALID_ARGUMENT"), method.name
