import os
import pty
import subprocess

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from tests.e2e.tensors import assert_same_tree, bytes_of, every_dtype, random_bits
from tests.support.programs import ROOT, program


def test_a_file_comes_back_byte_for_byte_and_is_described_as_pytorch_would(tk, write, tmp_path):
    tensors = every_dtype()
    path = write(tensors, metadata={"note": 'a "quote"'})
    estimate = tk.json("estimate", path)
    tk("push", path, "team/m")
    tk("pull", "team/m", tmp_path / "copy.safetensors")
    assert (tmp_path / "copy.safetensors").read_bytes() == path.read_bytes()
    assert tk("pull", "team/m", "-") == path.read_bytes()

    shown = tk.json("show", "team/m")
    expected = {n: (str(t.dtype)[6:], list(t.shape), t.nbytes) for n, t in tensors.items()}
    for answer in (estimate, shown):
        blobs = {b["name"]: (b["dtype"], b["shape"], b["logical_bytes"]) for b in answer["blobs"]}
        assert blobs == expected
        assert answer["logical_bytes"] == sum(t.nbytes for t in tensors.values())
    assert estimate["fits"]
    assert (
        estimate["max_stored_bytes"] == estimate["expected_stored_bytes"] == shown["stored_bytes"]
    )


def test_cat_serves_every_dtype_in_both_orders_and_any_slice(tk, write):
    tensors = every_dtype()
    tk("push", write(tensors), "m")
    for name, tensor in tensors.items():
        for order in ("little", "big"):
            assert tk("cat", "m", name, "--byte-order", order) == bytes_of(tensor, order), name
    sliced = tk("cat", "m", "complex64", "--slice=-2:,3,1:4", "--byte-order", "big")
    assert sliced == bytes_of(tensors["complex64"][-2:, 3, 1:4], "big")


def test_packed_four_bit_floats_keep_their_bytes(tk, write):
    packed = random_bits(torch.float4_e2m1fn_x2, 4, 6)
    tk("push", write({"w": packed}), "m")
    assert tk.json("show", "m")["blobs"][0]["shape"] == [4, 12]
    rows = packed.view(torch.uint8)[1:3, 1:5]
    assert tk("cat", "m", "w", "--slice", "1:3,2:10", "--byte-order", "big") == bytes_of(rows)
    assert "cuts through" in tk.fails(1, "cat", "m", "w", "--slice", ":,1:3")


def test_a_folder_keeps_its_other_files_and_its_shape(tk, write, tmp_path):
    folder = tmp_path / "in"
    write({"w": torch.randn(4)}, "in/unet/model.safetensors")
    write({"w": torch.randn(5)}, "in/vae/model.safetensors")
    (folder / "gewichte ä.txt").write_text("text\r\n")
    (folder / "empty.txt").touch()
    (folder / "no/files/here").mkdir(parents=True)
    (folder / "run.sh").write_text("#!/bin/sh\n")
    (folder / "run.sh").chmod(0o755)
    tk("push", f"{folder}/", "m")
    tk("pull", "m", tmp_path / "new/out")

    assert_same_tree(folder, tmp_path / "new/out")
    assert os.access(tmp_path / "new/out/run.sh", os.X_OK)
    assert tk("cat", "m", "gewichte ä.txt") == b"text\r\n"
    assert len(tk("cat", "m", "vae/model.safetensors:w")) == 20
    assert "is not empty" in tk.fails(1, "pull", "m", folder)


def test_the_digest_is_of_the_tensors_not_of_the_files(tk, write, tmp_path):
    a, b = torch.randn(9), torch.randn(7)
    whole = tk.json("push", write({"a": a, "b": b}), "whole")["digest"]
    write({"b": b}, "set/1.safetensors", metadata={"format": "pt"})
    write({"a": a}, "set/2.safetensors")
    (tmp_path / "set/notes.txt").write_text("not a tensor")
    assert tk.json("push", tmp_path / "set", "set", "--compress")["digest"] == whole
    others = [{"a": b, "b": a}, {"a": a.view(3, 3), "b": b}, {"a": a, "b": -b}]
    assert whole not in {tk.json("push", write(other), "other")["digest"] for other in others}


