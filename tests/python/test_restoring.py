"""States that are not simply filled in place."""

import collections
import copy
import gc
import random

import accelerate
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.ao import quantization
from torch.testing._internal.two_tensor import TwoTensor

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values, random_bits
from tests.python import scripts

pytestmark = [
    pytest.mark.quick,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning"),
]


def job(kind=torch.optim.Adam, steps=0):
    model = torch.nn.Linear(3, 2)
    optimizer = kind(model.parameters())
    for _ in range(steps):
        model(torch.randn(3)).sum().backward()
        optimizer.step()
    return {"model": model, "optim": optimizer}


def test_an_optimizer_that_dcp_saved_keeps_its_state():
    saved, fresh = job(steps=3), job()
    dcp.save(saved, storage_writer=tk.dcp.Writer("m"))
    tk.Run("m").restore(fresh)
    assert_same_values(fresh["optim"].state_dict(), saved["optim"].state_dict())


@pytest.mark.parametrize("partial", [False, True])
def test_an_optimizer_keeps_the_tensors_of_its_rates_and_step_counts(partial):
    def with_rates(first, second):
        model = torch.nn.Linear(3, 2)
        groups = [{"params": [model.weight], "lr": first}, {"params": [model.bias], "lr": second}]
        optimizer = torch.optim.Adam(groups)
        model(torch.randn(3)).sum().backward()
        optimizer.step()
        return {"model": model, "optim": optimizer}

    saved = with_rates(torch.tensor(0.5), torch.tensor(0.25))
    saved["optim"].step()
    tk.Run("m").save(saved)
    rates = torch.tensor(1.0), torch.tensor(1.0)
    state = with_rates(*rates)
    count = state["optim"].state[state["model"].bias]["step"]
    tk.Run("m").restore(state, partial=partial)
    assert (*rates, count) == (0.5, 0.25, 2)
    assert state["optim"].param_groups[1]["lr"] is rates[1]
    assert state["optim"].state[state["model"].bias]["step"] is count

    sharing = with_rates(*[torch.tensor(1.0)] * 2)
    tk.Run("m").restore(sharing, partial=partial)
    assert [group["lr"] for group in sharing["optim"].param_groups] == [0.5, 0.25]


def test_a_rate_that_is_shared_stays_shared_unless_the_saved_ones_differ():
    def with_rates(own, first, second):
        weights = [torch.nn.Parameter(torch.randn(2)) for _ in range(2)]
        optimizers = [
            torch.optim.SGD([w], lr) for w, lr in zip(weights, (first, second), strict=True)
        ]
        return {"rate": own, "optimizers": optimizers}

    def rates_of(state):
        return [each.param_groups[0]["lr"] for each in state["optimizers"]]

    half = torch.tensor(0.5)
    tk.Run("m").save(with_rates(half, half, torch.tensor(0.25)))
    rate = torch.tensor(1.0)
    for state in with_rates(torch.tensor(1.0), rate, rate), with_rates(rate, rate, rate):
        tk.Run("m").restore(state)
        assert rates_of(state) == [0.5, 0.25]
        assert rates_of(state)[0] is rate


def test_a_modules_expanded_buffer_is_a_mismatch():
    saved, state = job(), job()
    for each in saved, state:
        each["model"].register_buffer("ids", torch.randn(5).expand(4, 5))
    tk.Run("m").save(saved)
    with pytest.raises(tk.MismatchError, match=r"'model\.ids': it is expanded"):
        tk.Run("m").restore(state)
    assert not torch.equal(state["model"].weight, saved["model"].weight)
    tk.Run("m").restore(state, partial=True)
    assert torch.equal(state["model"].weight, saved["model"].weight)


def test_another_kind_of_optimizer_is_a_mismatch():
    tk.save(job(torch.optim.SGD, 1), "m")
    with pytest.raises(tk.MismatchError, match="the state a Adam"):
        tk.Run("m").restore(job())


def test_an_estimate_leaves_a_wrapped_optimizer_alone():
    state = job()
    wrapped = accelerate.Accelerator(cpu=True).prepare(state["optim"])
    assert tk.Run("m").estimate({"optim": wrapped}).logical_bytes == 4 * (2 * 8 + 2)
    assert wrapped.param_groups[0]["params"][0] is state["model"].weight
    assert not wrapped.state


def test_what_is_tied_only_in_the_state_comes_apart():
    saved, shared = {"x": torch.randn(3), "best": torch.randn(3)}, torch.zeros(3)
    tk.save(saved, "m")
    state = {"x": shared, "best": shared}
    tk.Run("m").restore(state)
    assert_same_values(state, saved)


class Buffer:
    def __init__(self):
        self.values = torch.randn(4)

    def state_dict(self):
        return {"values": self.values}

    def load_state_dict(self, state):
        self.values.zero_().add_(state["values"])


