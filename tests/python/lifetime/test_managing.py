"""Python does what the command line does, and the command line's own conveniences."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values
from tests.support.programs import Server

pytestmark = pytest.mark.quick


def names(items):
    return [each.name.removeprefix("default/") for each in items]


def test_labels_copies_and_the_trash(cli, tmp_path):
    first, second = (tk.save({"w": torch.randn(250)}, "m") for _ in range(2))
    tk.tag(first, "best")
    tk.mark("m", "bad")
    labelled = tk.metric("m@best", {"val/loss": torch.tensor(0.5)}, accuracy=1)
    shown = cli.json("show", "m@1")
    assert (shown["tags"], shown["metrics"]) == (["best"], {"accuracy": 1, "val/loss": 0.5})
    assert repr(labelled) == (
        "<Checkpoint default/m@1, 1.00 kB, tags=['best'], "
        "metrics={'accuracy': 1.0, 'val/loss': 0.5}>"
    )
    assert [each.healthy for each in tk.ls("m@")] == [True, False]

    assert tk.copy(first, "release/m@v1").digest == first.digest
    with Server(tmp_path / "other") as other:
        tk.copy(second, "m", to_server=other.address)
        assert [each.digest for each in tk.ls(server=other.address)] == [second.digest]

    assert names(tk.delete("m", all=True, dry_run=True)) == names(tk.ls("m@")) == ["m@1", "m@2"]
    [removal] = tk.delete("m@best")
    assert (removal.in_trash, names(tk.ls(deleted=True))) == (True, ["m@1"])
    assert tk.undelete(removal)[0].tags == ["best"]
    assert tk.tag("m@1", "best", remove=True).tags == []
    tk.delete(second, purge=True)
    assert (names(tk.ls("m")), tk.ls(deleted=True)) == (["m@1"], [])


@pytest.mark.parametrize(
    "call",
    [
        lambda: tk.mark("m", "awful"),
        lambda: tk.metric("m"),
        lambda: tk.metric("m", loss=torch.ones(2)),
        lambda: tk.tag("m", 5),
        lambda: tk.delete(["m"]),
        lambda: tk.pull("m", "out", byte_order="middle"),
        lambda: tk.Run("m").watch(after=5),
    ],
)
def test_bad_arguments_are_usage_errors(call):
    with pytest.raises(tk.UsageError):
        call()


def test_a_range_of_steps_is_deleted_and_a_tag_is_never_taken_for_one(cli):
    for step in range(1, 8):
        tk.save(step, f"m@{step}")
    tk.tag("m@7", "1..2")
    assert names(tk.delete("m@1..2")) == ["m@7"]
    assert "would delete default/m@4" in cli.text("rm", "m@3..4", "--dry-run")
    assert cli.json("rm", "m@3..4")["names"] == ["default/m@3", "default/m@4"]
    assert names(tk.delete("m@..1") + tk.delete("m@6..")) == ["m@1", "m@6"]
    assert "no checkpoint in that range" in cli.fails(3, "rm", "m@3..4")
    assert "lower step first" in cli.fails(1, "rm", "m@5..2")
    assert names(tk.ls()) == ["m@2", "m@5"]
    assert names(tk.undelete("m@..3")) == ["m@1", "m@3"]
    tk.tag("m@3", "release")
    assert "m@3 is tagged" in cli.fails(1, "rm", "m@1..5", "--purge")
    assert names(tk.ls()) == ["m@1", "m@2", "m@3", "m@5"]


def test_pull_has_the_commands_options(cli, tmp_path):
    model = torch.nn.Linear(300, 300)
    tk.save({"model": model, "epoch": 3}, "m")
    options = {"only": "model.*", "strip_prefix": "model.", "cast": torch.bfloat16}
    path = tk.pull("m", tmp_path / "w.safetensors", **options)
    assert_same_values(load_file(path), dict(model.bfloat16().state_dict()))
    cli("pull", "m", tmp_path / "a.pt", "--byte-order", "big")
    big = tk.pull("m", tmp_path / "b", format="torch", byte_order="big")
    assert big.read_bytes() == (tmp_path / "a.pt").read_bytes()
    with pytest.raises(tk.InputError, match="lossy=True"):
        tk.pull("m", tmp_path / "all.safetensors")
    with pytest.warns(UserWarning, match="left out"):
        shards = tk.pull(
            "m", tmp_path / "s", format="safetensors", lossy=True, max_shard_size="9kB"
        )
    assert len(list(shards.glob("*.safetensors"))) == 2


def test_load_takes_slices_as_numpy_does():
    weights = torch.randn(5, 6, 7)
    tk.save({"w": weights, "tied": weights, "b": torch.arange(9)}, "m")
    at = np.s_
    for index in (2, -1, at[1:3], at[:0], at[3:99], at[1, 2, 3], at[..., -2], at[1:4, ..., -3:]):
        assert_same_values(tk.load("m", select="w", slices=index), weights[index].contiguous())
    loaded = tk.load("m", slices={"w": np.s_[1:3], "b": -1}, dtype="float16")
    assert_same_values(
        loaded, {"w": weights[1:3].half(), "tied": weights.half(), "b": torch.tensor(8)}
    )
    for index in (5, np.s_[::2], (0, 0, 0, 0), [0, 1]):
        with pytest.raises(tk.UsageError, match="cannot slice 'w'"):
            tk.load("m", select="w", slices=index)
    with pytest.raises(tk.UsageError, match="3 are selected"):
        tk.load("m", slices=0)


def test_show_prints_plain_values(cli):
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=0.25)
    tk.save({"optim": optimizer, "config": {"name": "x\x1b", "sizes": [1, 2]}, "epoch": 3}, "m")
    values = {each["name"]: each["text"] for each in cli.json("show", "m")["values"]}
    expected = {"epoch": "3", "config.sizes": "[1, 2]", "optim.param_groups.0.lr": "0.25"}
    assert expected.items() <= values.items()
    text = cli.text("show", "m")
    assert "config.name" in text
    assert "\x1b" not in text


def test_diff_sorts_by_relative_change_and_takes_only(cli):
    before = {"a": torch.randn(2**21) * 1000, "b": torch.randn(9).half(), "c": torch.arange(9)}
    after = {"a": before["a"].clone(), "b": before["b"] * 1.5, "c": before["c"] + 1}
    after["a"][0] += 500
    tk.save(before | {"lr": 1}, "m")
    tk.save(after | {"lr": 2}, "m")
    changed = [each for each in cli.json("diff", "m@1", "m@2")["changed"] if each["kind"] == "blob"]
    assert [each["name"] for each in changed] == ["b", "c", "a"]
    for each in changed:
        old, new = (state[each["name"]].double() for state in (before, after))
        assert each["relative_change"] == pytest.approx(float((new - old).norm() / old.norm()))
    chosen = cli.json("diff", "m@1", "m@2", "--only", "c", "--only", "l*")["changed"]
    assert [each["name"] for each in chosen] == ["c", "lr"]


@pytest.mark.parametrize(
    ("typed", "told"),
    [
        (["psuh", "a", "b"], "did you mean push?"),
        (["list"], "did you mean ls?"),
        (["--json", "undelte", "m"], "did you mean undelete?"),
        (["rm", "m", "--dryrun"], "did you mean --dry-run?"),
        (["frobnicate"], "no command"),
    ],
)
def test_a_mistyped_command_suggests_the_right_one(cli, typed, told):
    assert told in cli.fails(2, *typed)
