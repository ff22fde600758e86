"""The buffer into which a background save copies the state."""

import ctypes
import mmap
import resource
from pathlib import Path

import pytest
import torch

import tensorkeep as tk
from tensorkeep._memory.huge_pages import are_huge_pages_allowed
from tensorkeep._memory.spare_pages import SparePages
from tensorkeep._state.live.sizes import staged_bytes_of

MIB = 2**20


def page_faults_of(function, *arguments, **options):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    function(*arguments, **options)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def memory_bytes(kind):
    with Path("/proc/self/smaps_rollup").open() as lines:
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(kind))


def can_collapse():
    madv_collapse = 25
    with mmap.mmap(-1, 4 * MIB, mmap.MAP_PRIVATE) as pages:
        pages.write(bytes(4 * MIB))
        try:
            pages.madvise(madv_collapse)
        except OSError:
            return False
    return are_huge_pages_allowed() and mmap.PAGESIZE == 4096


def split_huge_pages(array):
    """A huge page cannot span two mappings, so this makes two for a moment."""
    for at in range(0, array.size, MIB):
        for rights in mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE:
            page = ctypes.c_void_p(array.ctypes.data + at)
            assert ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), rights) == 0


@pytest.mark.parametrize("first_call", ["restore", "estimate"])
def test_the_first_save_finds_its_buffer_touched(server, first_call):
    state = {"w": torch.randn(32 * MIB)}
    with tk.Run(f"staging-{first_call}", server=server.address) as run:
        before = memory_bytes("LazyFree")
        getattr(run, first_call)(state)
        # The kernel may have these pages back until they are used.
        assert memory_bytes("LazyFree") - before == pytest.approx(128 * MIB, rel=0.1)
        run.save(state, wait=False)
    assert torch.equal(tk.load(run.name, server=server.address)["w"], state["w"])


@pytest.mark.skipif(not can_collapse(), reason="the kernel makes no 2 MiB pages on request")
def test_a_save_rejoins_the_huge_pages_that_the_kernel_has_split(server):
    state = {"w": torch.randn(32 * MIB)}
    with tk.Run("staging-split", server=server.address) as run:
        run.restore(state)
        run.save(state, step=1, wait=False)
        run.wait()
        staging = run._background.staging
        staging._collapsing.join()
        split_huge_pages(staging._buffer)
        before = memory_bytes("AnonHugePages")
        state["w"].normal_()
        run.save(state, step=2, wait=False)
        staging._collapsing.join()
        assert memory_bytes("AnonHugePages") - before > 100 * MIB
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
