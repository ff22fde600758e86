"""States that are not simply filled in place."""

import collections
import gc

import accelerate
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.ao import quantization

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values
from tests.python import scripts

pytestmark = pytest.mark.quick

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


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