def test_an_object_may_clear_itself_and_a_container_keeps_its_class():
    saved = {"buffer": Buffer(), "nested": {"counts": collections.defaultdict(int, a=1)}}
    state = {"buffer": Buffer(), "nested": {"counts": collections.defaultdict(int)}}
    tk.save(saved, "m")
    tk.Run("m").restore(state)
    assert torch.equal(state["buffer"].values, saved["buffer"].values)
    assert (state["nested"]["counts"]["a"], state["nested"]["counts"]["b"]) == (1, 0)


def test_observers_and_lazy_modules_take_their_shapes_from_the_checkpoint():
    def make():
        observer = quantization.default_per_channel_weight_fake_quant()
        return torch.nn.Sequential(torch.nn.LazyLinear(3), observer)

    saved, fresh = make(), make()
    with pytest.raises(tk.UnsupportedError, match="no values yet"):
        tk.save(saved, "m")
    saved(torch.randn(5, 4))
    tk.save(saved, "m")
    tk.Run("m").restore(fresh)
    assert_same_values(fresh.state_dict(), saved.state_dict())


class Renamed(torch.nn.Module):
    """Its layer was once called `old`, and was stored transposed."""

    def __init__(self):
        super().__init__()
        self.new = torch.nn.Linear(3, 2, bias=False)
        self.register_buffer("seen", torch.zeros(0))

    def _load_from_state_dict(self, state, prefix, *arguments):
        if prefix + "old" in state:
            state[prefix + "new.weight"] = state.pop(prefix + "old").t()
        self.seen = torch.zeros_like(state[prefix + "seen"])
        super()._load_from_state_dict(state, prefix, *arguments)


def test_a_module_may_rename_and_resize_as_it_loads():
    saved = {"0.old": torch.randn(3, 2), "0.seen": torch.randn(7)}
    tk.save({"model": saved}, "m")
    model = torch.nn.Sequential(Renamed())
    tk.Run("m").restore({"model": model})
    expected = {"0.seen": saved["0.seen"], "0.new.weight": saved["0.old"].t()}
    assert_same_values(dict(model.state_dict()), expected)


def test_a_module_may_clear_itself_before_it_loads():
    class Resetting(torch.nn.Linear):
        def load_state_dict(self, state):
            self.reset_parameters()
            super().load_state_dict(state)

    saved, fresh = Resetting(3, 2), Resetting(3, 2)
    tk.save(saved, "m")
    tk.Run("m").restore(fresh)
    assert_same_values(fresh.state_dict(), saved.state_dict())


class Growing:
    def __init__(self, count):
        self.items = [torch.randn(n) for n in range(count)]

    def state_dict(self):
        return {"items": self.items, "total": torch.cat([torch.ones(0), *self.items])}

    def load_state_dict(self, state):
        self.items = state["items"]


def test_when_one_object_refuses_its_state_nothing_has_changed():
    def make(count, width):
        state = {"grows": Growing(count), "w": torch.randn(3), "buffer": Buffer()}
        state["buffer"].values = torch.randn(width)
        return state | {"model": torch.nn.Sequential(Renamed(), torch.nn.BatchNorm1d(4))}

    def values(state):
        return copy.deepcopy({k: v if k == "w" else v.state_dict() for k, v in state.items()})

    saved = make(5, 4)
    tk.save(saved, "m")
    wrong_buffer, wrong_norm, wrong_dtype = make(2, 3), make(2, 4), make(2, 4)
    wrong_norm["model"][1] = torch.nn.BatchNorm1d(5)
    wrong_dtype["model"].double()
    for state, named in (
        (wrong_buffer, "buffer.values"),
        (wrong_norm, "1.bias"),
        (wrong_dtype, "64"),
    ):
        before = values(state)
        with pytest.raises(tk.MismatchError, match=named):
            tk.Run("m").restore(state)
        after = values(state)
        # It clears itself before it fails, and takes its former state back.
        assert_same_values(after, before)
    fitting = make(2, 4)
    tk.Run("m").restore(fitting)
    assert_same_values(values(fitting), values(saved))


def two_layers(order, kind=torch.optim.Adam, groups=False):
    model = torch.nn.ModuleDict({name: torch.nn.Linear(3, 3) for name in order})
    rates = {"a": 0.1, "b": 0.2}
    each = [{"params": layer.parameters(), "lr": rates[name]} for name, layer in model.items()]
    return {"optim": kind(each if groups else model.named_parameters()), "model": model}


def step(state):
    def loss():
        state["optim"].zero_grad()
        value = state["model"]["b"](state["model"]["a"](torch.ones(3)).tanh()).square().sum()
        value.backward()
        return value

    state["optim"].step(loss)
    return dict(sorted(state["model"].state_dict().items()))


