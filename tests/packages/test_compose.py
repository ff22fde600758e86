import json
import shutil
import ssl
from pathlib import Path

import pytest
import safetensors.torch
import torch

from tests.packages.support import (
    ROOT,
    TOOLS,
    Sandbox,
    make_secrets,
    run,
    variables_that_the_server_ignores,
    with_variables,
)
from tests.support import secured
from tests.support.programs import Listener, Server

pytestmark = pytest.mark.slow

SINGLE = ["compose.yaml"]
CLUSTER = ["compose.yaml", "cluster.yaml"]


@pytest.fixture
def folder(tmp_path):
    ignore = shutil.ignore_patterns("secrets")
    compose = shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=ignore) / "compose"
    make_secrets(compose / "secrets")
    return compose


def services(folder, files, *flags):
    flags = [*flags, *(f"--file={name}" for name in files)]
    text = run(TOOLS / "docker-compose", *flags, "config", "--format=json", cwd=folder)
    return json.loads(text)["services"]


def outside(service, folder):
    """A service's variables, for a process that runs in no container."""
    for secret in service["secrets"]:
        assert (folder / "secrets" / secret["source"]).stat().st_mode & 0o004
    paths = {each["target"]: folder / "secrets" / each["source"] for each in service["secrets"]}
    return {name: paths.get(value, value) for name, value in service["environment"].items()}


def test_the_server_is_secured_and_prometheus_gets_a_token_that_only_reads(folder, tmp_path):
    found = services(folder, SINGLE)
    assert not variables_that_the_server_ignores(found["server"]["environment"])
    under = with_variables(outside(found["server"], folder))
    with Server(tmp_path / "store", "--http", "127.0.0.1:0", under=under) as server:
        job = found["prometheus-token"]
        variables = outside(job, folder) | {"TENSORKEEP_SERVER": server.address}
        admin = with_variables(variables | {"PATH": f"{ROOT}/build/release/bin:/usr/bin"})
        tmp_path.chmod(0o700)
        for _ in range(2):
            run(*admin, *job["entrypoint"], *job["command"], cwd=tmp_path)
        assert tmp_path.stat().st_mode & 0o777 == 0o750
        tokens = json.loads(run(*admin, "tensorkeep", "--json", "tokens"))
        assert [token["grants"] for token in tokens] == [{"*": "read"}]

        context = ssl.create_default_context(cafile=folder / "secrets/ca.pem")
        bearer = {"Authorization": "Bearer " + (tmp_path / "token").read_text().strip()}
        assert secured.get(server.url + "/metrics", bearer, context)[0] == 200
        assert secured.get(server.url + "/metrics", None, context)[0] == 401


@pytest.mark.parametrize("files", [SINGLE, CLUSTER])
def test_prometheus_watches_every_server(files, folder):
    found = services(folder, files)
    mounts = {each["target"]: each["source"] for each in found["prometheus"]["volumes"]}
    configuration = Path(mounts["/etc/prometheus/prometheus.yml"])
    run(secured.TOOLS / "usr/bin/promtool", "check", "config", "--syntax-only", configuration)
    assert Path(mounts["/etc/prometheus/alerts.yml"]).is_file()
    servers = [f"{name}:7471" for name in sorted(found) if name.startswith("server")]
    assert f"targets: {json.dumps(servers)}" in configuration.read_text()


def test_a_cluster_has_three_secured_servers_and_keeps_its_storage_private(folder):
    found = services(folder, CLUSTER)
    servers = [found[name] for name in ("server", "server-2", "server-3")]
    variables = servers[0]["environment"]
    assert all(server["environment"] == variables for server in servers)
    settings = ("ADMIN_TOKEN_SHA256", "CATALOG", "STORE", "TLS_CERT", "TLS_KEY")
    assert {f"TENSORKEEP_SERVER_{name}" for name in settings} <= set(variables)
    assert variables["PGPASSWORD"] == found["postgres"]["environment"]["POSTGRES_PASSWORD"]
    assert found["seaweedfs"]["environment"].items() <= variables.items()

    assert len({port["published"] for server in servers for port in server["ports"]}) == 6
    assert len({volume["source"] for server in servers for volume in server["volumes"]}) == 3
    assert all(set(server["networks"]) == {"default", "storage"} for server in servers)
    for name in ("postgres", "seaweedfs"):
        assert (list(found[name]["networks"]), found[name].get("ports")) == (["storage"], None)


def test_the_gateway_serves_a_model_to_callers_with_a_token(folder, write, monkeypatch):
    monkeypatch.setenv("GATEWAY_FLAGS", "--cast bf16")
    found = services(folder, SINGLE, "--profile=gateway")
    server, gateway = found["server"], found["gateway"]
    token = (folder / "secrets/admin.token").read_text().strip()
    (folder / "run/secrets").mkdir(parents=True)
    for secret in gateway["secrets"]:
        shutil.copy(folder / "secrets" / secret["source"], folder / secret["target"].lstrip("/"))
    [port] = gateway["ports"]
    url = f"https://localhost:{port['target']}/team/model/resolve/main/model.safetensors"
    trust = ["--cacert", folder / "secrets/ca.pem"]
    weight = torch.randn(64, 64)

    names = server["networks"]["default"]["aliases"]
    with Sandbox(folder / "run", server["environment"], names) as network:
        inside = network.inside(gateway["environment"])
        model = write({"weight": weight})
        run(*inside, f"TENSORKEEP_TOKEN={token}", "tensorkeep", "push", model, "team/model")
        health_check = [*inside, *gateway["healthcheck"]["test"][1:]]
        assert "Failed to connect" in run(*health_check, code=7)
        with Listener([*inside, *gateway["entrypoint"], *gateway["command"]]):
            run(*health_check)
            assert network.get(url, *trust)[0] == 401
            status, body = network.get(url, *trust, token=token)
    assert status == 200, body
    assert torch.equal(safetensors.torch.load(body)["weight"], weight.bfloat16())


@pytest.mark.parametrize("files", [SINGLE, CLUSTER])
def test_the_gateway_is_optional_finds_every_server_and_has_only_certificates(files, folder):
    assert "gateway" not in services(folder, files)
    found = services(folder, files, "--profile=gateway")
    gateway = found["gateway"]
    host = gateway["environment"]["TENSORKEEP_SERVER"].removesuffix(":7470")
    for server in (found[name] for name in found if name.startswith("server")):
        assert host in server["networks"]["default"]["aliases"]
        assert all(gateway[key] == server[key] for key in ("read_only", "cap_drop", "security_opt"))
    assert (list(gateway["networks"]), gateway.get("volumes")) == (["default"], None)
    assert {each["source"] for each in gateway["secrets"]} == {"ca.pem", "server.key", "server.pem"}
    settings = ("SERVER", "TLS_CA", "TRANSPORT")
    assert set(gateway["environment"]) == {f"TENSORKEEP_{name}" for name in settings}


def test_secrets_are_closed_to_others_and_never_overwritten(folder):
    secrets = folder / "secrets"
    token = (secrets / "admin.token").read_text()
    assert secrets.stat().st_mode & 0o077 == 0
    assert "exists" in run(ROOT / "deploy/make-secrets.sh", secrets, "host", code=1)
    assert (secrets / "admin.token").read_text() == token
