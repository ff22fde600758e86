"""The command line says what it removes and how to undo it, and doing so works."""

import re
import shlex

import pytest
import torch

from tests.support.forwarder import Forwarder
from tests.support.programs import Cli, Server, wait_until

pytestmark = pytest.mark.quick


@pytest.fixture
def push(tk, write):
    """Returns what it printed. The values differ each time."""
    return lambda name, *flags: tk.text("push", write({"w": torch.randn(9999)}), name, *flags)


def names(tk, *flags):
    return [each["name"] for each in tk.json("ls", *flags)]


def undo(tk, output):
    tk(*shlex.split(re.search(r"to undo: tensorkeep ([^,\n]*)", output)[1]))


def described(tk):
    return [(each["id"], each["tags"], each["superseded"]) for each in tk.json("ls")]


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ("rm team/m@release", ["team/m@1000 (tagged release)"]),
        ("rm team/m --all", ["team/m@1000 (tagged release)", "team/m@2000", "team/m@3000"]),
        ("retain team/m --every 1001", ["team/m@2000"]),
        ("cp team/m@2000 team/m@1000 --overwrite", ["team/m@1000 (tagged release) was overw"]),
        ("rollback team/m@1000", ["2 checkpoints superseded"]),
    ],
)
def test_the_advice_that_it_prints_undoes_a_mistake(tk, push, mistake, named):
    for step in (1000, 2000, 3000, 4000):
        push(f"team/m@{step}")
    tk("rm", "team/m@4000")
    tk("tag", "team/m@1000", "release")
    before = described(tk)
    output = tk.text(*mistake.split())
    assert all(words in output for words in named), output
    assert described(tk) != before
    undo(tk, output)
    assert described(tk) == before
    tk("verify")


def test_the_trash_shows_in_ls_du_and_estimate_until_it_is_purged(tk, server, push, write):
    push("team/m")
    size = tk.json("show", "team/m")["stored_bytes"]
    tk("quota", "team", size)
    assert "the trash would keep 1 checkpoint" in tk.text("rm", "team/m", "--dry-run")
    tk("rm", "team/m")
    [deleted] = tk.json("ls", "--deleted")
    assert (deleted["reason"], deleted["seconds_left"] // 3600) == ("deleted", 23)
    assert deleted["id"] in tk.text("ls", "--deleted", "team/")
    assert "the trash has 1 checkpoint" in tk.output("ls", "team/m")
    assert "can be undeleted" in tk.fails(3, "show", "team/m")
    [usage] = tk.json("du")
    assert [usage[f"{key}_bytes"] for key in ("trash", "reclaimable", "available")] == [size] * 3
    assert "would give way" in tk.text("estimate", write({"w": torch.randn(9999)}), "team/m")

    push("team/other")
    assert names(tk, "--deleted") == []
    assert "cannot be undeleted" in tk.text("rm", "team/other", "--purge")
    assert server.objects() == []
    assert "trash has nothing" in tk.fails(3, "undelete", "team/other")


def test_a_runs_trash_can_be_purged_apart_from_its_checkpoints(tk, push):
    for _ in range(3):
        push("m@1", "--overwrite")
    assert "ask for all" in tk.fails(1, "undelete", "m")
    tk("rm", "m", "--all", "--purge", "--deleted")
    assert (names(tk), names(tk, "--deleted")) == (["default/m@1"], [])


def test_undelete_says_when_a_policy_will_take_a_checkpoint_again(tk, push):
    for _ in range(3):
        push("m")
    assert "to undo: tensorkeep undelete default/m --all" in tk.text("retain", "m", "--last", 1)
    assert "will take 2 checkpoints again in 1 d" in tk.text("undelete", "m", "--all")


def test_trash_for_is_how_long_it_keeps_a_checkpoint(tmp_path, write):
    path = write({"w": torch.randn(9)})
    for trash_for, words in [("1s", "the trash keeps"), ("0", "keeps no trash")]:
        with Server(tmp_path / trash_for, "--trash-for", trash_for) as server:
            tk = Cli(server.address)
            tk("push", path, "m")
            assert words in tk.text("rm", "m")
            wait_until(lambda server=server: not server.objects(), "the trash to empty")


def test_each_of_two_namesakes_is_reached_by_its_id(tk, push):
    push("m@1")
    push("m@2")
    tk("tag", "m@2", "old")
    old = tk("pull", "m@2", "-")
    tk("rollback", "m@1")
    push("m@2")
    ids = re.findall(r"id:\w{32}", tk.text("ls"))
    assert [tk("pull", f"m@{each}", "-") for each in ids] == [old, tk("pull", "m", "-")]
    tk("mark", f"m@{ids[0]}", "bad")
    assert [each["marked_bad"] for each in tk.json("ls")] == [False, True, False]


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("retain team --last 5", "the name team yet; the nearest is team/\n"),
        ("retain taem/ --last 5", "the name taem/ yet; the nearest is team/\n"),
        ("quota taem 2TB", "the name taem/ yet; the nearest is team/\n"),
        ("du taem", "the name taem/ yet; the nearest is team/\n"),
        ("ls team/lama", "the name team/lama yet; the nearest is team/llama\n"),
        ("ls llama@", "the name llama yet; the nearest is team/llama\n"),
        ("ls --deleted team/ll", None),
        ("retain team/llama --last 5", None),
        ("quota team/ 2TB", None),
    ],
)
def test_a_name_that_nothing_has_is_accepted_with_a_hint(tk, push, command, hint):
    push("team/llama")
    push("vision/resnet")
    output = tk.output(*command.split())
    assert hint in output if hint else "nothing has" not in output


def test_a_copy_into_an_empty_run_keeps_its_step_and_within_a_project_moves_no_data(
    tk, server, write, monkeypatch
):
    path = write({"w": torch.randn(3_000_000)})
    tk("push", path, "team/base@2000", "--note", "commit=a=b")
    monkeypatch.setenv("TENSORKEEP_TRANSPORT", "grpc")
    proxy = Forwarder(server.address)
    copied = Cli(proxy.address).json("cp", "team/base@2000", "team/fork")
    assert sum(proxy.take_counts()) < 100_000
    assert (copied["name"], copied["sent_bytes"]) == ("team/fork@2000", 0)
    assert (copied["parent"], copied["notes"]) == ("team/base@2000", {"commit": "a=b"})
    assert copied["stored_bytes"] < 100_000
    assert tk.json("cp", "team/base", "team/fork")["name"] == "team/fork@2001"
    assert tk.json("cp", "team/base", "other/fork@v1")["name"] == "other/fork@2000"
    tk("rm", "team/base", "--purge")
    assert tk("pull", "team/fork@2000", "-") == path.read_bytes()
