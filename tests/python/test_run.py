"""One process trains, saves and resumes."""

import copy
import os
import signal
import threading
import time

import pytest
import torch
import transformers

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values
from tests.python import scripts
from tests.support.programs import Server, wait_until

pytestmark = pytest.mark.quick


class Batches:
    def __init__(self):
        self.position = 0

    def next(self):
        self.position += 1
        return (torch.randint(50, (2, 16)) + self.position) % 50

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def new_job():
    config = transformers.GPT2Config(vocab_size=50, n_positions=16, n_embd=32, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    return {
        "model": model,
        "optim": optimizer,
        "sched": torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=20),
        "scaler": torch.amp.GradScaler("cpu", growth_interval=2),
        "rng": tk.RNG(),
        "data": tk.PerRank(Batches()),
        "losses": [],
    }


def train(job, steps):
    for _ in range(steps):
        tokens = job["data"].value.next()
        loss = job["model"](tokens, labels=tokens).loss
        job["optim"].zero_grad()
        job["scaler"].scale(loss).backward()
        job["scaler"].step(job["optim"])
        job["scaler"].update()
        job["sched"].step()
        job["losses"].append(loss.item())
    return loss


def test_a_resumed_run_continues_bit_for_bit():
    job, run = new_job(), tk.Run("team/gpt", keep_last=2)
    assert run.restore(job) == 0
    for step in (1, 2, 3):
        run.save(job, step=step, metrics={"loss": train(job, 1)}, wait=False)
    train(job, 4)
    assert run.wait().metrics == {"loss": job["losses"][2]}
    assert [each.step for each in run.checkpoints()] == [2, 3]

    resumed = new_job()
    assert tk.Run("team/gpt").restore(resumed) == 3
    train(resumed, 4)
    assert resumed["losses"] == job["losses"]
    for key in ("model", "optim", "sched", "scaler"):
        assert_same_values(resumed[key].state_dict(), job[key].state_dict())
    assert resumed["model"].lm_head.weight is resumed["model"].transformer.wte.weight


def test_transformers_loads_what_python_saved(cli, tmp_path):
    job = new_job()
    train(job, 1)
    tk.Run("gpt").save(job)
    job["model"].config.save_pretrained(tmp_path / "hf")
    cli(
        "pull",
        "gpt",
        tmp_path / "hf/model.safetensors",
        "--only",
        "model.*",
        "--strip-prefix",
        "model.",
    )
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "hf")
    assert_same_values(dict(loaded.state_dict()), dict(job["model"].state_dict()))


def test_the_estimate_counts_the_state_that_is_to_come(cli):
    job, run = new_job(), tk.Run("team/gpt", keep_last=2)
    untouched = torch.get_rng_state()
    estimate = run.estimate(job).require_fit()
    assert not job["optim"].state
    assert torch.equal(torch.get_rng_state(), untouched)
    cli("quota", "team", 3 * estimate.max_stored_bytes - 1)
    with pytest.raises(tk.NoSpaceError, match="3 x"):
        run.estimate(job).require_fit()
    train(job, 1)
    saved = run.save(job)
    assert saved.logical_bytes == estimate.logical_bytes
    assert saved.stored_bytes <= estimate.max_stored_bytes


def test_a_mismatch_lists_everything_and_changes_nothing():
    def layers(*sizes):
        return torch.nn.Sequential(*(torch.nn.Linear(2, size) for size in sizes))

    tk.save({"model": layers(2, 3, 4), "t": torch.ones(2), "epoch": 7, "old": 1}, "m")
    state = {"model": layers(2, 5), "t": torch.zeros(2).half(), "epoch": 0, "new": torch.ones(1)}
    before = copy.deepcopy(state["model"].state_dict())
    with pytest.raises(tk.MismatchError) as raised:
        tk.Run("m").restore(state)
    paths = {line.split("'")[1] for line in raised.value.mismatches}
    assert paths == {
        "new",
        "old",
        "t",
        *(f"model.{i}.{p}" for i in (1, 2) for p in ("weight", "bias")),
    }
    assert "the checkpoint has float32 [2], the state float16 [2]" in str(raised.value)
    assert_same_values(state["model"].state_dict(), before)
    assert state["epoch"] == 0

    part = {"epoch": 0}
    tk.Run("m").restore(part, strict=False)
    assert part == {"epoch": 7}


