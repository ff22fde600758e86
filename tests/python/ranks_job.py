"""Ranks of test_ranks.py: DDP, FSDP2 and torch.distributed.checkpoint, and what each moves."""

import os
import pickle
import signal
import time
import warnings
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh

import tensorkeep as tk
from tensorkeep._ranks import planning
from tests.e2e.tensors import assert_same_values
from tests.python.jobs import RANK, SIZE, join_job, run_named, whole
from tests.support.forwarder import Forwarder


def network():
    torch.manual_seed(0)
    # Uneven on every world size, and the last layer leaves some ranks with nothing.
    layers = [
        torch.nn.Linear(512, 1025),
        torch.nn.Tanh(),
        torch.nn.Linear(1025, 511),
        torch.nn.Linear(511, 2),
    ]
    return torch.nn.Sequential(*layers)


def sharded_job(dimension=0):
    model = network()
    fully_shard(
        model, mesh=MESH, shard_placement_fn=lambda p: Shard(dimension if p.shape[-1] == 512 else 0)
    )
    return {
        "model": model,
        "optim": torch.optim.Adam(model.parameters()),
        "own": tk.PerRank(-1),
        "rng": tk.RNG(),
    }


def train(job):
    job["model"](torch.randn(4, 512)).square().sum().backward()
    job["optim"].step()
    job["optim"].zero_grad()


def gathered(job):
    return whole({key: job[key].state_dict() for key in ("model", "optim")})


def assert_received_only(tensors):
    needed = sum(each.to_local().nbytes for each in tensors if isinstance(each, DTensor))
    assert needed <= PROXY.take_counts()[0] <= 1.1 * needed


def save_fsdp():
    job, run = sharded_job(), tk.Run("team/fsdp")
    job["own"].value = {"rank": RANK, "seen": torch.arange(RANK + 1)}
    torch.manual_seed(RANK)
    estimate = run.estimate(job)
    train(job)
    expected = gathered(job)
    run.save(job, step=7, wait=False)
    train(job)
    saved = run.wait()
    assert (saved.step, saved.logical_bytes) == (7, estimate.logical_bytes)
    assert_same_values(dict(tk.load("team/fsdp", select="model")), expected["model"])

    resumed = sharded_job()
    tk.Run("team/fsdp").restore(resumed)
    train(resumed)
    assert_same_values(gathered(resumed), gathered(job))


def restore_fsdp():
    saved = tk.load("team/fsdp")
    for dimension in (0, 1) if 512 % SIZE == 0 else (0,):
        job = sharded_job(dimension)
        PROXY.take_counts()
        assert tk.Run("team/fsdp").restore(job) == 7
        slots = [slot for state in job["optim"].state.values() for slot in state.values()]
        assert_received_only([*job["model"].parameters(), *slots])
        assert_same_values(gathered(job), {"model": dict(saved["model"]), "optim": saved["optim"]})
        assert_same_values(job["own"].value, {"rank": RANK, "seen": torch.arange(RANK + 1)})
        assert torch.equal(torch.get_rng_state(), saved["rng"][RANK]["torch"])
        train(job)


def save_ddp():
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        *(torch.nn.Linear(512, 512) for _ in range(8)), torch.nn.BatchNorm1d(512)
    )
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    wrapped(torch.randn(4, 512) + RANK).sum().backward()
    mesh = init_device_mesh("cpu", (2, 2))
    hybrid = distribute_tensor(torch.randn(6, 5), mesh, [Replicate(), Shard(1)])
    PROXY.take_counts()
    saved = tk.Run("team/ddp").save({"model": wrapped, "hybrid": hybrid})
    assert PROXY.take_counts()[1] == pytest.approx(saved.logical_bytes / SIZE, rel=0.05)
    loaded = tk.load("team/ddp")
    assert torch.equal(loaded["hybrid"], hybrid.full_tensor())
    if RANK == 0:
        assert_same_values(loaded["model"], model.state_dict())


