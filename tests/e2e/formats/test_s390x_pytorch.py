"""Models cross between x86-64 and Debian's PyTorch for s390x, in both directions."""

import subprocess

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from tests.e2e.tensors import assert_same_values
from tests.support.programs import Cli, python_on_s390x
from tests.support.resnet import resnet18

pytestmark = pytest.mark.slow

ON_S390X = """
import sys, numpy as np, torch
from tests.support.resnet import resnet18
assert sys.byteorder == "big"
torch.set_num_threads(1)

image = torch.from_numpy(np.load("image.npy"))  # Refuses any order but the native one.
model = resnet18()
model.load_state_dict(torch.load("resnet.pt"))
with torch.no_grad():
    results = {"logits": model(image), "scripted": torch.jit.load("script.pt")(image)}
results["complex"] = torch.load("complex.pt")
np.savez("results.npz", **{name: value.numpy() for name, value in results.items()})

torch.manual_seed(1)
nn = torch.nn
own = nn.Sequential(nn.Conv2d(3, 300, 3), nn.LeakyReLU(0.3), nn.Conv2d(300, 2, 1))
torch.save({"weights": own.state_dict(), "output": own(image).detach()}, "own.pt")
torch.jit.save(torch.jit.trace(own, image), "own_script.pt")
"""


def test_models_compute_the_same_on_both_architectures(tk, server, tmp_path):
    s390x = Cli(server.address, "s390x")
    here, there = tmp_path / "x86", tmp_path / "s390x"
    here.mkdir()
    model = resnet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    image = torch.randn(1, 3, 32, 32)
    small = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 300)).eval()
    numbers = torch.randn(5, dtype=torch.complex64)
    torch.save(model.state_dict(), here / "resnet.pt")
    torch.jit.save(torch.jit.trace(small, image), here / "script.pt")
    torch.save(numbers, here / "legacy.pt", _use_new_zipfile_serialization=False)
    np.save(here / "image.npy", image.numpy())
    tk("push", here, "to-s390x")
    s390x("pull", "to-s390x", there)
    tk("push", here / "legacy.pt", "legacy")
    s390x("pull", "legacy", there / "complex.pt", "--format", "torch")
    subprocess.run([*python_on_s390x(), "-c", ON_S390X], cwd=there, check=True)

    def bring_back(name, *flags):
        s390x("push", there / name, "back", *flags)
        tk("pull", "back", here / name)
        return here / name

    results = {k: torch.from_numpy(v) for k, v in np.load(bring_back("results.npz")).items()}
    torch.testing.assert_close(results["logits"], model(image), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(results["scripted"], small(image), atol=1e-4, rtol=1e-4)
    assert_same_values(results["complex"], numbers)

    assert "--source-order big" in s390x.fails(1, "push", there / "own.pt", "back")
    saved = torch.load(bring_back("own.pt", "--source-order", "big"), weights_only=True)
    own = torch.nn.Sequential(
        torch.nn.Conv2d(3, 300, 3), torch.nn.LeakyReLU(0.3), torch.nn.Conv2d(300, 2, 1)
    )
    own.load_state_dict(saved["weights"])
    torch.testing.assert_close(own(image), saved["output"], atol=1e-4, rtol=1e-4)
    scripted = torch.jit.load(bring_back("own_script.pt"))
    torch.testing.assert_close(scripted(image), saved["output"], atol=1e-4, rtol=1e-4)
