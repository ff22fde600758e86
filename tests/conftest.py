import shutil

import pytest
import torch
from safetensors.torch import save_file

from tests.support.programs import Cli, Server
from tests.support.stubs import channel, pb, stub  # noqa: F401


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "store") as running:
        yield running
    shutil.rmtree(running.data)


@pytest.fixture
def tk(server):
    return Cli(server.address)


@pytest.fixture
def write(tmp_path):
    """Saves tensors with the safetensors library, and returns the path."""

    def save(tensors, name="model.safetensors", **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(tensors, path, **options)
        return path

    return save


@pytest.fixture(autouse=True, scope="session")
def _without_the_users_configuration():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORKEEP_CONFIG", "/dev/null")
        yield


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
