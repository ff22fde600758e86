"""Ranks of test_ranks.py: each way to spread a model over ranks, saved by two of them.

A recipe returns a state, and a function that trains it for one step and returns values by name.
"""

import collections
import contextlib
import copy
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchao.float8
import torchao.optim
from torch.distributed._shard import sharded_tensor, sharding_spec
from torch.distributed.fsdp import FullStateDictConfig, StateDictType, fully_shard
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP1
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values
from tests.python.jobs import RANK, SIZE, join_job, of_all_ranks, run_named, whole

SAVED_BY = 2


def random(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def network(width=6):
    return torch.nn.Sequential(
        torch.nn.Linear(width, 2 * width), torch.nn.Tanh(), torch.nn.Linear(2 * width, width)
    )


def trained(model, optimizer, values=None, seed=0, width=6):
    def train(step):
        optimizer.zero_grad()
        model(random(100 * seed + step, 16, width)).sin().sum().backward()
        optimizer.step()
        return values() if values else {k: whole(p.detach()) for k, p in model.named_parameters()}

    return {"model": model, "optim": optimizer}, train


def ddp():
    model = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.BatchNorm1d(6))
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    return trained(wrapped, torch.optim.Adam(model.parameters()), model.state_dict, seed=RANK)


def experts():
    """Each rank has its own, under the same names."""
    model = network()
    return trained(model, torch.optim.Adam(model.parameters()), seed=RANK)


def weights_per_rank():
    state, train = experts()
    return {key: tk.PerRank(value) for key, value in state.items()}, train


def megatron():
    """Rows of a plain parameter. The loss is a sum over rows, so it needs no communication."""
    rows = 12 // SIZE
    weight = torch.nn.Parameter(torch.randn(12, 6)[RANK * rows :][:rows].clone())
    optimizer = torch.optim.Adam([weight])

    def train(step):
        optimizer.zero_grad()
        (weight * random(step, 6)).square().sum().backward()
        optimizer.step()
        return {"weight": torch.cat(of_all_ranks(weight.detach()))}

    return {"w": tk.Shard(weight, (RANK * rows, 0), (12, 6)), "optim": optimizer}, train


def pipeline(mesh=None, groups=lambda model: model.parameters()):
    """Each layer trains by itself, so that only the split into stages is tested."""
    layers = {f"layer{i}": torch.nn.Linear(6, 6) for i in range(6)}
    own = list(layers)[RANK * 6 // SIZE : (RANK + 1) * 6 // SIZE]
    model = torch.nn.ModuleDict({name: layers[name] for name in own})
    for layer in model.values() if mesh else ():
        fully_shard(layer, mesh=mesh)
    optimizer = torch.optim.Adam(groups(model))

    def train(step):
        optimizer.zero_grad()
        sum(layer(random(step, 4, 6)).sin().sum() for layer in model.values()).backward()
        optimizer.step()
        stages = of_all_ranks({k: whole(p.detach()) for k, p in model.named_parameters()})
        return {key: value for stage in stages for key, value in stage.items()}

    return {"model": model, "optim": optimizer}, train


def pipeline_with_a_rate_for_each_layer():
    def groups(model):
        return [{"params": m.parameters(), "lr": 0.1 * int(k[-1])} for k, m in model.items()]

    return pipeline(groups=groups)


class Wrapper:
    def __init__(self, inner):
        self.inner, self.average = inner, None

    def state_dict(self):
        return {"inner": self.inner.state_dict(), "average": self.average}

    def load_state_dict(self, state):
        self.inner.load_state_dict(state["inner"])
        self.average = state["average"]


def fsdp2_with_state_that_a_new_job_lacks():
    model = fully_shard(network(), mesh=MESH)
    wrapper = Wrapper(torch.optim.Adam(model.parameters()))
    _, train = trained(model, wrapper.inner)

    def train_and_average(step):
        values, weight = train(step), model[0].weight.detach()
        wrapper.average = weight.clone() if step == 0 else wrapper.average + weight
        return values | {"average": wrapper.average.full_tensor()}

    return {"model": model, "optim": wrapper}, train_and_average


def megatron_module():
    state, train = megatron()
    shard, module = state.pop("w"), torch.nn.Module()
    module.weight = shard.tensor
    module.register_state_dict_post_hook(lambda _, saved, *__: saved.update(weight=shard))
    return state | {"model": module}, train


def pipeline_under_fsdp2():
    names = "stage", "data"
    return pipeline(dist.init_device_mesh("cpu", (SIZE, 1), mesh_dim_names=names)["data"])


def zero_redundancy():
    model = network()
    for parameter in model.parameters():
        dist.broadcast(parameter.data, 0)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.1)
    state, train = trained(model, optimizer)

    def train_and_slow_down(step):
        optimizer.param_groups[0]["lr"] *= 0.9
        return train(step)

    return state, train_and_slow_down


