"""`files=` of a save."""

import random

import pytest
import torch

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values
from tests.support.gateway import contents_of

pytestmark = pytest.mark.quick


@pytest.fixture
def tokenizer(tmp_path):
    folder = tmp_path / "tokenizer"
    (folder / "more/.git").mkdir(parents=True)
    (folder / "more/.git/HEAD").write_text("hidden")
    (folder / "more/é t.txt").write_text("one")
    (folder / "empty").touch()
    (folder / "vocab.bin").write_bytes(random.Random(0).randbytes(3_000_000))
    return folder


def test_a_folders_contents_go_beside_the_weights(tokenizer, tmp_path):
    (tmp_path / "LICENSE").write_text("free")
    tk.Run("team/m").save(
        {"model": torch.nn.Linear(2, 2)}, 1, files=[tokenizer, tmp_path / "LICENSE"]
    )
    tk.pull("team/m", tmp_path / "out", as_model=True)
    pulled, expected = contents_of(tmp_path / "out"), contents_of(tokenizer)
    del pulled["model.safetensors"], expected["more/.git/HEAD"]
    assert pulled == expected | {"LICENSE": b"free"}


def test_unchanged_files_cost_nothing_again(server, tokenizer):
    run = tk.Run("team/m")
    for step in range(1, 5):
        run.save({"model": torch.nn.Linear(2, 2)}, step, files=[tokenizer])
    assert 3_000_000 < server.stored_bytes() < 3_200_000


def test_a_background_save_has_the_files_as_they_were(tokenizer, tmp_path):
    run = tk.Run("team/m")
    run.save({"model": torch.nn.Linear(2, 2)}, 1, files=[tokenizer], wait=False)
    (tokenizer / "more/é t.txt").write_text("two")
    run.wait()
    tk.pull("team/m", tmp_path / "out", as_model=True)
    assert (tmp_path / "out/more/é t.txt").read_text() == "one"


def test_they_do_not_change_what_is_restored_loaded_or_converted(cli, tokenizer, tmp_path):
    saved, restored = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    tk.Run("team/m").save({"model": saved}, 1, files=[tokenizer])
    assert tk.Run("team/m").restore({"model": restored}) == 1
    assert_same_values(restored.state_dict(), saved.state_dict())
    assert list(tk.load("team/m")) == ["model"]
    assert set(tk.load("team/m", select="*")) == {"model.weight", "model.bias"}
    cli("pull", "team/m", tmp_path / "m.pt")
    assert_same_values(torch.load(tmp_path / "m.pt")["model"], saved.state_dict())
    cli("pull", "team/m", tmp_path / "m.safetensors")
    assert cli("cat", "team/m", "file:more/é t.txt") == b"one"


@pytest.mark.parametrize(
    ("files", "error", "words"),
    [
        (["no/such"], tk.InputError, "cannot read no/such"),
        ({"../up": b""}, tk.UsageError, "relative path"),
        ({"/etc/x": b""}, tk.UsageError, "relative path"),
        ({"a": b"1", "a/b": b"2"}, tk.UsageError, "both a file and a folder"),
        ([3], tk.UsageError, "takes paths"),
    ],
)
def test_bad_files_are_refused_before_anything_is_saved(files, error, words):
    with pytest.raises(error, match=words):
        tk.Run("team/m").save({"w": torch.ones(1)}, 1, files=files)
    assert tk.ls() == []
