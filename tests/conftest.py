import functools
import shutil
import signal

import pytest
import torch
from safetensors.torch import save_file

from tests.support.places import Places, use_local_keys
from tests.support.programs import Cli, Server
from tests.support.stubs import channel, pb, stub  # noqa: F401
from tools.local_cluster import KEYS, Postgres, Seaweed


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="put every store in PostgreSQL and S3")


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would its children, to which tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def local_keys():
    with pytest.MonkeyPatch.context() as patch:
        use_local_keys(patch, KEYS)
        yield


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as running:
        yield running
    shutil.rmtree(running.folder)


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory, local_keys):
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as running:
        yield running
    shutil.rmtree(running.folder)


@pytest.fixture(autouse=True, scope="session")
def _where_servers_keep_things(request):
    if request.config.getoption("--cluster"):
        services = request.getfixturevalue("postgres"), request.getfixturevalue("seaweed")
        Server.places_of = staticmethod(functools.cache(lambda data: Places(*services)))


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