def fsdp1(kind=StateDictType.FULL_STATE_DICT, config=None, **options):
    model = FSDP1(network(), device_id=torch.device("cpu"), **options)
    FSDP1.set_state_dict_type(model, kind, config)
    values = lambda: {k: p.detach() for k, p in model.named_parameters()}  # noqa: E731
    return trained(model, torch.optim.Adam(model.parameters()), values, seed=RANK)


def fsdp1_with_original_parameters():
    return fsdp1(use_orig_params=True, config=FullStateDictConfig(rank0_only=True))


def fsdp1_local():
    return fsdp1(StateDictType.LOCAL_STATE_DICT)


def fsdp2_with_8_bit_adam():
    model = fully_shard(network(96), mesh=MESH)
    return trained(model, torchao.optim.Adam8bit(model.parameters()), width=96)


def fsdp2_with_adafactor_like_state():
    """State that is cut otherwise than its parameter."""
    model = fully_shard(network(), mesh=MESH)

    class RowScaled(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for p in self.param_groups[0]["params"][::2]:
                rows = p.grad.square().mean(1, keepdim=True)
                self.state[p]["rows"] = rows = rows + self.state[p].get("rows", 1)
                p -= 0.01 * p.grad / rows.sqrt()

    return trained(model, RowScaled(model.parameters(), {}))


def float8_model():
    config = torchao.float8.Float8LinearConfig(enable_fsdp_float8_all_gather=True, emulate=True)
    model = torchao.float8.convert_to_float8_training(network(96), config=config)
    return fully_shard(model, mesh=MESH)


def float8_values(model):
    """The float32 weights within, gathered by hand."""
    parts = {k: p.detach().to_local() for k, p in model.named_parameters()}
    return {k: torch.cat(of_all_ranks(getattr(p, "_tensor", p))) for k, p in parts.items()}


def fsdp2_with_float8_weights():
    """gloo cannot gather float8, so the gradients are made up."""
    model = float8_model()
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)

    def train(step):
        for p in model.parameters():
            p.grad = distribute_tensor(random(step, *p.shape), MESH, p.placements)
        optimizer.step()
        return float8_values(model)

    return {"model": model, "optim": optimizer}, train


def strided():
    tensor = distribute_tensor(torch.randn(12, 3), MESH, [_StridedShard(0, split_factor=2)])

    def train(step):
        tensor.to_local().mul_(step + 0.5)
        return {"w": tensor.full_tensor()}

    return {"w": tensor}, train


def sharded():
    placements = [f"rank:{rank}/cpu" for rank in range(SIZE)]
    tensor = sharded_tensor.empty(sharding_spec.ChunkShardingSpec(0, placements), 12, 3)
    local = tensor.local_tensor().copy_(torch.randn(12, 3).chunk(SIZE)[RANK])

    def train(step):
        return {"w": torch.cat(of_all_ranks(local.mul_(step + 0.5)))}

    return {"w": tensor}, train


# What another world size gives, if not the same values as an unbroken run.
REFUSED, RANK_0S = "refused", "rank 0's buffers"
RECIPES = {
    ddp: RANK_0S,
    experts: REFUSED,
    weights_per_rank: REFUSED,
    megatron: None,
    megatron_module: None,
    pipeline: None,
    pipeline_with_a_rate_for_each_layer: None,
    fsdp2_with_state_that_a_new_job_lacks: None,
    pipeline_under_fsdp2: None,
    zero_redundancy: None,
    fsdp1: REFUSED,
    fsdp1_with_original_parameters: REFUSED,
    fsdp1_local: REFUSED,
    fsdp2_with_8_bit_adam: REFUSED,
    fsdp2_with_adafactor_like_state: None,
    fsdp2_with_float8_weights: None,
    strided: None,
    sharded: None,
}

# A mean over three ranks' gradients rounds otherwise.
ROUNDING = fsdp2_with_adafactor_like_state, fsdp2_with_state_that_a_new_job_lacks


@contextlib.contextmanager
def named(recipe):
    try:
        yield recipe.__name__
    except BaseException as error:
        error.add_note(f"in {recipe.__name__}")
        raise