def test_only_a_run_that_resumed_replaces_a_step():
    state = {"w": torch.ones(2)}
    first = tk.Run("m")
    first.save(state, step=1)
    first.save({"w": torch.full((2,), torch.nan)}, step=2)
    second = tk.Run("m")
    with pytest.raises(tk.InputError, match="overwrite"):
        second.save(state, step=2)
    assert second.restore(state, "healthy") == 1
    assert second.save(state, step=2).healthy
    with pytest.raises(tk.NotFoundError):
        second.restore(state, 3)


def test_each_failure_has_its_class(cli, server):
    tk.save(torch.randn(10**5), "m")
    [segment] = [path for path in server.objects() if path.stat().st_size > 4 * 10**5]
    with segment.open("r+b") as file:
        file.seek(20_000)
        file.write(b"rot")
    with pytest.raises(tk.DamagedError):
        tk.load("m")
    with pytest.raises(tk.UsageError):
        tk.Run("m@1")
    server.kill()
    with pytest.raises(tk.UnavailableError) as raised:
        tk.Run("m", retry_seconds=0).restore({})
    assert raised.value.exit_code == 5


def test_a_background_save_has_the_values_of_the_call_and_outlasts_a_restart(server):
    state, run = {"a": torch.randn(30, 10**6), "b": torch.randn(50, 40).t()}, tk.Run("m")
    expected = copy.deepcopy(state)
    run.save(state, wait=False)
    for tensor in state.values():
        tensor.zero_()
    wait_until(lambda: len(server.objects()) > 1, "the first segment")
    server.kill()
    with Server(server.data, listen=server.address):
        assert run.wait().step == 1
        assert_same_values(tk.load("m"), expected)


def resident_bytes():
    with open("/proc/self/statm") as file:  # noqa: PTH123
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_blocking_save_copies_nothing_and_background_saves_share_one_copy():
    state, run = {"w": torch.randn(50 * 2**20)}, tk.Run("m", keep_last=1)
    before = resident_bytes()
    run.save(state)
    assert resident_bytes() - before < 0.3 * state["w"].nbytes
    for _ in range(4):
        run.save(state, wait=False)
    assert resident_bytes() - before < 1.3 * state["w"].nbytes
    run.wait()


def test_a_background_failure_is_raised_by_a_wait_by_the_next_save_and_at_exit(cli):
    cli("quota", "default", "1KB")
    run = tk.Run("m")
    for later in (run.wait, lambda: run.save({})):
        run.save(torch.ones(9999), wait=False)
        with pytest.raises(tk.NoSpaceError):
            later()
    code = "import numpy, tensorkeep as tk; tk.Run('m').save(numpy.ones(9999), wait=False)"
    assert "NoSpaceError" in scripts.run(code, status=1)
    cli("quota", "default", "1GB")
    scripts.run(code)
    assert len(run.checkpoints()) == 1


def test_other_threads_run_and_ctrl_c_ends_a_save(cli, server):
    tk.save(1, "first")
    server.process.send_signal(signal.SIGSTOP)
    # This thread could not send the signal if the save held the GIL.
    threading.Thread(target=lambda: (time.sleep(0.3), os.kill(os.getpid(), signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        tk.save(torch.ones(9), "m")
    server.process.send_signal(signal.SIGCONT)
    assert cli.json("ls", "m") == []


class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        with pytest.raises(tk.InputError, match="forked"):
            tk.load("m")
        return index**2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_lives_beside_forked_workers():
    run = tk.Run("m")
    for epoch in range(2):
        run.save({"w": torch.randn(10**7)}, wait=False)
        loader = torch.utils.data.DataLoader(
            Squares(), num_workers=2, multiprocessing_context="fork"
        )
        assert sum(loader) == 140
        assert run.wait().step == epoch + 1