@pytest.mark.parametrize("groups", [False, True])
def test_optimizer_state_goes_by_its_parameters_name(cli, groups):
    saved, fresh = two_layers("ab", groups=groups), two_layers("ba", groups=groups)
    step(saved)
    tk.save(saved, "m")
    assert_same_values(tk.load("m", select="optim"), saved["optim"].state_dict())
    assert "optim.state.model.b.bias.exp_avg" in cli.text("show", "m")
    tk.Run("m").restore(fresh)
    assert_same_values(step(fresh), step(saved))
    tk.save(fresh, "m")
    assert "optim.state.model.a.weight.exp_avg_sq" in cli.text("diff", "m@1", "m@2")


def test_an_optimizer_that_was_saved_without_names_goes_by_position():
    """As the first release saved it."""
    saved, fresh = two_layers("ab"), two_layers("ab")
    step(saved)
    tk.save({key: value.state_dict() for key, value in saved.items()}, "m")
    tk.Run("m").restore(fresh)
    assert_same_values(step(fresh), step(saved))


def test_state_that_depends_on_the_order_of_parameters_refuses_another():
    saved = two_layers("ab", torch.optim.LBFGS)
    step(saved)
    tk.save(saved, "m")
    with pytest.raises(tk.MismatchError, match="another order"):
        tk.Run("m").restore(two_layers("ba", torch.optim.LBFGS))


def test_an_optimizer_alone_is_checked_against_its_parameters():
    tk.save({"optim": job(steps=1)["optim"]}, "m")
    other = torch.optim.Adam(torch.nn.Linear(4, 2).parameters())
    with pytest.raises(tk.MismatchError, match=r"float32 \[2, 3\].*float32 \[2, 4\]"):
        tk.Run("m").restore({"optim": other})


def test_optimizer_state_keeps_its_shape_and_dtype():
    saved, fresh = job(), job()
    for each in (saved, fresh):
        each["model"].bfloat16()
    slots = {"step": torch.tensor(3.0), "exp_avg": torch.randn(2, 1), "master": torch.randn(2, 3)}
    slots |= {"codes": torch.randint(9, (2, 3), dtype=torch.uint8), "mode": "fast"}
    saved["optim"].state[saved["model"].weight] = slots
    tk.save(saved, "m")
    tk.Run("m").restore(fresh)
    assert_same_values(fresh["optim"].state[fresh["model"].weight], slots)


def test_a_step_count_is_not_narrowed():
    saved = job(steps=1)
    saved["optim"].state[saved["model"].bias]["step"].fill_(1001)
    tk.save(saved, "m", store_as={"optim.*": "bfloat16"})
    slots = tk.load("m", select="optim.state.1")
    assert slots["step"] == 1001
    assert torch.equal(slots["exp_avg"], slots["exp_avg"].bfloat16().float())


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, lambda tensor: TwoTensor(tensor, tensor)])
def test_an_expanded_tensor_is_replaced_since_it_cannot_be_filled(wrap):
    saved, state = {"w": wrap(torch.randn(3, 4))}, {"w": wrap(torch.zeros(4).expand(3, 4))}
    tk.save(saved, "m")
    with pytest.warns(UserWarning, match="'w' is expanded.*a new tensor takes its place"):
        tk.Run("m").restore(state)
    assert type(state["w"]) is type(saved["w"])
    for part in ("a", "b") if isinstance(saved["w"], TwoTensor) else ("data",):
        assert_same_values({"w": getattr(state["w"], part)}, {"w": getattr(saved["w"], part)})


def test_a_rate_saved_as_a_float_goes_into_the_jobs_tensor():
    saved, state, rate = job(steps=1), job(), torch.tensor(0.5)
    saved["optim"].param_groups[0]["lr"] = 0.125
    state["optim"].param_groups[0]["lr"] = rate
    tk.save(saved, "m")
    tk.Run("m").restore(state)
    assert state["optim"].param_groups[0]["lr"] is rate
    assert rate.item() == 0.125


def test_an_expanded_tensor_that_is_the_whole_state_is_a_mismatch():
    state = torch.ones(4).expand(3, 4)
    tk.save(torch.randn(3, 4), "m")
    with pytest.raises(tk.MismatchError, match="is expanded"):
        tk.Run("m").restore(state)
    assert state.eq(1).all()


