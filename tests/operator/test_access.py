"""Tokens: every call and every route, with none, a wrong one, and another project's."""

import json
import re
import secrets
from types import SimpleNamespace

import grpc
import pytest
import torch

from tests.support.programs import ROOT, Server, run_server
from tests.support.secured import ADMIN, ADMIN_FLAGS, SecuredServer

NEVER = "0123456789abcdef" * 2
# A network namespace that has only its own loopback.
ALONE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.fixture
def call(pb, secured):
    """Makes any call, and returns its code and all that it said."""
    credentials = grpc.ssl_channel_credentials(secured.authority.read_bytes())
    methods = pb.DESCRIPTOR.services_by_name["CheckpointService"].methods_by_name
    with grpc.secure_channel(secured.address, credentials) as channel:
        stub = pb.CheckpointServiceStub(channel)

        def make(name, token, fields):
            method = methods[name]
            requests = [] if fields is None else [getattr(pb, f"{name}Request")(**fields)]
            try:
                answer = getattr(stub, name)(
                    iter(requests) if method.client_streaming else requests[0],
                    metadata=[("authorization", f"Bearer {token}")] if token else [],
                )
                return "OK", list(answer) if method.server_streaming else [answer]
            except grpc.RpcError as error:
                return error.code().name, error.details()

        make.names = set(methods)
        yield make


@pytest.fixture
def victim(secured, call, write):
    """What project "secret" has, and the token of a neighbour who administers another."""
    path = write({"w": torch.randn(99)})
    checkpoint = secured.admin.json("push", path, "secret/run")["id"]
    secured.admin("push", path, "mine/run")
    secured.admin("push", path, "secret/deleted")
    secured.admin("rm", "secret/deleted")
    return SimpleNamespace(
        checkpoint=checkpoint,
        upload=call("Begin", ADMIN, {"name": "secret/run"})[1][0].upload_id,
        lease=call("Open", ADMIN, {"name": "secret/run"})[1][0].lease_id,
        token=secured.admin.json("tokens", "--create", "secret", "--grant", "secret=read")["id"],
        neighbour=secured.token("mine=admin"),
    )


def aimed_at(victim):
    """For each call, the right that it needs and a request about the victim."""
    run, upload = {"name": "secret/run"}, {"upload_id": victim.upload}
    checkpoint = {"checkpoint_id": victim.checkpoint}
    grant = {"label": "x", "grants": [{"project": "secret", "right": 1}], "secret_sha256": "0" * 64}
    return [
        ("read", "Estimate", run),
        ("read", "Open", run),
        ("read", "GetResumePoint", run),
        ("read", "Watch", run),
        ("read", "ListMetrics", run),
        ("read", "List", {"prefix": "secret/", "deleted": True}),
        ("read", "Read", checkpoint | {"byte_order": 1}),
        ("read", "ReadDifferences", checkpoint),
        ("read", "Locate", checkpoint),
        ("read", "Inspect", checkpoint),
        ("read", "Verify", checkpoint),
        ("read", "ListChunks", checkpoint),
        ("read", "Renew", {"id": victim.lease}),
        ("read", "Close", {"lease_id": victim.lease}),
        ("read", "List", {"prefix": "secret/"}),
        ("read", "List", {"prefix": "secret/run@1"}),
        ("read", "GetUsage", {"project": "secret"}),
        ("read", "ListUploads", {"project": "secret"}),
        ("read", "Retain", {"scope": "secret/"}),
        ("read", "ConfigureProject", {"project": "secret"}),
        ("write", "Begin", run),
        ("write", "Write", upload | {"byte_order": 1}),
        ("write", "WriteShared", {"write": upload | {"byte_order": 1}}),
        ("write", "ListMissing", upload),
        ("write", "Renew", {"id": victim.upload}),
        ("write", "Commit", upload),
        ("write", "Abort", upload),
        ("write", "Label", run | {"add_tags": ["t"]}),
        ("write", "Rollback", {"name": "secret/run@1"}),
        ("write", "Retain", {"scope": "secret/run", "policy": {"last": 9}}),
        ("write", "Retain", {"scope": "secret/", "remove_policy": True}),
        ("write", "Delete", run | {"whole_run": True}),
        ("write", "Undelete", run | {"whole_run": True}),
        ("admin", "ConfigureProject", {"project": "secret", "quota_bytes": 10**9}),
        ("admin", "ConfigureProject", {"project": "secret", "remove_quota": True}),
        ("admin", "ConfigureProject", {"project": "secret", "delta": False}),
        ("admin", "CreateToken", grant),
        ("admin", "RevokeToken", {"id": victim.token}),
        ("everything", "Repair", {"object": "none"}),
        ("everything", "Backup", {}),
        ("everything", "Backup", None),
    ]


