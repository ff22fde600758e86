import pytest

from tests.support.secured import SecuredServer


@pytest.fixture
def secured(tmp_path):
    with SecuredServer(tmp_path, "--log-level", "debug") as running:
        yield running