def test_float4_from_safetensors_goes_into_pytorchs_pairs(write):
    pairs = random_bits(torch.float4_e2m1fn_x2, 5, 6)
    tk.push(write({"w": pairs}), "m")
    state, through_dcp = ({"w": random_bits(pairs.dtype, 5, 6)} for _ in range(2))
    box = {"w": tk.Shard(random_bits(pairs.dtype, 2, 3), (1, 2), (5, 6))}
    tk.Run("m").restore(state)
    tk.Run("m").restore(box)
    dcp.load(through_dcp, storage_reader=tk.dcp.Reader("m"))
    for got in state["w"], through_dcp["w"]:
        assert torch.equal(got.view(torch.uint8), pairs.view(torch.uint8))
    assert torch.equal(box["w"].tensor.view(torch.uint8), pairs.view(torch.uint8)[1:3, 2:5])


def test_the_dcp_reader_casts_floats_and_reinterprets_nothing():
    saved = {"f": torch.randn(4), "i": torch.tensor([-1, 2], dtype=torch.int8)}
    tk.save(saved, "m")
    halves = {"f": torch.zeros(4, dtype=torch.bfloat16)}
    dcp.load(halves, storage_reader=tk.dcp.Reader("m"))
    assert torch.equal(halves["f"], saved["f"].bfloat16())
    with pytest.raises(dcp.CheckpointException, match="has int8, the state uint8"):
        dcp.load({"i": torch.zeros(2, dtype=torch.uint8)}, storage_reader=tk.dcp.Reader("m"))


def test_a_background_failure_ends_a_forked_process_with_an_error():
    tk.save(0, "m@1")
    scripts.run("""
        import multiprocessing, tensorkeep as tk
        child = multiprocessing.get_context("fork").Process(
            target=lambda: tk.Run("m").save(1, step=1, wait=False)
        )
        child.start()
        child.join()
        assert child.exitcode == 1
    """)


@pytest.mark.parametrize("enabled", [True, False])
def test_the_cycle_collector_is_left_as_it_was(enabled):
    run = tk.Run("m")
    (gc.enable if enabled else gc.disable)()
    try:
        run.save({"w": torch.randn(3)})
        with pytest.raises(tk.MismatchError):
            run.restore({"w": torch.randn(4)})
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def state_dict(self):
        return self.inner.state_dict()

    def load_state_dict(self, state):
        self.inner.load_state_dict(state)


def test_wrappers_around_a_model_and_an_optimizer_hide_nothing():
    def wrapped(state):
        return {key: Wrapper(value) for key, value in state.items()}

    saved, fresh = two_layers("ab"), two_layers("ba")
    step(saved)
    tk.save(wrapped(saved), "m")
    tk.Run("m").restore(wrapped(fresh))
    assert_same_values(step(fresh), step(saved))
    for model, cause in (two_layers("a")["model"], "b.bias"), (fresh["model"].half(), "float16"):
        before = copy.deepcopy(model.state_dict())
        with pytest.raises(tk.MismatchError, match=cause):
            tk.Run("m").restore({"model": Wrapper(model)}, strict=False)
        assert_same_values(model.state_dict(), before)


class Agent:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.log_alpha = torch.randn(2, requires_grad=True)
        self.seen = self.log_alpha.exp().repeat(seed)

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


def test_an_objects_state_may_hold_objects_and_tensors_that_need_gradients():
    saved, fresh = Agent(1), Agent(2)
    tk.save(saved, "m")
    tk.Run("m").restore(fresh)
    assert fresh.random.random() == saved.random.random()
    assert fresh.log_alpha.requires_grad
    assert_same_values([fresh.log_alpha, fresh.seen], [saved.log_alpha, saved.seen])
    fresh.random = None
    with pytest.raises(tk.MismatchError, match=r"'random'.*random\.Random"):
        tk.Run("m").restore(fresh)


def test_a_best_model_that_starts_as_the_model_comes_apart_from_it():
    def make():
        state, record = job(), {"loss": 0}
        return {"best": state["model"].state_dict(), "first": record, "last": record, **state}

    saved, fresh = make(), make()
    saved |= {"best": copy.deepcopy(saved["best"]), "last": {"loss": 2}}
    saved["model"](torch.randn(3)).sum().backward()
    saved["optim"].step()
    tk.save(saved, "m")
    tk.Run("m").restore(fresh)
    for key in "best", "first", "last":
        assert_same_values(fresh[key], saved[key])
    assert_same_values(fresh["model"].state_dict(), saved["model"].state_dict())


def test_the_optimizer_follows_a_parameter_that_its_module_renames():
    old = torch.nn.Module()
    old.old = torch.nn.Parameter(torch.randn(3, 2))
    old.register_buffer("seen", torch.ones(1))
    optimizer = torch.optim.SGD(old.parameters())
    optimizer.state[old.old]["count"] = 7
    tk.save({"model": old, "optim": optimizer}, "m")
    model = Renamed()
    state = {"model": model, "optim": torch.optim.SGD(model.parameters())}
    tk.Run("m").restore(state)
    assert state["optim"].state[model.new.weight] == {"count": 7}
