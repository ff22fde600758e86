"""Certificates of both ends, and their renewal."""

import json
import shutil
import ssl
import subprocess
import urllib.error

import pytest
import torch

from tests.support.programs import Cli, run_server, wait_until
from tests.support.secured import ADMIN, TOOLS, SecuredServer, certify, get


def works(tk):
    return subprocess.run(tk.command("ls"), capture_output=True).returncode == 0


def page_answers(server, authority, certificate=None):
    context = ssl.create_default_context(cafile=authority)
    if certificate:
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    try:
        return get(server.url + "/healthz", context=context)[0] == 200
    except (urllib.error.URLError, OSError):
        return False


@pytest.mark.parametrize("arch", ["x86", "s390x"])
def test_a_model_passes_through_tls_and_tokens(tmp_path, write, arch):
    path = write({"w": torch.randn(2**20)})
    with SecuredServer(tmp_path, arch=arch) as server:
        tk = server.cli(server.token("team=write"), arch=arch)
        tk("push", path, "team/m")
        assert tk("pull", "team/m", "-") == path.read_bytes()
        assert "team/m" in server.get("/api/runs", ADMIN)[1]


def test_a_client_is_told_what_to_check(secured, tmp_path):
    assert "whether it needs TLS" in Cli(secured.address, token=ADMIN).fails(5, "ls")
    stranger = secured.cli(ADMIN, tls_ca=certify(tmp_path / "other", "authority"))
    assert "certificates" in stranger.fails(5, "ls")
    assert "is not a PEM file" in secured.cli(ADMIN, tls_ca=secured.data / "FORMAT").fails(1, "ls")
    # 0x7f000001 is this machine's loopback, in a form that the client does not take for that.
    assert "without TLS" in Cli("0x7f000001:1", token=ADMIN).fails(1, "ls")


def test_files_that_cannot_be_used_are_named_at_the_start(tmp_path):
    good, other = (certify(tmp_path / "tls", name) for name in ("good", "other"))
    key = good.with_suffix(".key")
    for flags, message in [
        ((tmp_path / "none", key), "none as a PEM certificate: No such file"),
        ((key, key), "good.key as a PEM certificate"),
        ((good, other.with_suffix(".key")), "other.key as the certificate's PEM key"),
        ((good, key, "--tls-client-ca", key), "good.key as PEM certificates of authorities"),
    ]:
        where = ("--data", tmp_path / "store", "--listen", "127.0.0.1:0")
        result = run_server(*where, "--tls-cert", flags[0], "--tls-key", *flags[1:])
        assert result.returncode == 1
        assert message in result.stderr


def test_the_servers_certificate_is_renewed_without_a_restart(secured, tmp_path):
    new_authority = certify(tmp_path / "new", "authority")
    renewed = certify(tmp_path / "new", "server", new_authority)
    # One file after the other, with a handshake while they do not match.
    shutil.copy(renewed, tmp_path / "tls")
    wait_until(lambda: not works(secured.admin), "the server to see the certificate")
    shutil.copy(renewed.with_suffix(".key"), tmp_path / "tls")
    wait_until(lambda: works(secured.cli(ADMIN, tls_ca=new_authority)), "it to see the key")
    assert page_answers(secured, new_authority)
    assert not page_answers(secured, secured.authority)


def test_client_certificates_are_required_and_their_authorities_reloaded(tmp_path):
    authorities = [certify(tmp_path / name, "authority") for name in ("first", "second")]
    first, second = (certify(path.parent, "client", path) for path in authorities)
    trusted = shutil.copy(authorities[0], tmp_path / "trusted.pem")
    with SecuredServer(tmp_path, "--tls-client-ca", trusted) as server:

        def admitted(certificate):
            tk = server.cli(ADMIN, tls_cert=certificate, tls_key=certificate.with_suffix(".key"))
            return works(tk), page_answers(server, server.authority, certificate)

        assert (works(server.admin), page_answers(server, server.authority)) == (False, False)
        assert (admitted(first), admitted(second)) == ((True, True), (False, False))
        shutil.copy(authorities[1], trusted)
        wait_until(lambda: admitted(second) == (True, True), "the new authority")
        assert admitted(first) == (False, False)


def test_grpcurl_lists_and_calls_the_service(secured, write):
    secured.admin("push", write({"w": torch.ones(1)}), "m")
    grpcurl = [
        TOOLS / "bin/grpcurl",
        "-cacert",
        secured.authority,
        "-H",
        f"authorization: Bearer {ADMIN}",
    ]
    service = "tensorkeep.v1.CheckpointService"
    listed = subprocess.check_output([*grpcurl, secured.address, "list", service], text=True)
    assert f"{service}.Begin\n" in listed
    answer = subprocess.check_output([*grpcurl, "-d", "{}", secured.address, f"{service}/List"])
    assert json.loads(answer)["checkpoints"][0]["name"] == "default/m@1"
