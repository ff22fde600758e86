"""Ranks of test_ranks.py: random states over random layouts, from a seed that all ranks share.

The promise: every rank gets its own values back, or all get the same refusal and nothing changes.
At another world size, weights that differed are refused, and all else is whole or rank 0's.
"""

import copy
import dataclasses
import random
import warnings

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values, random_bits
from tests.python.jobs import RANK, SIZE, join_job, of_all_ranks, run_named
from tests.support.programs import SEED

CASES = 25
SHARDED = "dtensor", "declared"
DIFFERING = "one element", "every rank", "shape", "replica"
LAYOUTS = "replicated", "replicated", "some ranks", *SHARDED, *DIFFERING


@dataclasses.dataclass
class Leaf:
    seed: int
    path: tuple
    role: str
    layout: str
    shape: tuple
    dtype: torch.dtype

    def values(self, rank, saved_by):
        """What that rank saved, or all of it if it is sharded."""
        choose = random.Random(self.seed)
        odd_rank, element = (
            choose.randrange(saved_by),
            choose.randrange(self.shape[0] * self.shape[1]),
        )
        is_own = self.layout in ("every rank", "shape", "replica")
        if self.role == "value":
            is_odd = is_own or (self.layout == "one element" and rank == odd_rank)
            return {"n": [self.seed, (1.5, None)], f"key {rank * is_odd}": (rank + 1) * is_odd}
        torch.manual_seed(self.seed + rank * is_own)
        tensor = random_bits(
            self.dtype, self.shape[0] + rank * (self.layout == "shape"), self.shape[1]
        )
        if self.layout == "one element" and rank == odd_rank:
            tensor.view(-1)[element : element + 1].view(torch.uint8)[0] ^= 1
        return tensor

    def holders(self, size):
        """Another world size is another split into stages."""
        choose = random.Random(self.seed + size)
        count = choose.randrange(1, size) if self.layout == "some ranks" else size
        return choose.sample(range(size), count)

    def local(self, tensor):
        choose = random.Random(self.seed + SIZE)
        dimension = choose.randrange(2)
        if self.role == "value" or self.layout not in (*SHARDED, "replica"):
            return tensor
        if self.layout == "replica":
            return DTensor.from_local(tensor, MESH, [Replicate()])
        if self.layout == "dtensor":
            return distribute_tensor(tensor, MESH, [Shard(dimension)], src_data_rank=None)
        extent = self.shape[dimension]
        cuts = [0, *sorted(choose.randint(0, extent) for _ in range(SIZE - 1)), extent]
        offset = [0, 0]
        offset[dimension] = cuts[RANK]
        return tk.Shard(
            tensor.narrow(dimension, cuts[RANK], cuts[RANK + 1] - cuts[RANK]), offset, self.shape
        )


def leaves_of(seed):
    choose, leaves = random.Random(seed), []
    # Half of the cases have no weights that differ, so that they can change their world size.
    may_differ = choose.random() < 0.5
    for index in range(choose.randint(1, 9)):
        role = choose.choice(["tensor", "parameter", "buffer", "value"])
        layouts = [each for each in LAYOUTS if role == "tensor" or each != "declared"]
        if not may_differ:
            lasting = DIFFERING[:2] if role in ("buffer", "value") else ()
            layouts = [each for each in layouts if each not in DIFFERING or each in lasting]
        folders = [choose.choice(["a", "b", 7]) for _ in range(choose.randrange(3))]
        path = (*folders, *["module"] * (role in ("parameter", "buffer")), f"x{index}")
        shape = choose.randint(1, 7), choose.randint(2, 7)
        dtype = choose.choice([torch.float32, torch.bfloat16, torch.float64])
        leaves.append(
            Leaf(choose.getrandbits(30), path, role, choose.choice(layouts), shape, dtype)
        )
    return leaves


def state_of(leaves, values):
    """Every folder holds a tensor, so that it is restored key by key."""
    state = {}
    for leaf in leaves:
        holder = state
        for key in leaf.path[:-1]:
            empty = torch.nn.Module() if key == "module" else {"anchor": torch.ones(1)}
            holder = holder.setdefault(key, empty)
        if RANK not in leaf.holders(SIZE):
            continue
        value = leaf.local(values(leaf))
        if leaf.role == "parameter":
            holder.register_parameter(leaf.path[-1], torch.nn.Parameter(value))
        elif leaf.role == "buffer":
            holder.register_buffer(leaf.path[-1], value)
        else:
            holder[leaf.path[-1]] = value
    return state | {"last": 1}


def blank(value):
    return torch.full_like(value, 3) if isinstance(value, torch.Tensor) else None


def plain(value):
    if isinstance(value, torch.nn.Module):
        value = dict(value.state_dict())
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, tk.Shard):
        value = value.tensor
    return copy.deepcopy(value.to_local().clone() if isinstance(value, DTensor) else value)


def restore(seed, saved_by, state):
    """Returns the refusal, if there is one, having checked that all ranks agree on it."""
    before, refusal = plain(state), None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error" if saved_by == SIZE else "ignore")
            warnings.filterwarnings("ignore", ".*has NaN")
            tk.Run(f"by-{saved_by}/case-{seed}").restore(state)
    except tk.MismatchError as error:
        refusal = str(error)
        assert_same_values(plain(state), before, f"case {seed}")
    assert set(of_all_ranks(refusal)) == {refusal}, seed
    return refusal


def seeds(saved_by):
    start = (SEED * 10 + saved_by) * CASES
    return range(start, start + CASES)


def save_cases():
    for seed in seeds(SIZE):
        leaves = leaves_of(seed)
        saved, run = (
            state_of(leaves, lambda leaf: leaf.values(RANK, SIZE)),
            tk.Run(f"by-{SIZE}/case-{seed}"),
        )
        run.save(saved, wait=seed % 2 == 0)
        run.wait()
        state = state_of(leaves, lambda leaf: blank(leaf.values(RANK, SIZE)))
        if seed % 3 == 0:
            extra = {"unsaved": torch.ones(2)} if seed % SIZE == RANK else {}
            assert "'unsaved': not in the checkpoint" in restore(seed, SIZE, state | extra)
        assert restore(seed, SIZE, state) is None
        assert_same_values(plain(state), plain(saved), f"case {seed}")


def restore_cases_of_others():
    for saved_by in {2: [4], 3: [2, 4]}[SIZE]:
        for seed in seeds(saved_by):
            leaves = leaves_of(seed)
            state = state_of(leaves, lambda leaf, n=saved_by: blank(leaf.values(0, n)))
            refusal = restore(seed, saved_by, state)
            weights = [leaf for leaf in leaves if leaf.role in ("tensor", "parameter")]
            if any(leaf.layout in DIFFERING for leaf in weights):
                assert "tk.Shard" in refusal, seed
            else:
                assert refusal is None, (seed, refusal)
                expected = state_of(leaves, lambda leaf, n=saved_by: leaf.values(0, n))
                assert_holds(plain(state), plain(expected), f"case {seed}")


def assert_holds(got, expected, path):
    """A plain dict is the union of the ranks', so it may have more keys than rank 0's."""
    if not isinstance(expected, dict):
        return assert_same_values(got, expected, path)
    for key, value in expected.items():
        assert_holds(got[key], value, f"{path}.{key}")
    return None


if __name__ == "__main__":
    MESH = join_job()
    run_named(globals())