def save_all():
    for recipe in RECIPES:
        with named(recipe) as name:
            torch.manual_seed(1)
            (state, train), run = recipe(), tk.Run(name)
            estimate = run.estimate(state)
            for step in range(2):
                train(step)
            if recipe is ddp and RANK == 0:
                tk.save(state["model"], "ddp-of-rank-0")
            run.save(state, 2, wait=False)
            ends = [copy.deepcopy(train(step)) for step in range(2, 5)]
            if recipe in (megatron, pipeline, zero_redundancy):
                assert run.wait().logical_bytes == estimate.logical_bytes
            run.wait()
            tk.save(ends[-1], f"{name}-unbroken-{RANK}")


def resume_all():
    for recipe, elsewhere in RECIPES.items():
        with named(recipe) as name:
            torch.manual_seed(2)
            (state, train), run = recipe(), tk.Run(name)
            if SIZE != SAVED_BY and elsewhere == REFUSED:
                with pytest.raises(tk.MismatchError, match=r"tk\.Shard"):
                    run.restore(state)
            elif SIZE != SAVED_BY and elsewhere == RANK_0S:
                with pytest.warns(UserWarning, match="running_mean.*rank 0's"):
                    run.restore(state)
                assert_same_values(state["model"].module.state_dict(), tk.load("ddp-of-rank-0"))
            else:
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", category=UserWarning, module="tensorkeep")
                    assert run.restore(state) == 2
                end = [train(step) for step in range(2, 5)][-1]
                unbroken = tk.load(f"{name}-unbroken-{RANK % SAVED_BY}")
                if SIZE != SAVED_BY and recipe in ROUNDING:
                    torch.testing.assert_close(end, unbroken)
                else:
                    assert_same_values(end, unbroken)


def refuse_together():
    run = tk.Run("refused")
    for offset, cause in (RANK, "overlap"), (0, "cover only 3 of its 4"):
        with pytest.raises(tk.UnsupportedError, match=f"'w'.*{cause}"):
            run.save({"w": tk.Shard(torch.ones(3), [offset], [4])})
    with pytest.raises(tk.UsageError, match="same run and version"):
        tk.Run("pipeline").restore({}, 2 if RANK else None)
    state, _ = pipeline()
    if RANK == 1:
        del state["model"]["layer5"]
    del state["optim"]
    with pytest.raises(tk.MismatchError, match=r"layer5\.weight': not in the state"):
        tk.Run("pipeline").restore(state, strict=False)


class Summing:
    """It loads together with the other ranks."""

    def __init__(self, count):
        self.values = torch.ones(count)

    def state_dict(self):
        return {"values": self.values}

    def load_state_dict(self, state):
        self.values = state["values"]
        self.total = sum(of_all_ranks(len(self.values)))


def keep_what_is_each_ranks_own():
    cache = collections.OrderedDict((key, torch.ones(2)) for key in ("ab", "ba")[RANK])
    saved = {"summing": Summing(3 * RANK), "cache": cache, "own": torch.full([2], 1.001 + RANK)}
    tk.Run("own", store_as={"own": "bfloat16"}).save(saved)
    state = {"summing": Summing(0), "cache": None, "own": torch.zeros(2)}
    tk.Run("own").restore(state)
    assert (state["summing"].total, list(state["cache"])) == (3, list(cache))
    assert state["own"].tolist() == [1 + RANK] * 2

    # Each rank of a ZeRO job saved a part of what every rank of a plain one needs.
    model = network()
    state = {"model": model, "optim": torch.optim.Adam(model.parameters())}
    tk.Run("zero_redundancy").restore(state)
    assert len(state["optim"].state) == 4


def through_dcp():
    saved, fresh = float8_model(), float8_model()
    own = {"expert": random(RANK, 5, 4), "count": RANK}
    dcp.save({"model": saved, **own}, storage_writer=tk.dcp.Writer("dcp"))
    state = {"model": fresh, "expert": torch.zeros(5, 4), "count": None}
    dcp.load(state, storage_reader=tk.dcp.Reader("dcp"))
    assert_same_values(float8_values(fresh), float8_values(saved))
    assert_same_values({key: state[key] for key in own}, own)

    with pytest.raises(dcp.CheckpointException, match="misplaces the rows"):
        dcp.load(strided()[0], storage_reader=tk.dcp.Reader("strided"))

    state, train = fsdp2_with_8_bit_adam()
    train(0)
    moments = {"m": state["optim"].state[state["model"][0].weight]["exp_avg"]}
    expected = moments["m"].to_local().dequantize()
    dcp.save(moments, storage_writer=tk.dcp.Writer("moments"))
    train(1)
    dcp.load(moments, storage_reader=tk.dcp.Reader("moments"))
    assert torch.equal(moments["m"].to_local().dequantize(), expected)


if __name__ == "__main__":
    MESH = join_job()
    # torchao's optimizers would compile a kernel for each shape.
    torch.compiler.set_stance("force_eager")
    run_named(globals())
