import huggingface_hub.constants
import pytest
import transformers.utils.hub

from tests.python.conftest import cli, default_server  # noqa: F401
from tests.support.gateway import Gateway


@pytest.fixture
def gateway(cli):  # noqa: F811
    with Gateway(cli) as running:
        yield running


@pytest.fixture
def hub(gateway, tmp_path, monkeypatch):
    """Points huggingface_hub at the gateway, in this process and in those that it starts."""
    cache = str(tmp_path / "hub-cache")
    variables = {"HF_ENDPOINT": gateway.url, "HF_HUB_CACHE": cache, "no_proxy": "*"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    # The library read the variables when it was imported.
    constants = huggingface_hub.constants
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, gateway.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", gateway.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", cache)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", gateway.url)
    monkeypatch.setattr(transformers.utils.hub, "_hf_api", None)
    return gateway
