import pytest


@pytest.fixture(autouse=True)
def default_server(server, monkeypatch):
    monkeypatch.setenv("TENSORKEEP_SERVER", server.address)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def cli(tk):
    return tk
