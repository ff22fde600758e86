"""Signals in one process. test_on_ranks.py has those to one rank of several."""

import signal

import pytest
import torch

import tensorkeep as tk
from tests.python import scripts

pytestmark = pytest.mark.quick

JOB = """
    import multiprocessing, os, signal, time, numpy, tensorkeep as tk

    signal.signal(signal.SIGUSR1, lambda *_: print("own handler"))
    run, step = tk.Run("m"), 0
    assert not run.preempted()
    # A pool ends its workers with SIGTERM.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(time.sleep, [600])
        pool.apply_async(int).wait(0.2)
    print("training", flush=True)
    while not run.preempted():
        step += 1
        time.sleep(0.01)
    print("saved", run.save({"w": numpy.full(10**7, step)}, step, wait=False).step, flush=True)
    os._exit(0)
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_the_save_after_a_signal_is_durable_when_it_returns(number):
    job = scripts.start(JOB)
    assert job.stdout.readline() == "training\n"
    job.send_signal(number)
    output, errors = job.communicate(timeout=60)
    assert job.returncode == 0, errors
    [checkpoint] = tk.ls()
    assert output.endswith(f"saved {checkpoint.step}\n")
    assert ("own handler" in output) == (number == signal.SIGUSR1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_shielded_workers_outlive_a_signal_to_the_whole_job(number):
    code = f"""
        import os, time, torch, tensorkeep as tk

        run = tk.Run("m")
        workers = dict(num_workers=1, worker_init_fn=tk.shield_worker)
        for step, _ in enumerate(torch.utils.data.DataLoader(range(9), **workers)):
            if run.preempted():
                run.save(step, step)
            if step == 2:
                os.killpg(0, {number:d})
                time.sleep(0.3)
    """
    job = scripts.start(code, start_new_session=True)
    errors = job.communicate(timeout=120)[1]
    assert job.returncode == 0, errors
    assert [each.step for each in tk.ls()] == list(range(3, 9))


def test_an_estimate_says_whether_a_save_fits_a_notice(cli, write):
    state, run = {"w": torch.randn(10**6)}, tk.Run("m")
    assert run.estimate(state).fits_notice(30) is None
    run.save(state)
    estimate = run.estimate(state)
    assert (estimate.fits_notice(3600), estimate.fits_notice(1e-6)) == (True, False)
    path = write(state)
    assert cli.json("estimate", path, "--notice", "1h")["fits_notice"] is True
    assert "Fits the notice   NO" in cli.text("estimate", path, "--notice", "0s")
