"""The Python package beside the C++ client, PyTorch's distributed checkpoint and safetensors."""

import os
import random
import shutil
import statistics
import subprocess
import time
import warnings
from collections import defaultdict

import torch
import torch.distributed.checkpoint as dcp
import transformers
from safetensors.torch import save_file

import tensorkeep as tk
from tests.bench.report import ROUNDS, report, seconds_of
from tests.support.programs import Cli, Server, program, wait_until


def gpt2_with_adamw():
    with torch.device("meta"):
        parameters = dict(transformers.GPT2Model(transformers.GPT2Config()).named_parameters())
    return {
        part: {name: torch.randn(parameter.shape) for name, parameter in parameters.items()}
        for part in ("model", "exp_avg", "exp_avg_sq")
    }


class Measures:
    def __init__(self, work, server, cpp):
        self.work, self.cli, self.cpp = work, Cli(server.address), cpp
        self.run = tk.Run("python", server=server.address)
        self.state, self.target = gpt2_with_adamw(), gpt2_with_adamw()
        self.pairs = [
            (self.target[part][name], tensor)
            for part, tensors in self.state.items()
            for name, tensor in tensors.items()
        ]
        self.size = sum(tensor.nbytes for _, tensor in self.pairs)
        self.times = defaultdict(list)

    def time(self, name, function, *arguments, **options):
        time.sleep(0.1)  # PyTorch's threads spin for a while after their work.
        self.times[name].append(seconds_of(function, *arguments, **options))

    def forget(self):
        self.cli("rm", "python")
        os.sync()

    def in_cpp(self):
        self.cpp.stdin.write(".")
        self.cpp.stdin.flush()
        for _ in range(3):
            name, rate = self.cpp.stdout.readline().split("\t")
            self.times[f"C++: {name}"].append(self.size / float(rate))
        wait_until(lambda: not self.cli.json("ls"), "the C++ client to clean up")
        os.sync()

    def blocking(self):
        self.time("save", self.run.save, self.state)
        self.time("cold restore", self.run.restore, self.target)
        self.time("restore", self.run.restore, self.target)
        self.forget()

    def in_background(self):
        self.time("one copy", lambda: [to.copy_(source) for to, source in self.pairs])
        self.time("stall", self.run.save, self.state, wait=False)
        self.run.wait()
        self.forget()

    def with_dcp(self):
        folder, saving = self.work / "dcp", []
        self.time(
            "dcp.async_save stall",
            lambda: saving.append(dcp.async_save(self.state, checkpoint_id=folder)),
        )
        saving[0].result()
        self.time("dcp.load", dcp.load, self.target, checkpoint_id=folder)
        shutil.rmtree(folder)
        os.sync()

    def small_tensors(self):
        tensors = {f"layer.{i}": torch.randn(256) for i in range(100_000)}
        path = self.work / "small.safetensors"

        def save_durably():
            save_file(tensors, path)
            with path.open("rb") as file:
                os.fsync(file.fileno())

        for _ in range(ROUNDS):
            self.time("100,000 tensors: safetensors", save_durably)
            path.unlink()
            self.time("100,000 tensors", self.run.save, tensors)
            self.forget()


def python(work):
    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    with Server(work / "store") as server:
        client = [*program("tensorkeep-bench"), "client", server.address]
        with subprocess.Popen(
            client, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as cpp:
            measures = Measures(work, server, cpp)
            turns = [measures.in_cpp, measures.blocking, measures.in_background, measures.with_dcp]
            # What went before changes how fast the disk is.
            order = random.Random(0)
            for _ in range(2 * ROUNDS):
                for measure in order.sample(turns, len(turns)):
                    measure()
        measures.small_tensors()

    median = {name: statistics.median(values) for name, values in measures.times.items()}
    print("Seconds, the median of the rounds (lowest to highest)")
    for name, values in sorted(measures.times.items()):
        print(f"  {name:<56}{median[name]:>9.3f}  ({min(values):.3f} to {max(values):.3f})")
    report("Stall / one copy", median["stall"] / median["one copy"], at_most=1.2)
    report("Stall / dcp.async_save's", median["stall"] / median["dcp.async_save stall"], at_most=1)
    report("Rate of a save / C++'s", median["C++: durable save"] / median["save"], at_least=0.9)
    report("Rate of a restore / C++'s", median["C++: warm load"] / median["restore"], at_least=0.9)
    report("Rate of a restore / dcp.load's", median["dcp.load"] / median["restore"], at_least=2)
    small = median["100,000 tensors"] / median["100,000 tensors: safetensors"]
    report("Time for 100,000 tensors / safetensors'", small, at_most=2)