def test_every_call_refuses_no_token_a_wrong_one_and_another_projects(secured, call, victim):
    def state():
        return [secured.admin.json(command) for command in ("ls", "tokens")], len(secured.objects())

    before = state()
    requests = aimed_at(victim)
    assert {name for _, name, _ in requests} | {"ListTokens", "GetServerInfo"} == call.names
    for name in call.names:
        for token in (None, "tk_" + secrets.token_hex(32), ADMIN[:-1], ADMIN_FLAGS[1]):
            assert call(name, token, {})[0] == "UNAUTHENTICATED", name

    for _, name, fields in requests:
        code, said = call(name, victim.neighbour, fields)
        real = next((v for v in vars(victim).values() if v in str(fields)), None)
        if real is None:
            assert code == "PERMISSION_DENIED", name
            continue
        # An id must get the very answer that one gets which never existed.
        invented = json.loads(json.dumps(fields).replace(real, NEVER))
        assert str((code, said)).replace(real, NEVER) == str(call(name, victim.neighbour, invented))
        assert code == ("OK" if name == "Close" else "NOT_FOUND"), name
    assert call("Renew", ADMIN, {"id": victim.lease})[0] == "OK"
    assert state() == before


def test_each_right_allows_its_calls_and_no_more(secured, call, victim):
    rights = ["read", "write", "admin", "everything"]
    tokens = [secured.token(f"secret={right}") for right in rights[:3]] + [ADMIN]
    for right, name, fields in aimed_at(victim):
        level = rights.index(right)
        for lesser in tokens[:level]:
            refusal = "NOT_FOUND" if name == "RevokeToken" else "PERMISSION_DENIED"
            assert call(name, lesser, fields)[0] == refusal, name
        # This upload has no segment to write, and is committed before it is aborted.
        failures = {"Write": "INVALID_ARGUMENT", "WriteShared": "INVALID_ARGUMENT"}
        expected = (failures | {"Abort": "FAILED_PRECONDITION", "Repair": "NOT_FOUND"}).get(
            name, "OK"
        )
        assert call(name, tokens[level], fields)[0] == expected, name


def test_lists_and_reuse_show_nothing_of_other_projects(pb, call, victim):
    for name in ("List", "GetUsage", "ListUploads", "ListTokens"):
        assert "secret" in str(call(name, ADMIN, {})[1]), name
        code, said = call(name, victim.neighbour, {})
        assert code == "OK"
        assert "secret" not in str(said), name
        assert ("mine" in str(said)) == (name != "ListUploads")
    for fields in ({"prefix": "sec"}, {"deleted": True}):
        assert call("List", victim.neighbour, fields) == ("OK", [])

    checksum = call("ListChunks", ADMIN, {"checkpoint_id": victim.checkpoint})[1][0].checksums[:16]
    manifest = {"blobs": [{"dtype": pb.DTYPE_FLOAT32, "shape": [99]}]}
    begun = call("Begin", victim.neighbour, {"name": "mine/theft", "manifest": manifest})[1][0]
    claim = {"upload_id": begun.upload_id, "byte_order": 1, "claims": [{"checksum": checksum}]}
    for base in (victim.checkpoint, victim.upload, NEVER):
        code, said = call("Write", victim.neighbour, claim | {"base_id": base})
        assert code == "ABORTED"
        assert f'(project mine has no checkpoint "{base}")' in said


def test_every_route_with_data_needs_the_right_token(secured, victim):
    source = "".join(path.read_text() for path in (ROOT / "server/web").glob("*.cc"))
    routes = set(re.findall(r'"(/\w[\w/]*)"', source))
    open_routes = {"/healthz", "/readyz"}
    assert len(routes) == 11
    secured.admin("metric", "secret/run", "secret_loss=1")
    query = "?name=secret/run&project=secret&params=1B&dtype=bf16&optimizer=adam&keep=1"
    for route in routes - open_routes:
        assert secured.get(route + query)[0] == secured.get(route + query, "wrong")[0] == 401
        status, text = secured.get(route + query, ADMIN)
        assert (status, "secret" in text) == (200, route != "/api/forecast"), route
        status, text = secured.get(route + query, victim.neighbour)
        assert status == 403 or (status == 200 and "secret" not in text), route
        assert "secret" not in secured.get(route, victim.neighbour)[1], route
    for route in [*open_routes, "/", "/page.js"]:
        status, text = secured.get(route)
        assert (status, "secret" in text) == (200, False)