def save_steadily():
    """The plan is made anew only when the state's form changes, or what the ranks agree on."""

    def state_at(step):
        torch.manual_seed(step)
        return {
            "sharded": distribute_tensor(torch.randn(9, 3), MESH, [Shard(0)]),
            "replica": torch.randn(5) + (step == 5 and RANK == 2),
            "step": step,
            "loss": 0.5 if step < 3 else float(RANK + step),
            "own": tk.PerRank({"seen": step * RANK, "order": torch.randn(4) + RANK}),
            **({"added": torch.randn(2)} if step >= 8 else {}),
        }

    run, planned = tk.Run("team/steady"), []
    with mock.patch.object(planning, "merge", wraps=planning.merge) as merge:
        for step in range(10):
            merge.reset_mock()
            run.save(state_at(step), step=step, wait=step % 2 == 0)
            run.wait()
            planned += [step] * merge.call_count
    assert planned == ([0, 3, 5, 6, 8] if RANK == 0 else [])
    for step in range(10):
        state, expected = state_at(step + 100), state_at(step)
        if step < 8:
            del state["added"]
        run.restore(state, version=step)
        for each in (state, expected):
            each["own"] = each["own"].value
        assert_same_values(whole(state), whole(expected))


def fail_together():
    run = tk.Run("team/failing")
    with pytest.raises(tk.UnsupportedError, match=r"own\.2"):
        run.save({"own": tk.PerRank(object() if RANK == 2 else 0)})
    with pytest.raises(tk.UsageError, match=r"rank 0 saves team/failing@10, but rank 1 .*@11"):
        run.save({"w": torch.zeros(2)}, step=10 + RANK)
    run.save({"w": torch.ones(2), "own": tk.PerRank(torch.ones(2))})
    state = {"w": torch.zeros(2), "own": tk.PerRank(torch.zeros(3 if RANK == 1 else 2))}
    with pytest.raises(tk.MismatchError, match=r"own\.1"):
        run.restore(state)
    assert not state["w"].any()


def dcp_state(dimension, seed):
    torch.manual_seed(seed)
    big, few = (
        distribute_tensor(torch.randn(*s), MESH, [Shard(dimension)]) for s in ((1001, 1003), (2, 2))
    )
    return {
        "t": {"big": big, "few": few, "copy": torch.randn(5)},
        "groups": [{"lr": seed, "pair": (1, seed)}],
        "step": seed,
    }


def save_dcp():
    planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
    dcp.save(dcp_state(0, 1), storage_writer=tk.dcp.Writer("team/dcp@1"), planner=planner)
    dcp.save(
        dcp_state(0, 2), checkpoint_id="team/dcp@2", storage_writer=tk.dcp.Writer(), planner=planner
    )
    assert_same_values(tk.load("team/dcp@2"), whole(dcp_state(0, 2)))
    # As it would be sent to another process.
    writer = pickle.loads(pickle.dumps(tk.dcp.Writer("team/dcp@3")))
    dcp.async_save(dcp_state(0, 3), storage_writer=writer).result()


def load_dcp():
    for dimension in (0, 1):
        state = dcp_state(dimension, 0)
        PROXY.take_counts()
        dcp.load(state, storage_reader=tk.dcp.Reader("team/dcp"))
        assert_received_only(state["t"].values())
        assert_same_values(whole(state), whole(dcp_state(0, 3)))
        state = dcp_state(dimension, 0)
        tk.Run("team/dcp").restore(state)
        assert_received_only(state["t"].values())
        assert_same_values(whole(state), whole(dcp_state(0, 3)))


def large_state():
    return {
        "w": distribute_tensor(torch.randn(2, 20_000_000), MESH, [Shard(0)], src_data_rank=None)
    }


def die_while_saving():
    run, first_rank = tk.Run("tight/run"), [os.getpid()]
    dist.broadcast_object_list(first_rank)
    run.save(large_state(), wait=False)
    sent = 0
    while RANK == 1 and sent < 1_000_000:
        time.sleep(0.001)
        sent += PROXY.take_counts()[1]
    # The launcher would end rank 0 as abruptly, and it then cannot give its reservation back.
    if RANK == 1:
        os.kill(first_rank[0], signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
    run.wait()


def save_after_restart():
    run, state = tk.Run("tight/run"), large_state()
    assert run.restore(state) == 0
    run.estimate(state).require_fit()
    # The group is destroyed before this ends.
    run.save(state, wait=False)


if __name__ == "__main__":
    MESH = join_job()
    PROXY = Forwarder(os.environ["TENSORKEEP_SERVER"])
    os.environ["TENSORKEEP_SERVER"] = PROXY.address
    # The proxy must see all the data that it is to count.
    os.environ["TENSORKEEP_TRANSPORT"] = "grpc"
    warnings.filterwarnings("ignore", ".*was saved by 4 ranks")
    run_named(globals())
