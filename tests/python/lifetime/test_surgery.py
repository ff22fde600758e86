"""Restoring a checkpoint into a state that differs from it."""

import copy
import random

import pytest
import torch

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values

pytestmark = pytest.mark.quick


def model_of(**widths):
    """Linear layers of four inputs each, by name."""
    return torch.nn.ModuleDict({name: torch.nn.Linear(4, width) for name, width in widths.items()})


def job_of(model, steps=0, groups=None):
    optimizer = torch.optim.AdamW(groups or model.parameters())
    job = {"model": model, "optim": optimizer}
    train(job, steps)
    return job


def train(job, steps):
    for _ in range(steps):
        for parameter in job["model"].parameters():
            parameter.grad = torch.randn_like(parameter)
        job["optim"].step()


def slots(job, name):
    return dict(job["optim"].state.get(job["model"].get_parameter(name), {}))


def test_another_runs_checkpoint_becomes_the_parent():
    base = job_of(model_of(body=4), steps=1)
    saved = tk.save(base, "team/base@200")
    for number, source in enumerate(["team/base@200", "team/base", saved, saved.name_by_id]):
        job, run = job_of(model_of(body=4)), tk.Run(f"team/tuned{number}")
        assert run.restore(job, source) == 200
        assert_same_values(job["optim"].state_dict(), base["optim"].state_dict())
        assert (run.save(job, 1).parent_id, run.save(job, 2).parent) == (saved.id, f"{run.name}@1")
    assert [each.name for each in tk.ls("team/base")] == ["team/base@200"]
    with pytest.raises(tk.NotFoundError, match="team/bass"):
        run.restore(job, "team/bass")


def test_a_restore_from_another_run_gives_no_right_to_replace_steps():
    state = {"w": torch.ones(1)}
    tk.save(state, "base")
    tk.save(state, "m@5")
    run = tk.Run("m")
    run.restore(state)
    run.restore(state, "base@1")
    with pytest.raises(tk.InputError, match="already exists"):
        run.save(state, 5)


def test_a_partial_restore_loads_what_matches_and_reports_the_rest():
    base = job_of(model_of(body=4, head=3, gone=2), steps=2) | {"epoch": 7, "old": 1}
    tk.save(base, "base")
    job = job_of(model_of(new=2, body=4, head=5), steps=1) | {"epoch": 0, "extra": torch.ones(2)}
    before, run = copy.deepcopy(job), tk.Run("m")
    with pytest.raises(tk.MismatchError):
        run.restore(job, "base@1")
    with pytest.warns(UserWarning, match="restored part of default/base@1"):
        run.restore(job, "base@1", partial=True)

    for layer, source in {"body": base, "head": before, "new": before}.items():
        assert_same_values(job["model"][layer].state_dict(), source["model"][layer].state_dict())
        assert_same_values(slots(job, f"{layer}.weight"), slots(source, f"{layer}.weight"))
    assert (job["epoch"], job["extra"].tolist()) == (7, [1, 1])

    def of_layer(name):
        parts = "weight", "bias"
        return {f"{at}model.{name}.{part}" for at in ("", "optim.state.") for part in parts}

    report = run.last_restore
    assert set(report.missing) == {"extra", *of_layer("new")}
    assert set(report.unexpected) == {"old", *of_layer("gone")}
    assert {line.split("'")[1] for line in report.mismatched} == of_layer("head")
    train(job, 1)


def test_a_new_group_keeps_its_settings_unless_a_scheduler_needs_the_old_groups():
    def scheduled(job):
        return job | {"sched": torch.optim.lr_scheduler.StepLR(job["optim"], 1)}

    def with_head():
        model = model_of(body=4, head=3)
        groups = [{"params": layer.parameters(), "lr": 0.5} for layer in model.values()]
        return job_of(model, groups=groups)

    base = job_of(model_of(body=4), steps=1)
    tk.save(base, "base@1")
    tk.save(scheduled(base), "base@2")
    run, job = tk.Run("m"), with_head()
    with pytest.warns(UserWarning, match="model.head"):
        run.restore(job, "base@1", partial=True)
    assert [group["lr"] for group in job["optim"].param_groups] == [0.001, 0.5]
    assert_same_values(slots(job, "body.bias"), slots(base, "body.bias"))

    job = scheduled(with_head())
    with pytest.warns(UserWarning, match="restored part"):
        run.restore(job, "base@2", partial=True)
    assert {"'optim'", "'sched'"} <= {line.split(":")[0] for line in run.last_restore.mismatched}
    assert (job["sched"].base_lrs, len(job["optim"].state)) == ([0.5, 0.5], 0)


