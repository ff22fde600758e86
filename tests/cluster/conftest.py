import contextlib

import pytest
import torch

from tests.support.places import Places
from tests.support.programs import Cli, Server


@pytest.fixture
def places(postgres, seaweed):
    return Places(postgres, seaweed)


@pytest.fixture
def start(tmp_path):
    """Starts a server that lasts until the test ends, each in a new folder."""
    with contextlib.ExitStack() as running:
        folders = (tmp_path / f"server{number}" for number in range(100))

        def server(places, *flags, data=None, **options):
            started = Server(data or next(folders), *flags, places=places, **options)
            started.cli = Cli(started.address)
            return running.enter_context(started)

        yield server


@pytest.fixture
def model(write):
    """Of 24 MiB."""
    return write({f"layer.{i}": torch.randn(3, 2**18) for i in range(8)})
