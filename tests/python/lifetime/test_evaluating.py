"""Watching a run, and recording what an evaluator finds."""

import json
import subprocess

import pytest
import torch

import tensorkeep as tk
from tests.support.programs import wait_until

pytestmark = pytest.mark.quick


def train(run, steps):
    for step in steps:
        run.save({"w": torch.randn(10**4).add_(step)}, step, metrics={"loss": 1 / step})


def steps_of(checkpoints):
    return [each.step for each in checkpoints]


def test_a_slow_evaluator_sees_every_checkpoint_and_its_metrics_stay():
    trainer, evaluator = tk.Run("team/m", keep_last=1), tk.Run("team/m")
    watch, state = evaluator.watch(timeout=0), {"w": torch.empty(10**4)}
    train(trainer, range(1, 5))
    for checkpoint in watch:
        if checkpoint.step in (1, 2):
            train(trainer, range(4 * checkpoint.step + 1, 4 * checkpoint.step + 5))
        assert evaluator.restore(state, checkpoint) == checkpoint.step
        tk.metric(checkpoint, mean=state["w"].mean().round())
    assert steps_of(trainer.checkpoints()) == [12]
    expected = [(step, {"loss": 1 / step, "mean": step}, step < 12) for step in range(1, 13)]
    assert [(each.step, each.metrics, each.removed) for each in trainer.metrics()] == expected
    assert repr(watch) == "<Watch of team/m, closed>"


def test_a_watcher_is_told_what_it_missed_and_can_go_on_from_a_cursor(cli):
    run = tk.Run("m", keep_last=1)
    with run.watch() as watch:
        train(run, [1])
        cli("quota", "default", 4 * tk.ls()[0].stored_bytes)
        first = next(watch)
        train(run, range(2, 7))
        with pytest.warns(UserWarning, match="missed 2 before default/m@4"):
            assert next(watch).step == 4
    assert watch.missed == ["default/m@2", "default/m@3"]
    with pytest.warns(UserWarning, match="missed 4"):
        assert steps_of(run.watch(after=first.cursor, timeout=0)) == [6]
    assert steps_of(run.watch(existing=True, timeout=0)) == [6]


def test_leaving_the_loop_releases_the_checkpoints():
    run = tk.Run("m", keep_last=1)
    train(run, [1])
    for _ in run.watch(existing=True):
        train(run, [2, 3])
        break
    assert steps_of(run.checkpoints()) == [3]


def test_the_command_holds_a_checkpoint_until_the_next_line_is_read(cli):
    run = tk.Run("m", keep_last=1)
    train(run, [1])
    command = cli.command("watch", "m", "--existing")
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as watch:
        assert watch.stdout.readline() == b"default/m@1\n"
        train(run, [2, 3])
        assert steps_of(run.checkpoints()) == [1, 2, 3]
        assert watch.stdout.readline() == b"default/m@2\n"
        wait_until(lambda: steps_of(run.checkpoints()) == [2, 3], "the first to be released")
        watch.stdout.close()
        assert watch.wait(timeout=60) == 0
    assert steps_of(run.checkpoints()) == [3]


def test_the_command_goes_on_from_a_cursor(cli):
    train(tk.Run("m"), [1, 2, 3, 4])
    first = cli.json("watch", "m", "--existing", "--count", 1)
    cli("rm", "m@2")
    lines = cli.text("--json", "watch", "m", "--after", first["cursor"], "--timeout", "0s")
    told = [(each["name"], each["missed"]) for each in map(json.loads, lines.splitlines())]
    assert told == [("default/m@3", ["default/m@2"]), ("default/m@4", [])]
    assert "is not a cursor" in cli.fails(1, "watch", "m", "--after", "200")
