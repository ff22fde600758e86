"""The buffer into which a background save copies the state."""

import resource
from pathlib import Path

import pytest
import torch

import tensorkeep as tk
from tensorkeep._memory.spare_pages import SparePages
from tensorkeep._state.live.sizes import staged_bytes_of

MIB = 2**20


def page_faults_of(function, *arguments, **options):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    function(*arguments, **options)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def lazily_freed_bytes():
    with Path("/proc/self/smaps_rollup").open() as lines:
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("LazyFree"))


@pytest.mark.parametrize("first_call", ["restore", "estimate"])
def test_the_first_save_finds_its_buffer_touched(server, first_call):
    state = {"w": torch.randn(32 * MIB)}
    with tk.Run(f"staging-{first_call}", server=server.address) as run:
        before = lazily_freed_bytes()
        getattr(run, first_call)(state)
        # The kernel may have these pages back until they are used.
        assert lazily_freed_bytes() - before == pytest.approx(128 * MIB, rel=0.1)
        run.save(state, wait=False)
    assert torch.equal(tk.load(run.name, server=server.address)["w"], state["w"])


@pytest.mark.parametrize("size", [MIB, 64 * MIB, 100 * MIB + 1])
def test_spare_pages_take_the_size_that_is_needed(size):
    spare = SparePages(64 * MIB)
    spare.wait()
    pages = torch.frombuffer(spare.take(size), dtype=torch.uint8)
    assert len(pages) == size
    assert page_faults_of(pages[: 64 * MIB].numpy().fill, 7) < 20
    assert int(pages[0]) == 7


def test_the_size_counts_optimizer_state_to_come_and_no_tensor_twice():
    model = torch.nn.Linear(100, 10, bias=False)
    state = {
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters()),
        "again": [model.weight],
        "planned": torch.empty(10**12, device="meta"),
        "own": tk.Shard(torch.zeros(5), [0], [10]),
    }
    assert staged_bytes_of(state, world_size=2) == 3 * 4000 // 2 + 20