def test_a_selection_becomes_a_file_that_safetensors_loads(tk, write, tmp_path):
    tensors = every_dtype()
    write(tensors, "in/model.safetensors", metadata={"note": "kept"})
    (tmp_path / "in/config.json").write_text("{}")
    tk("push", tmp_path / "in", "m")
    out = tmp_path / "out.safetensors"

    assert 'cannot hold "config.json"' in tk.fails(1, "pull", "m", out)
    assert "cannot be written" in tk.fails(1, "pull", "m", tmp_path / "out.onnx")
    assert "no blob matches" in tk.fails(1, "pull", "m", out, "--only", "typo*")
    assert not out.exists()
    assert len(tk.json("pull", "m", out, "--lossy")["left_out"]) == 1
    assert out.read_bytes() == (tmp_path / "in/model.safetensors").read_bytes()

    tk("pull", "m", out, "--only", "float?2", "--only", "scalar")
    loaded = {name: bytes_of(tensor) for name, tensor in load_file(out).items()}
    assert loaded == {name: bytes_of(tensors[name]) for name in ("float32", "scalar")}
    assert safe_open(out, "pt").metadata() == {"note": "kept"}


def test_control_characters_in_names_do_not_reach_the_terminal(tk, write):
    name = "w\x1b[2J\n\x9b"
    tk("push", write({name: torch.ones(1)}), "m")
    assert r"w\x1b[2J\x0a\xc2\x9b" in tk.text("show", "m")
    assert tk.json("show", "m")["blobs"][0]["name"] == name


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(tk, write):
    path = write({"w": torch.randn(1 << 21)})
    ours, theirs = pty.openpty()
    subprocess.run(tk.command("push", path, "m"), stderr=theirs, check=True)
    drawn = os.read(ours, 4096).decode()
    assert all(part in drawn for part in ("%", "B/s", "left")), drawn
    assert subprocess.run(tk.command("push", path, "m"), capture_output=True).stderr == b""


def test_a_reader_that_stops_early_is_no_error_and_holds_no_lease(tk, write, server):
    tk("push", write({"w": torch.randn(1 << 23)}), "m")
    with subprocess.Popen(tk.command("cat", "m", "w"), stdout=subprocess.PIPE) as cat:
        cat.stdout.read(1)
        cat.stdout.close()
    assert cat.returncode == 0
    tk("rm", "m", "--purge")
    assert server.objects() == []


def test_every_command_has_help_and_a_line_in_the_manual(tk):
    listing = tk.text("--help").split("Commands:\n")[1].split("\n\n")[0]
    commands = [line.split()[0] for line in listing.splitlines() if line[2] != " "]
    assert {"estimate", "push", "pull", "cat", "ls", "show", "rm", "verify"} <= set(commands)
    manual = (ROOT / "docs/cli.md").read_text()
    for command in commands:
        assert "Examples:\n  tensorkeep " in tk.text(command, "--help")
        assert f"| `{command}" in manual


def test_the_cpp_example_runs(server):
    environment = os.environ | {"TENSORKEEP_SERVER": server.address}
    output = subprocess.check_output(program("save-and-load"), env=environment, text=True)
    assert f"default/example@1: {10 * 768 + 2} {11 * 768 + 2}, after 4096 samples" in output


@pytest.mark.parametrize("own_model", [False, True])
def test_the_demo_runs(own_model, write):
    model = [write(every_dtype())] if own_model else []
    output = subprocess.check_output([ROOT / "tools/demo.sh", *model], text=True)
    assert "byte for byte" in output
    assert "Both orders hold the same values" in output
