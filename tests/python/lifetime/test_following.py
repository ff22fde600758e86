"""A trainer that publishes deltas, and the workers that follow it."""

import copy
import threading

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep as tk
from tensorkeep._state.restore import batches
from tests.support.forwarder import Forwarder
from tests.support.programs import Cli

pytestmark = pytest.mark.quick


def new_model(dtype=torch.bfloat16):
    model = torch.nn.Sequential(
        torch.nn.Embedding(1500, 512), torch.nn.Linear(512, 512), torch.nn.Linear(512, 1500)
    )
    model[2].weight = model[0].weight
    return model.to(dtype)


def drift(model):
    """Moves about 1% of the weights, as a step of reinforcement learning does."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(torch.where(torch.rand(parameter.shape) < 0.01, 1.01, 1))


def size_of(model):
    return sum(parameter.nbytes for parameter in model.parameters())


def is_same(worker, trainer):
    pairs = zip(worker.parameters(), trainer.parameters(), strict=True)
    return all(torch.equal(own, other.to(own.dtype)) for own, other in pairs)


@pytest.fixture
def link(server, monkeypatch):
    monkeypatch.setenv("TENSORKEEP_TRANSPORT", "grpc")
    with Forwarder(server.address) as forwarder:
        yield forwarder


@pytest.mark.parametrize("bounce_bytes", [1, 2**30])
def test_tensors_that_overlap_get_each_change_once(link, monkeypatch, bounce_bytes):
    def with_views(flat):
        square = flat.view(1024, 1024)
        return {"columns": square[:, :9], "rows": square[5:700], "flat": flat, "turned": square.T}

    monkeypatch.setattr(batches, "_LEAST_BATCH_BYTES", bounce_bytes)
    values, held = torch.randn(2**20), torch.zeros(2**20)
    with tk.follow("r", into=with_views(held), server=link.address) as follower:
        for _ in range(3):
            values[::101] *= 1.01
            tk.save(with_views(values), "r")
            next(follower)
            assert torch.equal(held, values)


@pytest.mark.parametrize("wait", [True, False])
def test_a_step_costs_the_trainer_the_store_and_a_worker_little(link, wait):
    trainer, worker = new_model(), new_model()
    addresses = [parameter.data_ptr() for parameter in worker.parameters()]
    run = tk.Run("policy", server=link.address, delta=True, keep_last=1)
    state = {"model": trainer, "step": 0, "unused": torch.ones(3)}
    run.save(state)
    held = {"model": worker, "step": None}
    follower = tk.follow("policy", into=held, server=link.address, timeout=0)
    assert next(follower).step == 1
    for state["step"] in range(1, 4):
        link.take_counts()
        drift(trainer)
        saved = run.save(state, wait=wait) or run.wait()
        assert saved.stored_bytes < size_of(trainer) / 25
        assert not is_same(worker, trainer)
        assert next(follower).id == saved.id
        assert max(link.take_counts()) < size_of(trainer) / 50
        assert 0 < follower.fetched_bytes < size_of(trainer) / 100
        assert is_same(worker, trainer)
        assert held["step"] == state["step"]
    assert addresses == [parameter.data_ptr() for parameter in worker.parameters()]
    assert list(follower) == []
    assert [each.step for each in run.checkpoints()] == [4]


def test_a_worker_that_is_late_restarted_or_changed_catches_up():
    trainer, worker, run = new_model(), new_model(), tk.Run("policy", delta=True)

    def publish(count=1):
        for _ in range(count):
            drift(trainer)
            saved = run.save(trainer)
        return saved

    def catch_up(follower, saved):
        assert follower.poll() == saved
        assert is_same(worker, trainer)
        assert follower.poll() is None
        return follower.fetched_bytes / size_of(worker)

    with tk.follow("policy", into=worker) as follower:
        assert follower.poll() is None
        assert catch_up(follower, publish()) == 1
        assert catch_up(follower, publish(3)) < 0.04
        worker[1].weight.data[7, 7] += 1
        assert 0.2 < catch_up(follower, publish()) < 0.3
        saved = publish()
        tk.delete(follower.checkpoint, purge=True)
        assert catch_up(follower, saved) < 0.02
    with tk.follow("policy", into=worker) as restarted:
        assert catch_up(restarted, publish(2)) < 0.03
    tk.delete(restarted.checkpoint, purge=True)
    with tk.follow("policy", into=worker) as restarted:
        assert catch_up(restarted, publish()) > 0.9


def test_a_follower_waits_for_a_tag_and_goes_back_with_a_rollback():
    trainer, worker, run = new_model(), new_model(), tk.Run("policy", delta=True)
    first, old = run.save(trainer), copy.deepcopy(trainer)
    drift(trainer)
    second = run.save(trainer)
    threading.Timer(0.2, tk.tag, [second, "serve"]).start()
    assert next(tk.follow("policy@serve", into=worker)).id == second.id
    follower = tk.follow("policy", into=worker)
    assert (next(follower).id, follower.fetched_bytes) == (second.id, 0)
    run.rollback(1)
    assert next(follower).id == first.id
    assert is_same(worker, old)


def test_after_an_error_the_state_is_the_old_version_and_the_next_call_goes_on(server, monkeypatch):
    monkeypatch.setattr(batches, "_LEAST_BATCH_BYTES", 1)
    weights = {name: torch.randn(600, 1024).bfloat16() for name in "abc"}
    held = {name: torch.zeros(1024, 600, dtype=torch.bfloat16).T for name in weights}
    tk.save(weights, "policy")
    follower, known = tk.follow("policy", into=held), set(server.objects("*.segment"))
    next(follower)
    old = copy.deepcopy(weights)
    for weight in weights.values():
        weight[:, ::50] *= 1.01
    tk.save(weights, "policy")
    [segment] = set(server.objects("*.segment")) - known
    with segment.open("r+b") as file:
        file.seek(-10_000, 2)
        file.write(b"rot in the last tensor")

    with pytest.raises(tk.DamagedError, match="policy@2"):
        next(follower)
    torch.testing.assert_close(held, old, rtol=0, atol=0)
    assert (follower.poll(), follower.checkpoint.step) == (None, 1)
    tk.save(weights, "policy")
    assert next(follower).step == 3
    torch.testing.assert_close(held, weights, rtol=0, atol=0)
    assert follower.fetched_bytes < 100_000


def test_casts_shards_and_arrays_get_differences_too():
    master = torch.randn(1000, 1000)
    columns = torch.zeros(1000, 250, dtype=torch.bfloat16)
    states = {"w": tk.Shard(columns, [0, 500], [1000, 1000])}, {"w": np.zeros((1000, 1000), "f4")}
    followers = [tk.follow("policy", into=state, cast=True) for state in states]
    for _ in range(2):
        master[:, ::100] *= 1.01
        tk.save({"w": master}, "policy", delta=True)
        for follower in followers:
            next(follower)
        assert torch.equal(columns, master[:, 500:750].bfloat16())
        assert np.array_equal(states[1]["w"], master.numpy())
    assert [follower.fetched_bytes < 50_000 for follower in followers] == [True, True]


def test_a_state_that_does_not_match_is_refused_untouched():
    tk.save({"a": torch.ones(4), "b": torch.ones(5)}, "policy")
    held = {"a": torch.zeros(4), "b": torch.zeros(6)}
    with pytest.raises(tk.MismatchError, match="'b'"):
        next(tk.follow("policy", into=held))
    assert not held["a"].any()
    with pytest.raises(tk.UsageError, match="in place"):
        tk.follow("policy", into=3)


def test_a_fine_tune_starts_from_its_base_and_then_from_its_own_steps(tmp_path):
    model = new_model()
    torch.save(model.state_dict(), tmp_path / "base.pt")
    tk.push(tmp_path / "base.pt", "team/base")
    run = tk.Run("team/tuned", delta=True, base="team/base")
    for _ in range(2):
        drift(model)
        assert run.save({"model": model}).stored_bytes < size_of(model) / 25
        for base in tk.ls("team/base"):
            tk.delete(base, purge=True)

    branch = tk.Run("team/branch", delta=True)
    branch.restore({"model": model}, "team/tuned")
    drift(model)
    assert branch.save({"model": model}).stored_bytes < size_of(model) / 25
    assert torch.equal(tk.load("team/branch", select="model.1.weight"), model[1].weight)


def test_the_command_line_pushes_deltas_and_pulls_over_an_older_file(link, tmp_path):
    cli, model = Cli(link.address, transport="grpc"), torch.nn.Linear(1000, 3000).bfloat16()
    pushed, pulled = tmp_path / "new.safetensors", tmp_path / "served.safetensors"
    cli("quota", "team", "--delta", "on")
    for _ in range(3):
        drift(model)
        save_file(model.state_dict(), pushed)
        expected = cli.json("estimate", pushed, "team/m")["expected_stored_bytes"]
        stored = cli.json("push", pushed, "team/m")["stored_bytes"]
        assert stored == pytest.approx(expected, rel=0.02)
        link.take_counts()
        cli("pull", "team/m", pulled)
        assert pulled.read_bytes() == pushed.read_bytes()
    assert max(stored, *link.take_counts()) < size_of(model) / 30

    cli("rm", "team/m@1..2", "--purge")
    assert cli.json("rm", "team/m@3", "--purge", "--dry-run")["freed_bytes"] > size_of(model) / 2
    assert "contradicts" in cli.fails(2, "push", pushed, "team/m", "--delta", "--no-reuse")
    assert torch.equal(load_file(pulled)["weight"], model.weight)


@pytest.mark.parametrize("keep", [2, 10])
def test_a_run_fits_a_quota_of_its_forecast_peak(cli, keep):
    plan = ["estimate", "--params", "2M", "--optimizer", "none", "--keep", keep, "--delta"]
    cli("quota", "tight", int(1.1 * cli.json(*plan)["peak_bytes"]))
    weights = (0.02 * torch.randn(2_000_000)).bfloat16()
    run = tk.Run("tight/run", delta=True, keep_last=keep)
    for step in range(60):
        weights.view(torch.int16)[torch.randint(len(weights), (20_000,))] += 1
        run.save({"weights": weights}, step)
    assert torch.equal(tk.load("tight/run@59")["weights"], weights)


def test_mistaken_options_are_refused_at_once():
    with pytest.raises(tk.UsageError, match="True, False or None"):
        tk.Run("r", delta="off")
    with pytest.raises(tk.UsageError, match="need `reuse`"):
        tk.Run("r", delta=True, reuse=False)
    with pytest.raises(tk.UsageError, match="seconds"):
        tk.follow("r", into={"w": torch.ones(1)}, timeout="5")


def test_the_forecast_with_deltas_lies_between_one_base_and_all_in_full(cli):
    plan = ["estimate", "--params", "1B", "--optimizer", "none", "--keep", 50, "--delta"]
    few, most = (cli.json(*plan, "--changed", each)["kept_bytes"] for each in ("1%", "50%"))
    assert 0.68 * 2e9 < few < 0.1 * 50 * 2e9 < most < 0.68 * 50 * 2e9
    assert "not a percentage" in cli.fails(2, *plan, "--changed", "0.01")
    assert "bfloat16" in cli.fails(2, *plan, "--dtype", "fp32")
