"""What each rank does in test_on_ranks.py."""

import gc
import os
import signal
import threading
import time
import warnings

import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

import tensorkeep as tk
from tests.python.jobs import RANK, SIZE, join_job, of_all_ranks, run_named, whole
from tests.python.lifetime.test_surgery import model_of
from tests.support.forwarder import Forwarder

MESH = join_job()


def shard_of(step):
    return {"w": tk.Shard(torch.full((2**20,), step), [RANK * 2**20], [SIZE * 2**20])}


def signal_server(number):
    dist.barrier()
    if RANK == 0:
        os.kill(int(os.environ["SERVER_PID"]), number)
    dist.barrier()


def outlast_an_outage():
    run = tk.Run("outage", keep_last=100, keep_every=4)
    run.save(shard_of(1), 1)
    make_way = run._background._make_way

    def make_way_late(*arguments):
        """Meanwhile the other ranks cancel the last save, which ends it on this rank too."""
        time.sleep(0.4)
        return make_way(*arguments)

    if RANK == SIZE - 1:
        run._background._make_way = make_way_late
    signal_server(signal.SIGSTOP)
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        for step in range(2, 8):
            time.sleep(0.05 * (step % SIZE == RANK))
            run.save(shard_of(step), step, wait=False)
    signal_server(signal.SIGCONT)
    messages = [str(each.message) for each in told]
    assert len(messages) == 5, messages
    assert of_all_ranks(messages) == [messages] * SIZE
    assert run.wait().step == 7
    assert [tk.load(each)["w"].unique().tolist() for each in run.checkpoints()] == [[1], [4], [7]]


def publish_and_follow():
    """The trainer is sharded by rows, and the worker by columns."""
    torch.manual_seed(0)
    weights, columns = (
        torch.randn(SIZE * 1024, SIZE * 256).bfloat16(),
        slice(RANK * 256, RANK * 256 + 256),
    )
    trained = {"w": tk.Shard(weights[RANK * 1024 :][:1024], [RANK * 1024, 0], weights.shape)}
    held = torch.zeros_like(weights[:, columns]).contiguous()
    with pytest.MonkeyPatch.context() as patch, Forwarder(os.environ["TENSORKEEP_SERVER"]) as link:
        patch.setenv("TENSORKEEP_TRANSPORT", "grpc")
        run = tk.Run("policy", server=link.address, delta=True, keep_last=1)
        into = {"w": tk.Shard(held, [0, columns.start], weights.shape)}
        with tk.follow("policy", into, server=link.address, distributed=True) as follower:
            for step in (1, 2, 3):
                link.take_counts()
                weights[:, ::100] *= 1.01
                run.save(trained, wait=step == 2)
                run.wait()
                assert next(follower).step == step
                assert torch.equal(held, weights[:, columns])
                assert (max(link.take_counts()) < held.nbytes / 30) == (step > 1)
            assert follower.poll(timeout=0.1) is None


def be_preempted():
    run = tk.Run("preempted")
    with pytest.raises(tk.UsageError, match="the same `wait`"):
        run.save({}, wait=RANK == 1)
    for step in range(1, 100):
        if step == 5 and RANK == SIZE - 1:
            os.kill(os.getpid(), signal.SIGTERM)
        if run.preempted():
            break
    assert of_all_ranks(step) == [6] * SIZE
    assert run.save(shard_of(step), step, wait=False).step == 6
    assert run.preempted()


def operate_on_shards():
    torch.manual_seed(1)
    base = model_of(body=5, head=3)
    if RANK == 0:
        tk.save({"model": base}, "team/base@200")
    dist.barrier()
    tuned = model_of(trunk=5, head=7).bfloat16()
    head = tuned.head.weight.clone()
    for layer in tuned.values():
        fully_shard(layer, mesh=MESH)
    run, local = tk.Run("team/tuned"), tuned.trunk.weight.to_local()
    options = {"partial": True, "rename": {"body.": "trunk."}, "cast": True}
    with pytest.warns(UserWarning, match="model.head.weight"):
        assert run.restore({"model": tuned}, "team/base@200", **options) == 200
    assert local.data_ptr() == tuned.trunk.weight.to_local().data_ptr()
    assert torch.equal(whole(tuned.trunk.weight), base.body.weight.bfloat16())
    assert torch.equal(whole(tuned.head.weight), head)
    assert run.save({"model": tuned}, 1).parent == "team/base@200"


def watch_together():
    run = tk.Run("outage")
    assert [each.step for each in run.watch(existing=True, timeout=0)] == [1, 4, 7]


def wait_for_the_server_longer_than_for_a_rank():
    """The job's timeout is short here."""
    run = tk.Run("slow")
    run.save(shard_of(1), 1)
    signal_server(signal.SIGSTOP)
    run.save(shard_of(2), 2, wait=False)
    time.sleep(float(os.environ["JOB_TIMEOUT"]) + 1)
    signal_server(signal.SIGCONT)
    assert run.wait().step == 2
    if RANK == 0:
        with pytest.raises(tk.UnavailableError, match="did not make this call in time"):
            run.save(shard_of(3), 3)
    else:
        time.sleep(float(os.environ["JOB_TIMEOUT"]) + 1)


def be_interrupted():
    run = tk.Run("interrupted")
    run.restore({})
    if RANK == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(1)
        with pytest.raises(KeyboardInterrupt):
            run.save({})
        with pytest.raises(tk.UsageError, match="make a new Run"):
            run.save({})
        assert "tensorkeep-ranks" not in [thread.name for thread in threading.enumerate()]
    dist.barrier()


def leave_during_a_vote():
    run = tk.Run("left")
    run.restore({})
    if RANK == 0:
        run.preempted()
        del run
        gc.collect()
    dist.barrier()


def name_the_interface():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "absent0")
        with pytest.raises(tk.UnavailableError, match="GLOO_SOCKET_IFNAME"):
            tk.Run("m").restore({})
        # As in a job that has only NCCL.
        patch.delenv("GLOO_SOCKET_IFNAME")
        patch.setenv("NCCL_SOCKET_IFNAME", "=lo")
        link = tk._ranks.gloo.GlooLink(dist, dist.default_pg_timeout, job_uses_gloo=False)
        assert link.start_vote(RANK == 1)(60)


run_named(globals())
