"""Any range of a served file is that range of the pulled file."""

import json
import random

import gguf
import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from safetensors.torch import load, save_file

import tensorkeep as tk
from tests.e2e.formats.test_gguf_files import FIELDS, write_gguf
from tests.e2e.formats.test_onnx_files import model_of
from tests.gateway.networks import llama
from tests.support.gateway import Gateway, contents_of
from tests.support.programs import SEED, Cli


def write_folder(folder):
    """A file of each format, with tensors of several chunks."""
    folder.mkdir()
    tensors = {"big": torch.randn(700_001), "half": torch.randn(33, 7).half()}
    tensors |= {
        "ints": torch.randint(1 << 40, (999,)),
        "complex": torch.randn(5, dtype=torch.cfloat),
    }
    save_file(tensors, folder / "model.safetensors")
    torch.save(tensors | {"view": tensors["big"][5:9]}, folder / "model.pt")
    torch.save(tensors, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    np.savez(folder / "arrays.npz", **{name: value.numpy() for name, value in tensors.items()})
    write_gguf(folder / "model.gguf", FIELDS)
    # ONNX packs these as varints, so a value's place in the file depends on all earlier values.
    numbers = np.random.default_rng(0).integers(-(2**20), 2**40, 300_000)
    packed = helper.make_tensor("packed", TensorProto.INT64, numbers.shape, numbers)
    onnx.save(model_of([packed]), folder / "model.onnx")
    (folder / "notes.txt").write_bytes(random.Random(0).randbytes(1234))
    return folder


def assert_ranges_match(gateway, run, pulled):
    rng, expected = random.Random(SEED), contents_of(pulled)
    paths = gateway.files(run)
    assert set(paths) == set(expected)
    for name, data in expected.items():
        for _ in range(25):
            # Headers and footers are small, so prefer the ends.
            near = min(int(2 ** rng.uniform(0, 23)), len(data)) - 1
            first = rng.choice([near, len(data) - 1 - near, rng.randrange(len(data))])
            last = first + int(2 ** rng.uniform(0, 22)) - 1
            got = gateway.read(paths[name], Range=f"bytes={first}-{last}")
            assert got == data[first : last + 1], (name, first, last)
        assert gateway.read(paths[name]) == data


@pytest.mark.parametrize("flags", [(), ("--byte-order", "big")], ids=["native", "big"])
def test_a_pushed_folder(cli, tmp_path, flags):
    folder = write_folder(tmp_path / "in")
    cli("push", folder, "team/m", "--compress")
    cli("pull", "team/m", tmp_path / "out", *flags)
    assert (contents_of(tmp_path / "out") == contents_of(folder)) == (not flags)
    with Gateway(cli, *flags) as gateway:
        assert_ranges_match(gateway, "team/m", tmp_path / "out")


@pytest.mark.parametrize("flags", [(), ("--cast", "bf16")], ids=["plain", "cast"])
def test_a_jobs_checkpoint_that_is_stored_as_a_delta(cli, tmp_path, flags):
    model, run = llama(vocab_size=40_001), tk.Run("team/m", delta=True)
    for step in (1, 2):
        model.lm_head.weight.data[step] += 1
        run.save({"model": model}, step)
    cli("pull", "team/m", tmp_path / "out", "--as-model", *flags)
    with Gateway(cli, *flags) as gateway:
        assert_ranges_match(gateway, "team/m", tmp_path / "out")
        weights = load(gateway.folder("team/m")["model.safetensors"])
    expected = model.lm_head.weight.to(torch.bfloat16 if flags else torch.float32)
    assert torch.equal(weights["lm_head.weight"], expected)


def test_a_cast_of_a_pushed_model_changes_its_configuration(cli, tmp_path):
    llama().save_pretrained(tmp_path / "in", max_shard_size="8KB")
    cli("push", tmp_path / "in", "team/m")
    cli("pull", "team/m", tmp_path / "out", "--cast", "f16")
    with Gateway(cli, "--cast", "f16") as gateway:
        served = gateway.folder("team/m")
    assert json.loads(served["config.json"])["dtype"] == "float16"
    assert served == contents_of(tmp_path / "out") | {"config.json": served["config.json"]}


def test_on_s390x_it_serves_big_endian_files(server, cli, tmp_path):
    cli("push", write_gguf(tmp_path / "m.gguf", FIELDS), "team/m")
    twin = write_gguf(tmp_path / "big.gguf", FIELDS, "big")
    assert gguf.GGUFReader(twin).endianess == gguf.GGUFEndian.BIG
    with Gateway(Cli(server.address, arch="s390x")) as gateway:
        assert gateway.folder("team/m") == {"m.gguf": twin.read_bytes()}


def test_each_variant_has_its_own_commit_and_tags(cli):
    tk.save(llama(), "team/m")
    seen = []
    for flags in [(), (), ("--cast", "bf16"), ("--cast", "f16"), ("--byte-order", "big")]:
        with Gateway(cli, *flags) as gateway:
            with gateway.open(gateway.files("team/m")["model.safetensors"], "HEAD") as answer:
                seen.append((answer.headers["X-Repo-Commit"], answer.headers["ETag"]))
            status = gateway.status(f"/team/m/resolve/{seen[0][0]}/config.json")
            assert status == (404 if flags else 200)
    assert seen[0] == seen[1]
    assert [len(set(column)) for column in zip(*seen, strict=True)] == [4, 4]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("headers", "status", "content_range", "body"),
    [
        ({"Range": "bytes=2-4"}, 206, "bytes 2-4/10", b"234"),
        ({"Range": "bytes=7-"}, 206, "bytes 7-9/10", b"789"),
        ({"Range": "bytes=-2"}, 206, "bytes 8-9/10", b"89"),
        ({"Range": "bytes=8-99"}, 206, "bytes 8-9/10", b"89"),
        ({"Range": "bytes=10-"}, 416, "bytes */10", b""),
        ({"Range": "bytes=0-1,4-5"}, 200, None, b"0123456789"),
        ({"Range": "bytes=2-4", "If-Range": '"another"'}, 200, None, b"0123456789"),
    ],
)
def test_the_forms_of_a_range(gateway, headers, status, content_range, body):
    tk.save(torch.nn.Linear(1, 1), "team/m", files={"digits": b"0123456789"})
    with gateway.open(gateway.files("team/m")["digits"], **headers) as answer:
        assert (answer.status, answer.headers["Content-Range"], answer.read()) == (
            status,
            content_range,
            body,
        )
