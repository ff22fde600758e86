"""Deltas and followers, on GPT-2's bfloat16 weights under real AdamW steps."""

import contextlib
import os
import pydoc_data.topics
import statistics
import threading
import time

import torch
import transformers
from safetensors.torch import save_file

import tensorkeep as tk
from tests.bench.report import ROUNDS, report, seconds_of
from tests.support.forwarder import Forwarder
from tests.support.models import gpt2_folder
from tests.support.programs import Cli, Relay, Server

# Adam's first steps move every weight by the whole learning rate, which later ones do not.
WARM_UP_STEPS = 30
# GPT-2's weights are large, so this rate changes the 1% that 1e-6 does in newer models.
SLOW_RATE = 4e-6


class Trainer:
    """Trains float32 master weights on Python's manual, and rounds them to `weights`."""

    def __init__(self, rate):
        torch.manual_seed(0)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(gpt2_folder()).train()
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            gpt2_folder(), model_max_length=10**9
        )
        self.text = torch.tensor(tokenizer(" ".join(pydoc_data.topics.topics.values())).input_ids)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=rate, fused=True)
        self.weights = {n: p.detach().bfloat16() for n, p in self.model.named_parameters()}
        self.size = sum(weight.nbytes for weight in self.weights.values())

    def step(self, count=1):
        """Returns the share of the rounded weights that have changed."""
        for _ in range(count):
            batch = self.text[torch.randint(len(self.text) - 48, (2, 1)) + torch.arange(48)]
            self.model(batch, labels=batch).loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        changed = 0
        for name, parameter in self.model.named_parameters():
            rounded = parameter.detach().bfloat16()
            changed += int(torch.count_nonzero(rounded != self.weights[name]))
            self.weights[name].copy_(rounded)
        return 2 * changed / self.size

    def empty_like(self):
        return {name: torch.zeros_like(weight) for name, weight in self.weights.items()}

    def check(self, weights):
        assert all(torch.equal(weights[name], own) for name, own in self.weights.items())


@contextlib.contextmanager
def without_shortcuts():
    os.environ["TENSORKEEP_TRANSPORT"] = "grpc"
    try:
        yield
    finally:
        del os.environ["TENSORKEEP_TRANSPORT"]


def estimate_of(work, server, trainer, name, *flags):
    save_file(trainer.weights, work / "next.safetensors")
    answer = Cli(server.address).json(
        "estimate", work / "next.safetensors", name, "--delta", *flags
    )
    return answer["expected_stored_bytes"]


def every_step(work, server, trainer):
    """All traffic passes through forwarders, which count it with gRPC's own."""
    with without_shortcuts(), Forwarder(server.address) as up, Forwarder(server.address) as down:
        run, held = tk.Run("policy", server=up.address, delta=True), trainer.empty_like()
        stored, changed, errors = [run.save(trainer.weights).stored_bytes], [], []
        with tk.follow("policy", into=held, server=down.address) as follower:
            next(follower)
            up.take_counts(), down.take_counts()
            for step in range(2, 51):
                changed.append(trainer.step())
                expected = estimate_of(work, server, trainer, "policy") if step % 8 == 2 else None
                stored.append(run.save(trainer.weights).stored_bytes)
                errors += [abs(expected / stored[-1] - 1)] if expected else []
                next(follower)
                trainer.check(held)
    total, share = 49 * trainer.size, statistics.mean(changed)
    report(f"At {SLOW_RATE:.0e}: share of the weights that a step changes", share)
    report("  sent by the trainer", up.take_counts()[1] / total, at_most=0.015)
    report("  received by a follower", down.take_counts()[0] / total, at_most=0.015)
    report("  50 steps, all kept", sum(stored) / 50 / trainer.size, at_most=0.09)
    report("  the largest error of `estimate`", max(errors), at_most=0.05)
    plan = ["--params", trainer.size // 2, "--optimizer", "none", "--keep", 50, "--delta"]
    forecast = Cli(server.address).json("estimate", *plan, "--changed", f"{share:.4%}")
    report("  the forecast of `estimate --params` / those 50", forecast["kept_bytes"] / sum(stored))


def loads(server, trainer):
    tk.save(trainer.weights, "compressed", server=server.address, compress=True)
    held, times = trainer.empty_like(), {"policy": [], "compressed": []}
    for _ in range(2 + 2 * ROUNDS):
        for name, seconds in times.items():
            seconds.append(seconds_of(tk.Run(name, server=server.address).restore, held))
            trainer.check(held)
    delta, compressed = (statistics.median(seconds[2:]) for seconds in times.values())
    report("GB/s of a same-host load of step 50", trainer.size / 1e9 / delta)
    report("  / a compressed one's", compressed / delta, at_least=0.6)


def publishing(server, trainer):
    """The worker is waiting when the save begins. With whole copies, it need not even poll."""
    with without_shortcuts(), Relay(server, bytes_per_second=100e6) as link:
        held, copied = trainer.empty_like(), trainer.empty_like()
        run = tk.Run("live", server=link.address, delta=True, keep_last=2)
        whole = tk.Run("whole", server=link.address, keep_last=2)
        run.save(trainer.weights)
        fast, slow = [], []
        with tk.follow("live", into=held, server=link.address) as follower:
            next(follower)
            for _ in range(ROUNDS):
                trainer.step()
                worker = threading.Thread(target=next, args=[follower])
                worker.start()
                time.sleep(0.3)
                fast.append(seconds_of(run.save, trainer.weights) + seconds_of(worker.join))
                slow.append(
                    seconds_of(whole.save, trainer.weights) + seconds_of(whole.restore, copied)
                )
                trainer.check(held)
    report("Seconds from a save to a current follower, at 100 MB/s", statistics.median(fast))
    report("  whole copies' / that", statistics.median(slow) / statistics.median(fast), at_least=10)


def unrelated(server, trainer):
    times, sizes = {"delta": [], "compress": []}, {}
    for number in range(1 + 2 * ROUNDS):
        noise = {n: (0.02 * torch.randn(w.shape)).bfloat16() for n, w in trainer.weights.items()}
        # Each goes first in turn.
        for option, seconds in sorted(times.items(), reverse=number % 2 == 0):
            os.sync()
            start = time.perf_counter()
            saved = tk.save(noise, f"noise-{option}", server=server.address, **{option: True})
            seconds.append(time.perf_counter() - start)
            sizes[option] = saved.stored_bytes
    delta, compress = (statistics.median(seconds[1:]) for seconds in times.values())
    report("Unrelated values: size / compressed", sizes["delta"] / sizes["compress"], at_most=1)
    report("  rate / compressed", compress / delta, at_least=0.7)


def fine_tune(work, server):
    trainer = Trainer(2e-5)
    tk.save(trainer.weights, "base", server=server.address, compress=True)
    report("At 2e-5: share of the weights that 100 steps change", trainer.step(100))
    expected = estimate_of(work, server, trainer, "tuned", "--base", "base")
    saved = tk.save(trainer.weights, "tuned", server=server.address, delta=True, base="base")
    report("  stored against the base model", saved.stored_bytes / trainer.size, at_most=0.27)
    report("  the error of `estimate`", abs(expected / saved.stored_bytes - 1), at_most=0.05)


def deltas(work):
    with Server(work / "store") as server:
        trainer = Trainer(SLOW_RATE)
        trainer.step(WARM_UP_STEPS)
        every_step(work, server, trainer)
        loads(server, trainer)
        publishing(server, trainer)
        unrelated(server, trainer)
        del trainer
        fine_tune(work, server)