def test_an_object_that_refuses_its_state_is_left_as_it_was():
    class Fussy:
        def __init__(self, size):
            self.values = torch.randn(size)

        def state_dict(self):
            return {"values": self.values}

        def load_state_dict(self, state):
            self.values.copy_(state["values"])

    tk.save({"w": torch.ones(2), "fussy": Fussy(3)}, "base")
    state = {"w": torch.zeros(2), "fussy": Fussy(5)}
    before = state["fussy"].values.clone()
    with pytest.warns(UserWarning, match="'fussy' refuses"):
        tk.Run("m").restore(state, "base@1", partial=True)
    assert state["w"].tolist() == [1, 1]
    assert torch.equal(state["fussy"].values, before)


def test_a_partial_restore_that_matches_no_tensor_is_refused():
    tk.save({"model": model_of(body=4), "epoch": 3, "rng": tk.RNG()}, "base")
    state = {"net": model_of(body=4), "epoch": 0, "rng": tk.RNG()}
    with pytest.raises(tk.MismatchError, match="'modle' in `rename` matches no name"):
        tk.Run("m").restore(state, "base@1", partial=True, rename={"modle": "net"})
    assert state["epoch"] == 0


@pytest.mark.parametrize(
    "rename",
    [
        {"a.": "b.", "b.": "c."},
        {"model.a": "model.b", "model.b": "model.c"},
        lambda name: name.replace(".b.", ".c.").replace(".a.", ".b."),
    ],
)
def test_renamed_layers_take_their_optimizer_state_along(rename):
    base = job_of(model_of(a=4, b=4, ab=2), steps=2) | {"config": {"a": {"x": 1}}}
    tk.save(base, "base")
    job, run = job_of(model_of(ab=2, c=4, b=4)) | {"config": None}, tk.Run("m")
    run.restore(job, "base@1", rename=rename)
    for old, new in {"a": "b", "b": "c", "ab": "ab"}.items():
        assert_same_values(job["model"][new].state_dict(), base["model"][old].state_dict())
        assert_same_values(slots(job, f"{new}.weight"), slots(base, f"{old}.weight"))
    assert run.last_restore.is_whole
    assert job["config"] == {"a": {"x": 1}}


def test_a_layer_that_is_renamed_onto_another_brings_its_own_optimizer_state():
    base = job_of(model_of(a=4, b=4), steps=1)
    tk.save(base, "base")
    job = job_of(model_of(b=4))
    with pytest.warns(UserWarning, match="not in the state"):
        tk.Run("m").restore(job, "base@1", rename={"a.": "b."}, partial=True)
    assert_same_values(job["model"].b.state_dict(), base["model"].a.state_dict())
    assert_same_values(slots(job, "b.weight"), slots(base, "a.weight"))


def test_a_tied_weight_that_the_checkpoint_lacks_follows_its_twin():
    base, tied = model_of(embed=4), model_of(embed=4, head=4)
    tied.head.weight = tied.embed.weight
    tied.register_load_state_dict_pre_hook(lambda *_: None)
    tk.save(base, "base")
    with pytest.warns(UserWarning, match="head.bias"):
        tk.Run("m").restore(tied, "base@1", partial=True)
    assert torch.equal(tied.head.weight, base.embed.weight)


def test_values_that_a_tie_or_a_cast_loses_are_named():
    tk.save({"model": model_of(embed=4, head=4), "w": torch.tensor([1e6, 1.0])}, "base")
    tied, run = model_of(embed=4, head=4), tk.Run("base")
    tied.head.weight = tied.embed.weight
    with pytest.warns(UserWarning, match=r"'model\.head\.weight' is tied"):
        run.restore({"model": tied}, strict=False)
    with pytest.warns(UserWarning, match="Inf in 'w' after the cast"):
        run.restore({"w": torch.zeros(2).half()}, strict=False, cast=True)


