"""Real optimizers, wrappers and subclasses. Each trains on past a restore as if never stopped.

A recipe takes a model, and returns the rest of the state. It may change or replace the model.
"""

import copy

import ema_pytorch
import galore_torch
import peft
import pytest
import torch
import torch_ema
import torchao.float8
import torchao.optim
import torchao.quantization
from torch.ao import quantization
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torchao.quantization.pt2e.observer import PerChannelMinMaxObserver
from torchdata.stateful_dataloader import StatefulDataLoader

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values

pytestmark = pytest.mark.filterwarnings("ignore")
WIDTH = 64


def with_optimizer(kind, **options):
    return lambda model: {"optim": kind(model.parameters(), **options)}


def adam(model, **others):
    trained = [each for each in model.parameters() if each.requires_grad]
    return {"model": model, "optim": torch.optim.Adam(trained), **others}


def matrices(model):
    return [each for each in model.parameters() if each.ndim == 2]


def galore(kind, **options):
    group = {"rank": 4, "update_proj_gap": 4, "scale": 0.25, "proj_type": "std"}
    return lambda model: {"optim": kind([{"params": matrices(model), **group}], **options)}


def sparse(kind, **options):
    def recipe(model):
        model[0].sparse = True
        return {"optim": kind(model[0].parameters(), **options)}

    return recipe


def scheduled(model):
    state, schedulers = adam(model), torch.optim.lr_scheduler
    steps = schedulers.LinearLR(state["optim"]), schedulers.CosineAnnealingLR(state["optim"], 9)
    return state | {"scheduler": schedulers.SequentialLR(state["optim"], steps, [2])}


def per_channel_observer(model):
    return adam(model.append(PerChannelMinMaxObserver(1)))


def quantization_aware(model):
    model[1].qconfig = quantization.get_default_qat_qconfig("x86")
    return adam(quantization.prepare_qat(model))


def frozen_int8(model):
    config = torchao.quantization.Int8WeightOnlyConfig()
    torchao.quantization.quantize_(model, config, lambda _, name: name == "1")
    return adam(model)


def dynamically_quantized(model):
    frozen = quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(4, 4)))
    return adam(model, frozen=frozen)


def float8(model):
    config = torchao.float8.Float8LinearConfig(enable_fsdp_float8_all_gather=True, emulate=True)
    return adam(torchao.float8.convert_to_float8_training(model, config=config))


def normalised(model):
    torch.nn.utils.parametrizations.spectral_norm(model[1])
    model[3] = checkpoint_wrapper(torch.nn.utils.parametrizations.weight_norm(model[3]))
    return adam(model)


PYTORCH = "Adadelta Adafactor Adagrad AdamW Adamax ASGD LBFGS NAdam RAdam RMSprop Rprop".split()  # noqa: SIM905
RECIPES = {
    **{name: with_optimizer(getattr(torch.optim, name)) for name in PYTORCH},
    "fused Adam": with_optimizer(torch.optim.Adam, fused=True, amsgrad=True),
    "NAdam on bfloat16": lambda model: {"optim": torch.optim.NAdam(model.bfloat16().parameters())},
    "Muon": lambda model: {"optim": torch.optim.Muon(matrices(model))},
    "SGD on a sparse embedding": sparse(torch.optim.SGD, momentum=0.9),
    "SparseAdam": sparse(torch.optim.SparseAdam),
    "schedulers": scheduled,
    **{
        name: with_optimizer(getattr(torchao.optim, name))
        for name in ("Adam8bit", "AdamW4bit", "AdamFp8")
    },
    "GaLore AdamW": galore(galore_torch.GaLoreAdamW, no_deprecation_warning=True),
    "GaLore Adafactor": galore(galore_torch.GaLoreAdafactor, beta1=0.9),
    "LoRA": lambda model: adam(peft.get_peft_model(model, peft.LoraConfig(target_modules=["1"]))),
    "AveragedModel": lambda m: adam(m, ema=torch.optim.swa_utils.AveragedModel(m)),
    "ema_pytorch": lambda m: adam(m, ema=ema_pytorch.EMA(m, update_after_step=1, update_every=1)),
    "torch_ema": lambda m: adam(m, ema=torch_ema.ExponentialMovingAverage(m.parameters(), 0.9)),
    "torchao's observer": per_channel_observer,
    "quantization-aware": quantization_aware,
    "dynamic quantization": dynamically_quantized,
    "int8 weights": frozen_int8,
    "float8 weights": float8,
    "parametrizations": normalised,
}


def new_job(recipe, seed):
    torch.manual_seed(seed)
    linear = torch.nn.Linear
    layers = (
        torch.nn.Embedding(80, WIDTH),
        linear(WIDTH, WIDTH),
        torch.nn.Dropout(),
        linear(WIDTH, 16),
    )
    model = torch.nn.Sequential(*layers)
    return {"model": model, "rng": tk.RNG(), **recipe(model)}


def train(job, steps):
    @torch.enable_grad()
    def loss():
        job["optim"].zero_grad()
        value = job["model"](inputs).sin().square().mean()
        value.backward()
        return value

    for _ in range(steps):
        inputs = torch.randint(80, (16,))
        job["optim"].step(loss)
        if "scheduler" in job:
            job["scheduler"].step()
        if hasattr(job.get("ema"), "update"):
            job["ema"].update()
        elif "ema" in job:
            job["ema"].update_parameters(job["model"])


def plain(value):
    """Each kind of tensor as PyTorch itself makes it dense."""
    if hasattr(value, "state_dict"):
        value = value.state_dict()
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    if hasattr(value, "__tensor_flatten__"):
        return [type(value), *(plain(getattr(value, n)) for n in value.__tensor_flatten__()[0])]
    if isinstance(value, torch.Tensor):
        return value.dequantize() if value.is_quantized else value.detach().to_dense().clone()
    return plain(vars(value)) if type(value).__name__ == "GaLoreProjector" else copy.copy(value)


@pytest.mark.parametrize("name", RECIPES)
def test_three_steps_past_a_restore_equal_an_unbroken_run(name):
    # torchao's optimizers would compile a kernel for each shape.
    with torch.compiler.set_stance("force_eager"):
        unbroken = new_job(RECIPES[name], seed=1)
        train(unbroken, 3)
        tk.Run("m").save(unbroken, 3)
        train(unbroken, 3)
        resumed = new_job(RECIPES[name], seed=2)
        assert tk.Run("m").restore(resumed) == 3
        train(resumed, 3)
    del resumed["rng"], unbroken["rng"]
    assert_same_values(plain(resumed), plain(unbroken))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("stops_at", [0, 2, 4, "the end of an epoch"])
def test_a_shuffling_loader_and_the_generators_resume_exactly(stops_at, workers):
    def job(seed, run=None):
        torch.manual_seed(seed)
        loader = StatefulDataLoader(range(12), batch_size=3, shuffle=True, num_workers=workers)
        state = {"rng": tk.RNG(), "data": tk.PerRank(loader), "seen": []}
        tk.Run("m").restore(state)
        tk.Run("m").estimate(state)

        def save_if(is_time):
            if run and is_time and not run.checkpoints():
                run.save(state)

        save_if(stops_at == 0)
        while len(state["seen"]) < 12:
            for batch in loader:
                state["seen"].append((batch.tolist(), torch.rand(1).item()))
                save_if(stops_at == len(state["seen"]))
            save_if(True)
        return state["seen"]

    unbroken = job(1, tk.Run("m"))
    assert job(2) == unbroken