def test_a_token_works_until_it_is_revoked_and_is_never_stored_or_logged(secured, write):
    made = secured.admin.json(
        "tokens", "--create", "job", "--grant", "a=write", "--grant", "b=read"
    )
    job = secured.cli(made["token"])
    job("push", write({"w": torch.ones(3)}), "a/run")
    assert 'may not write to project "b"' in job.fails(7, "cp", "a/run", "b/run")
    job.fails(7, "tokens", "--create", "more", "--grant", "a=read")
    secured.cli(secured.token("a=admin")).fails(
        7, "tokens", "--create", "more", "--grant", "*=read"
    )
    assert "a=write b=read" in secured.admin.text("tokens")

    secured.admin.fails(3, "tokens", "--revoke", made["token"])
    secured.admin("tokens", "--revoke", made["id"])
    assert "has been revoked" in job.fails(7, "ls")
    assert "needs a token" in secured.cli("").fails(7, "ls")
    stored = b"".join(path.read_bytes() for path in secured.data.rglob("*") if path.is_file())
    for secret in (made["token"][3:], ADMIN):
        assert secret not in secured.log()
        assert secret.encode() not in stored


def test_deletes_and_changes_of_quota_or_tokens_are_audited(tmp_path, write):
    with SecuredServer(tmp_path) as server:
        made = server.admin.json("tokens", "--create", "job", "--grant", "a=write")
        job = server.cli(made["token"])
        for _ in range(3):
            job("push", write({"w": torch.ones(3)}), "a/run")
        job("rm", "a/run@1", "--dry-run")
        job("rm", "a/run@1")
        job("retain", "a/run", "--last", 1)
        job.fails(7, "quota", "a", "1TB")
        server.admin("quota", "a", "1GB")
        server.admin("tokens", "--revoke", made["id"])
        lines = re.findall(r" audit \[\w+\] (.*)", re.sub(r" at ipv4:\S+", "", server.log()))
    who = f'token {made["id"]} ("job")'
    rules, refusal = 'last 1, every 0, best 0 by "", age 0 s', 'may not administer project "a"'
    assert [re.sub(r"; (ask|its id).*", "", line) for line in lines] == [
        f"created {who} with a=RIGHT_WRITE",
        'the administrator asked to create the token "job": done',
        "removed a/run@1, which was deleted",
        f'{who} asked to delete "a/run@1": done',
        "removed a/run@2, which was deleted by its retention policy",
        f'{who} asked to set the retention of "a/run" to {rules}: done',
        f'{who} asked to set the quota of "a" to {10**12} bytes: {who} {refusal}',
        f'the administrator asked to set the quota of "a" to {10**9} bytes: done',
        f"revoked {who} with a=RIGHT_WRITE",
        "the administrator asked to revoke a token: done",
    ]


@pytest.mark.parametrize("flag", ["--listen", "--http"])
@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "127.0.0.1.example"])
def test_beyond_loopback_it_needs_tls_and_tokens(tmp_path, flag, host):
    tls = ("--tls-cert", "c", "--tls-key", "k")
    for flags, missing in [((), "TLS"), (ADMIN_FLAGS, "TLS"), (tls, "tokens")]:
        result = run_server("--data", tmp_path / "store", flag, f"{host}:0", *flags, under=ALONE)
        assert result.returncode == 2
        assert f"is beyond loopback, and needs {missing}" in result.stderr
    assert not (tmp_path / "store").exists()


def test_with_both_or_with_insecure_it_listens_anywhere(tmp_path):
    with SecuredServer(tmp_path, listen="0.0.0.0:0", under=ALONE) as server:
        assert server.address.startswith("0.0.0.0:")
    with Server(tmp_path / "open", "--insecure", listen="0.0.0.0:0", under=ALONE) as server:
        assert "without TLS and without tokens" in server.log()