def test_a_rename_moves_values_between_containers(write):
    model, average = model_of(body=4), model_of(body=4)
    tk.save({"model": model, "ema": average}, "base")
    tk.push(write(model.state_dict()), "file")

    def restored(state, source, rename, **options):
        tk.Run("m").restore(state, source, rename=rename, **options)
        return state

    wrapped = torch.nn.ModuleDict({"backbone": model_of(body=4)})
    restored({"net": wrapped}, "base@1", {"model.": "net.backbone."}, strict=False)
    with pytest.warns(UserWarning, match="not in the state: 'ema'"):
        bare = restored(model_of(body=4), "base@1", {"model.": ""}, partial=True)
    from_file = restored({"model": model_of(body=4)}, "file@1", {"": "model."})["model"]
    for loaded in (wrapped.backbone, bare, from_file):
        assert_same_values(loaded.state_dict(), model.state_dict())
    swapped = restored({"model": model_of(body=4)}, "base@1", {"ema.": "model."})
    assert_same_values(swapped["model"].state_dict(), average.state_dict())
    with pytest.raises(tk.UsageError, match=r"both 'model\.body\.weight' and 'ema\.body"):
        restored({"net": model_of(body=4)}, "base@1", {"ema.": "net.", "model.": "net."})


def nested(values, cut):
    """Puts values by dotted name into dicts, with a new dict wherever `cut` says so of a prefix."""
    state = {}
    for name, value in values.items():
        holder, key, steps = state, [], name.split(".")
        for count, step in enumerate(steps[:-1], 1):
            key.append(step)
            if cut(tuple(steps[:count])):
                holder, key = holder.setdefault(".".join(key), {}), []
        holder[".".join([*key, steps[-1]])] = value
    return state


@pytest.mark.parametrize("seed", range(12))
def test_any_renaming_reaches_any_nesting(seed):
    draw = random.Random(seed)

    def names():
        paths = (draw.choices("ab", k=draw.randrange(4)) for _ in range(8))
        return [".".join([*path, f"w{number}"]) for number, path in enumerate(paths)]

    def cuts():
        chosen = {}
        return lambda prefix: chosen.setdefault(prefix, draw.random() < 0.5)

    old = names()
    new = {
        name: draw.choice([name, f"b.{name}", other])
        for name, other in zip(old, names(), strict=True)
    }
    saved = {name: torch.randn(3) for name in old}
    live = {name: torch.zeros(3) for name in new.values()}
    tk.save(nested(saved, cuts()), "base")
    tk.Run("m").restore(nested(live, cuts()), "base@1", rename=new.get)
    assert_same_values({name: live[new[name]] for name in old}, saved)


def test_floats_are_cast_only_on_request_and_as_pytorch_would():
    base = job_of(model_of(body=4), steps=1) | {"count": torch.tensor([3])}
    tk.save(base, "base")
    job, run = job_of(model_of(body=4).bfloat16()) | {"count": torch.tensor([0])}, tk.Run("m")
    expected = copy.deepcopy(job)
    for key in ("model", "optim"):
        expected[key].load_state_dict(base[key].state_dict())
    with pytest.raises(tk.MismatchError):
        run.restore(job, "base@1")
    run.restore(job, "base@1", cast=True)
    for key in ("model", "optim"):
        assert_same_values(job[key].state_dict(), expected[key].state_dict())
    train(job, 1)
    with pytest.raises(tk.MismatchError, match="int64"):
        run.restore(job | {"count": torch.zeros(1)}, "base@1", cast=True)


def test_a_cast_leaves_moments_that_were_wider_than_their_weights():
    base = job_of(model_of(body=4).bfloat16(), steps=1)
    moment = base["optim"].state[base["model"].body.bias]["exp_avg"] = torch.randn(4)
    tk.save(base, "base")
    job = job_of(model_of(body=4).half())
    tk.Run("m").restore(job, "base@1", cast=True)
    assert_same_values(slots(job, "body.bias")["exp_avg"], moment)
    assert slots(job, "body.weight")["exp_avg"].dtype == torch.float16
