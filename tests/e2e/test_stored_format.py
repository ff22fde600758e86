"""Reads a store by the letter of docs/stored-format.md, with none of Tensorkeep's code."""

import struct

import numpy as np
import pytest
import torch
import xxhash
import zstandard

from tests.e2e.tensors import bytes_of

pytestmark = pytest.mark.quick

MIB = 2**20
DTYPE_FLOAT32 = 12


def checksum(*parts):
    return xxhash.xxh3_128_digest(b"".join(parts))


def numbers(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def sum_of(hashes):
    return (sum(int.from_bytes(h, "big") for h in hashes) % 2**128).to_bytes(16, "big")


def decode_planes(stored, size):
    width, rotation = stored[:2]
    at, planes = 2 + 4 * width, []
    for length in struct.unpack_from(f"<{width}I", stored, 2):
        plane = stored[at : at + length]
        planes.append(plane if length == size // width else zstandard.decompress(plane))
        at += length
    words = np.frombuffer(b"".join(planes), "u1").reshape(width, -1).T.copy().view(f"<u{width}")
    return (words >> 1 | words << (8 * width - 1) if rotation else words).tobytes()


def apply_delta(delta, base):
    width, gap_count, step_count, gap_bytes = struct.unpack_from("<BIII", delta)
    lists = (delta[13:][:gap_bytes], gap_count), (delta[13 + gap_bytes :], width * step_count)
    gaps, steps = (got if len(got) == size else decode_planes(got, size) for got, size in lists)
    words, steps, at = (
        np.frombuffer(base, f"<u{width}").copy(),
        iter(np.frombuffer(steps, f"<u{width}")),
        0,
    )
    for gap in gaps:
        at += gap
        if gap < 255:
            folded = int(next(steps))
            step = -(folded + 1) // 2 if folded % 2 else folded // 2
            words[at] = (int(words[at]) + step) % 256**width
            at += 1
    return words.tobytes()


def chunks_of(objects, checkpoint, number, location):
    own, size, index_size, index_checksum = struct.unpack("<16sII16s", location)
    segment = (objects / f"{own.hex()}.segment").read_bytes()
    index = segment[-index_size:]
    assert (len(segment), checksum(index)) == (size, index_checksum)
    *identity, count, borrowed, magic, version = struct.unpack("<16sIII8sI", index[-40:])
    assert (identity, magic) == ([checkpoint, number], b"TKSEGMNT")
    link_count = {1: 0, 2: int.from_bytes(index[-44:-40], "little")}[version]
    links = struct.iter_unpack("<16sIIHH16sIQ", index[40 * count :][: 56 * link_count])
    holders = [own, *struct.unpack_from("16s" * borrowed, index, 40 * count + 56 * link_count)]

    def read(expected, size, offset, stored_size, holder, codec):
        stored = (objects / f"{holders[holder].hex()}.segment").read_bytes()[offset:][:stored_size]
        chunk = decode_planes(stored, size) if codec == 1 else stored
        if codec == 2:
            base_checksum, *extent, stored_checksum, _count, _total = next(links)
            assert checksum(stored) == stored_checksum
            chunk = apply_delta(stored, read(base_checksum, size, *extent))
        assert checksum(chunk) == expected
        return chunk

    for expected, size, _nan, _inf, *extent in struct.iter_unpack(
        "<16sIIIIIHH", index[: 40 * count]
    ):
        yield read(expected, size, *extent)


def digest_of(name, tensor):
    shape = numbers(tensor.ndim, *tensor.shape)
    identity = checksum(
        numbers(0, len(name)), name, numbers(DTYPE_FLOAT32, DTYPE_FLOAT32), shape, bytes(16)
    )
    box = numbers(tensor.ndim, *[0] * tensor.ndim) + shape
    data = bytes_of(tensor)
    terms = [
        checksum(identity, checksum(box, numbers(at // MIB), checksum(data[at : at + MIB])))
        for at in range(0, len(data), MIB)
    ]
    return checksum(sum_of([identity]), sum_of(terms))


@pytest.mark.parametrize("flag", ["--compress", "--delta"])
def test_a_checkpoint_that_borrows_is_read_from_its_commit_record(tk, server, write, flag):
    weights = torch.randn(1000, 1000)
    tk("push", write({"w": weights}), "team/m@7", "--compress")
    weights[:200, ::37] *= 1 + 1e-6 * torch.randn(200, 28)
    weights[0, 0] += 1
    path = write({"w": weights})
    info = tk.json("push", path, "team/m@9", flag)
    assert (info["stored_bytes"] < 50_000) == (flag == "--delta")
    tk("rm", "team/m@7", "--purge")
    assert len(server.objects("*.segment")) == 2

    (record,) = (path.read_bytes() for path in server.objects("*.commit"))
    assert checksum(record[:-16]) == record[-16:]
    head = struct.unpack_from("<8sII16s128s128sQQq16s16sQ16s", record)
    magic, version, count, checkpoint, project, run, step, sequence, _time, digest, *manifest = head
    assert (magic, version, checkpoint.hex(), step, sequence) == (b"TKCOMMIT", 2, info["id"], 9, 2)
    assert len(record) == 368 + 40 * count + 16 + 16
    assert (project.rstrip(b"\0"), run.rstrip(b"\0")) == (b"team", b"m")
    assert digest == digest_of(b"w", weights) == bytes.fromhex(info["digest"])

    objects = server.object_folder
    stored = (objects / f"{manifest[0].hex()}.manifest").read_bytes()
    assert [len(stored), checksum(stored)] == manifest[1:]
    assert struct.unpack_from("<8sII", stored) == (b"TKMANIFE", 1, 64 * MIB)

    locations = [record[368 + 40 * i :][:40] for i in range(count)]
    chunks = [c for i, at in enumerate(locations) for c in chunks_of(objects, checkpoint, i, at)]
    assert [len(chunk) for chunk in chunks[:4]] == [MIB, MIB, MIB, 4_000_000 - 3 * MIB]
    assert chunks[4] + b"".join(chunks[:4]) == path.read_bytes()
