"""Access, odd names, damage, and checkpoints that are removed during a download."""

import http.client
import os

import pytest
import torch
from safetensors.torch import load

import tensorkeep as tk
from tests.operator.test_privacy import status_for
from tests.support.gateway import Gateway
from tests.support.programs import Cli
from tests.support.secured import ADMIN, SecuredServer, certify

pytestmark = pytest.mark.quick

INFO = "/api/models/team/m"
REAL_HUB_TOKEN = "hf_" + "aB3" * 11 + "x"


@pytest.fixture
def secured(tmp_path, write):
    with SecuredServer(tmp_path, "--log-level", "debug") as running:
        running.admin("push", write({"w": torch.randn(9)}), "team/m")
        yield running


def test_callers_have_their_own_rights_and_none_of_the_gateways(secured):
    reader, stranger = secured.token("team=read"), secured.token("other=read")
    with Gateway(secured.cli(ADMIN)) as gateway:
        path = gateway.files("team/m", token=reader)["model.safetensors"]
        for route in (path, INFO, f"{INFO}/refs", f"{INFO}/tree/main"):
            statuses = [
                gateway.status(route, token=token) for token in (reader, stranger, None, "wrong")
            ]
            assert statuses == [200, 403, 401, 401], route
        assert gateway.status("/healthz") == 200


def test_a_revoked_token_loses_a_checkpoint_that_is_open(secured):
    made = secured.admin.json("tokens", "--create", "short", "--grant", "team=read")
    with Gateway(secured.cli("")) as gateway:
        path = gateway.files("team/m", token=made["token"])["model.safetensors"]
        assert gateway.status(path, token=made["token"]) == 200
        secured.admin("tokens", "--revoke", made["id"])
        assert gateway.status(path, token=made["token"]) == 401


def test_no_token_is_logged_or_echoed(secured):
    with Gateway(secured.cli("")) as gateway:
        for token in (REAL_HUB_TOKEN, "hf_tk" + "1" * 64):
            with gateway.open(INFO, token=token) as answer:
                assert answer.status == 401
                said = str(answer.headers) + answer.read().decode()
            assert token not in said + gateway.log() + secured.log()


def test_a_token_for_the_real_hub_does_not_hinder_a_server_without_tokens(gateway):
    tk.save(torch.nn.Linear(2, 2), "team/m")
    assert gateway.status(INFO, token=REAL_HUB_TOKEN) == 200


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be a second user")
def test_without_tokens_it_answers_only_its_own_user(cli, gateway):
    tk.save(torch.nn.Linear(2, 2), "team/m")
    assert [status_for(user, gateway.url + INFO) for user in ("root", "nobody")] == [200, 403]
    with Gateway(cli, "--insecure") as open_to_all:
        assert status_for("nobody", open_to_all.url + INFO) == 200


def test_without_tokens_a_web_page_cannot_reach_it_under_another_name(gateway):
    tk.save(torch.nn.Linear(2, 2), "team/m")
    assert gateway.status(INFO, Host="rebound.example") == 403


def test_beyond_loopback_it_needs_tls(cli):
    assert "needs TLS" in cli.fails(2, "gateway", "--listen", "0.0.0.0:0")


def test_a_missing_authority_stops_the_start(server):
    assert "/no/ca.pem" in Cli(server.address, tls_ca="/no/ca.pem").fails(2, "gateway")


def test_it_serves_over_tls(secured, tmp_path):
    certificate = certify(tmp_path / "tls", "gateway", secured.authority)
    tls = "--tls-cert", certificate, "--tls-key", certificate.with_suffix(".key")
    with Gateway(secured.cli(""), *tls, authority=secured.authority) as gateway:
        assert gateway.url.startswith("https://")
        assert gateway.json(INFO, token=ADMIN)["id"] == "team/m"


def test_it_only_reads(gateway):
    tk.save(torch.nn.Linear(2, 2), "team/m")
    path = gateway.files("team/m")["model.safetensors"]
    assert {gateway.status(path, method=method) for method in ("PUT", "POST", "DELETE")} == {405}


@pytest.mark.parametrize(
    "path",
    [
        "/team/m/resolve/main/../../../../etc/passwd",
        "/team/m/resolve/main/%2e%2e%2fmodel.safetensors",
        "/team/m/resolve/main/x%0d%0aSet-Cookie:%20a=b",
        "/team/m/resolve/x%0d%0aSet-Cookie:%20a=b/model.safetensors",
        "/team/m/resolve/main/%ff%fe%00",
        "/team/m/resolve/1..9/model.safetensors",
        "/team/m@1/resolve/main/model.safetensors",
        "/team/%3Cscript%3E/resolve/main/model.safetensors",
        "/api/models/team/m/tree/main/%ff",
        "/api/models/team/m/revision/%ff",
    ],
)
def test_odd_names_are_not_found_and_stay_text(gateway, path):
    tk.save(torch.nn.Linear(2, 2), "team/m@1")
    with gateway.open(path) as answer:
        assert (answer.status, answer.headers["Set-Cookie"]) == (404, None)
        assert answer.headers.get_content_type() == "text/plain"


def test_damage_cuts_the_connection_before_a_wrong_byte(server, gateway, cli, write):
    original = write({"w": torch.randn(8_000_000)}).read_bytes()
    cli("push", write({"w": load(original)["w"]}), "team/m")
    (segment,) = server.objects("*.segment")
    rotten = bytearray(segment.read_bytes())
    rotten[20_000_000] ^= 1
    segment.write_bytes(rotten)
    with pytest.raises(http.client.IncompleteRead) as cut:
        gateway.folder("team/m")
    assert original.startswith(cut.value.partial)
    assert "cut off model.safetensors of team/m@" in gateway.log()


def test_a_download_keeps_its_checkpoint_though_someone_deletes_it(gateway):
    run, first = tk.Run("team/m", keep_last=1), torch.nn.Linear(4000, 4000)
    run.save(first, 1, files={"step": b"1"})
    paths = gateway.files("team/m")
    with gateway.open(paths["model.safetensors"]) as download:
        start = download.read(100)
        run.save(torch.nn.Linear(4000, 4000), 2, files={"step": b"2"})
        tk.delete("team/m@1")
        assert [each.step for each in run.checkpoints()] == [2]
        assert torch.equal(load(start + download.read())["weight"], first.weight)
    assert gateway.read(paths["step"]) == b"1"
    assert gateway.read(gateway.files("team/m")["step"]) == b"2"


def test_an_outage_is_a_503_so_that_clients_use_their_caches(server, gateway):
    assert gateway.status(INFO) == 404
    server.kill()
    assert gateway.status(INFO) == 503


def test_a_checkpoint_that_is_no_model_is_refused_with_the_cause(gateway):
    tk.save({"step": 3}, "team/m")
    with gateway.open(INFO) as answer:
        assert (answer.status, "looks like a model" in answer.headers["X-Error-Message"]) == (
            422,
            True,
        )
