"""A Run against Orbax, on JAX's arrays over four CPU devices. It runs in a process of its own."""

import os
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import tensorkeep as tk
from tests.bench.report import ROUNDS, report, seconds_of
from tests.bench.workloads import gpt2_with_adamw
from tests.support.programs import Server

DEVICES = 4


def jax(work):
    flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={DEVICES}"}
    with Server(work / "store") as server:
        command = [sys.executable, "-m", __name__, server.address, work]
        subprocess.run(command, env=os.environ | flags, check=True)


def race(server, work):
    import jax
    import numpy as np
    import orbax.checkpoint as ocp

    mesh, random = jax.sharding.Mesh(np.array(jax.devices()), "x"), np.random.default_rng(0)

    def on_devices(shape):
        is_cut = len(shape) > 0 and shape[-1] % DEVICES == 0
        spec = jax.sharding.PartitionSpec(*[None] * (len(shape) - 1), *["x"] * is_cut)
        values = random.standard_normal(shape, np.float32)
        return jax.device_put(values, jax.sharding.NamedSharding(mesh, spec))

    state = {name: on_devices(tuple(shape)) for name, shape in gpt2_with_adamw().items()}
    run, orbax = tk.Run("jax", server=server, keep_last=1), ocp.StandardCheckpointer()
    restored = {}

    def save_with_orbax(folder):
        orbax.save(folder, state)
        orbax.wait_until_finished()

    def restore_with_orbax(folder):
        restored.update(jax.block_until_ready(orbax.restore(folder, state)))

    def restore_with_run(_):
        restored.update(state)
        run.restore(restored)
        jax.block_until_ready(restored)

    def save_with_run(_):
        run.save(state)

    times = defaultdict(list)
    for number in range(ROUNDS):
        # Every value changes, so that no save can reuse another's.
        state = jax.block_until_ready(jax.tree.map(lambda each: each + 1, state))
        folder = work / f"orbax-{number}"
        for step in (save_with_run, save_with_orbax, restore_with_run, restore_with_orbax):
            os.sync()
            times[step].append(seconds_of(step, folder))
            assert all(np.array_equal(each, state[name]) for name, each in restored.items())
            restored.clear()
        shutil.rmtree(folder)

    size = sum(each.nbytes for each in state.values())
    rates = [size / statistics.median(each) / 1e9 for each in times.values()]
    for verb, (ours, theirs) in {"Save": rates[:2], "Restore": rates[2:]}.items():
        report(f"{verb} of JAX's arrays, in GB/s", ours)
        report("  Orbax's", theirs)
        report("  ratio", ours / theirs, at_least=1)


if __name__ == "__main__":
    race(sys.argv[1], Path(sys.argv[2]))
