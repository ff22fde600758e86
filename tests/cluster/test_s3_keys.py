"""Keys from a helper program, web identity and container credentials, all served on loopback.

The store is a real one, so a round trip shows that the keys were read correctly.
"""

import json
import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from tests.support.places import Places
from tests.support.programs import run_server, wait_until
from tests.support.s3_proxy import Answer, S3Proxy
from tools.local_cluster import KEY_ID, SECRET

ROLE = "arn:aws:iam::123456789012:role/keep"
TOKEN = "eyJ.a+b/c=&.identity"
KEYS = {"AccessKeyId": KEY_ID, "SecretAccessKey": SECRET}


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def from_sts(keys):
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
    text = '<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">'
    text += f"<AssumeRoleWithWebIdentityResult><Credentials>{fields}</Credentials>"
    text += "</AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
    return Answer(200, text.encode())


def from_agent(keys):
    return Answer(200, json.dumps(keys).encode())


class Home:
    """A home folder and variables for a server, with an issuer on loopback."""

    def __init__(self, folder, issuer):
        self.folder, self.issuer, self.asked = folder, issuer, []
        self.variables = {"HOME": folder, "AWS_ENDPOINT_URL_STS": issuer.endpoint}
        self.write("token", TOKEN + "\n")

    @property
    def under(self):
        words = [f"{name}={value}" for name, value in self.variables.items()]
        return ["env", "-uAWS_ACCESS_KEY_ID", "-uAWS_SECRET_ACCESS_KEY", *words]

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name("new").write_text(text)
        return path.with_name("new").replace(path)

    def answer(self, answer):
        self.issuer.fault = lambda request: self.asked.append(request) or answer()

    def use_process(self, script):
        helper = self.write("my helper", script)
        self.write(".aws/config", f'[default]\ncredential_process = "sh" "{helper}" {SECRET}\n')

    def use_web_identity(self):
        self.variables |= {"AWS_ROLE_ARN": ROLE}
        self.variables |= {"AWS_WEB_IDENTITY_TOKEN_FILE": self.folder / "token"}

    def use_container(self):
        self.variables |= {"AWS_CONTAINER_CREDENTIALS_FULL_URI": self.issuer.endpoint + "/v1/keys"}
        self.variables |= {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": self.folder / "token"}


def printing(keys):
    return "echo " + shlex.quote(json.dumps({"Version": 1} | keys))


@pytest.fixture
def home(tmp_path):
    with S3Proxy("") as issuer:
        issuer.fault = lambda request: Answer(404)
        yield Home(tmp_path / "home", issuer)


@pytest.fixture
def store(seaweed):
    with S3Proxy(seaweed.endpoint) as proxy:
        yield proxy


@pytest.fixture
def places(seaweed, store):
    places = Places(None, seaweed)
    places.flags[-1] = store.endpoint
    return places


@pytest.fixture
def refusal(home, places, tmp_path):
    def run(*flags):
        result = run_server(
            *("--data", tmp_path / "refused", "--listen", "127.0.0.1:0", *places.flags, *flags),
            under=home.under,
        )
        assert result.returncode == 1
        assert SECRET not in result.stderr
        assert TOKEN not in result.stderr
        return result.stderr

    return run


def round_trip(server, model):
    server.cli("push", model, "m", "--no-reuse")
    assert server.cli("pull", "m", "-") == model.read_bytes()


def test_a_helper_whose_keys_do_not_expire_runs_once(home, places, start, model):
    home.use_process(f"echo run >>{home.folder}/runs; {printing(KEYS | {'SessionToken': None})}")
    round_trip(start(places, under=home.under), model)
    assert (home.folder / "runs").read_text() == "run\n"


def test_web_identity_is_renewed_with_the_rotated_token(home, places, start, model):
    home.use_web_identity()
    home.answer(lambda: from_sts(KEYS | {"Expiration": in_seconds(6)}))
    server = start(places, under=home.under)
    assert parse_qs(home.asked[0].body.decode()) == {
        "Action": ["AssumeRoleWithWebIdentity"],
        "Version": ["2011-06-15"],
        "RoleArn": [ROLE],
        "RoleSessionName": ["tensorkeep"],
        "WebIdentityToken": [TOKEN],
    }
    assert "authorization" not in home.asked[0].headers
    home.write("token", "rotated")
    wait_until(lambda: home.asked[-1].body.endswith(b"=rotated"), "a renewal")
    round_trip(server, model)


def test_web_identity_may_stand_in_a_profile_and_a_busy_sts_is_asked_again(home, places, start):
    text = f"[keep]\nrole_arn = not this one\n[profile keep]\nrole_arn = {ROLE}\n"
    text += f"web_identity_token_file = {home.folder}/token\nrole_session_name = mine\n"
    text += "s3 =\n  role_session_name = nested\n"
    home.variables |= {"AWS_PROFILE": "keep", "AWS_CONFIG_FILE": home.write("elsewhere", text)}
    answers = iter([Answer(503), from_sts(KEYS | {"Expiration": in_seconds(3600)})])
    home.answer(lambda: next(answers))
    start(places, under=home.under).cli("ls")
    form = parse_qs(home.asked[1].body.decode())
    assert (form["RoleArn"], form["RoleSessionName"]) == ([ROLE], ["mine"])


def test_an_agents_outage_outlasts_the_keys_and_is_recovered_from(home, places, start, model):
    def issue():
        return from_agent(KEYS | {"Expiration": in_seconds(4)})

    home.use_container()
    home.variables["AWS_CONTAINER_AUTHORIZATION_TOKEN"] = "the file wins"
    home.answer(issue)
    server = start(places, under=home.under)
    assert (home.asked[0].path, home.asked[0].headers["authorization"]) == ("/v1/keys", TOKEN)
    home.answer(lambda: Answer(403))
    wait_until(lambda: "container credentials: HTTP 403" in server.log(), "the keys to expire")
    assert "container credentials" in server.cli.fails(5, "--retry-for", "0s", "push", model, "n")
    home.answer(issue)
    round_trip(server, model)


SOURCES = ["variables", "web", "credentials", "process", "config", "container"]


@pytest.mark.parametrize("first", range(len(SOURCES)), ids=SOURCES)
def test_the_first_source_in_amazons_order_signs(home, store, refusal, first):
    def keys_of(source):
        return {"AccessKeyId": source, "SecretAccessKey": "x", "Expiration": in_seconds(3600)}

    def written(source):
        return f"aws_access_key_id={source}\naws_secret_access_key=x\naws_session_token={source}\n"

    present = SOURCES[first:]
    home.use_container()
    home.issuer.fault = lambda request: (
        from_sts(keys_of("web") | {"SessionToken": "web"})
        if request.method == "POST"
        else from_agent(keys_of("container") | {"Token": "container"})
    )
    config = "[default]\n" + (written("config") if "config" in present else "")
    if "process" in present:
        config += "credential_process=" + printing(keys_of("process") | {"SessionToken": "process"})
    home.write(".aws/config", config)
    if "credentials" in present:
        home.write(".aws/credentials", "[default]\n" + written("credentials"))
    if "web" in present:
        home.use_web_identity()
    if "variables" in present:
        names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
        home.variables |= dict.fromkeys(names, "variables")
    store.fault = lambda request: Answer(403)

    assert "HTTP 403" in refusal()
    (request,) = store.requests
    assert re.search(r"Credential=(\w+)/", request.headers["authorization"])[1] == present[0]
    assert request.headers["x-amz-security-token"] == present[0]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (f"echo {SECRET}; echo {SECRET} >&2; exit 3", "exited with 3"),
        ("exec ./no-such-program", "not found"),
        (f"echo '{{\"SecretAccessKey\": {SECRET}'", "not a JSON object"),
        (printing(KEYS | {"Version": 2}), '"Version": 1'),
        (printing({"SecretAccessKey": SECRET}), "access key id is missing"),
        (printing(KEYS | {"Expiration": SECRET}), "Expiration is not a time"),
        (printing(KEYS | {"Expiration": 1900000000}), "Expiration is not a time"),
        (printing(KEYS | {"Expiration": "2020-01-01T00:00:00Z"}), "already expired"),
        (f"yes {SECRET}", "more than 1 MiB"),
    ],
)
def test_a_helper_that_fails_is_named_and_nothing_takes_its_place(home, refusal, script, message):
    home.use_process(script)
    home.use_container()
    assert re.search(f"credential_process: .*{message}", refusal())
    assert home.issuer.requests == []


def test_a_helper_that_hangs_is_killed_with_its_children(home, refusal):
    home.use_process(f"sleep 600 & echo $! >{home.folder}/child; wait")
    assert "did not finish within 3 s" in refusal("--s3-timeout", "3s")
    child = Path("/proc", (home.folder / "child").read_text().strip())
    wait_until(lambda: not (child / "exe").exists(), "the helper's child to die")


def test_a_refusal_by_sts_gives_its_code_and_not_the_token(home, refusal):
    home.use_web_identity()
    text = f"<Error><Code>InvalidIdentityToken</Code><Message>{TOKEN}</Message></Error>"
    home.answer(lambda: Answer(400, f"<ErrorResponse>{text}</ErrorResponse>".encode()))
    assert "web identity: HTTP 400, InvalidIdentityToken" in refusal()
    home.variables["AWS_WEB_IDENTITY_TOKEN_FILE"] = TOKEN
    assert "token's file is missing" in refusal()
    del home.variables["AWS_ROLE_ARN"]
    assert "needs AWS_ROLE_ARN" in refusal()


def test_an_agents_redirect_is_not_followed(home, refusal):
    home.use_container()
    home.answer(lambda: Answer(307, headers={"Location": home.issuer.endpoint + "/other"}))
    assert "container credentials: HTTP 307" in refusal()
    assert len(home.asked) == 1


@pytest.mark.parametrize("line", [f"role_arn = {ROLE}\nsource_profile = a", "sso_session = a"])
def test_a_profile_that_cannot_be_honoured_is_not_passed_over(home, refusal, line):
    home.use_container()
    home.write(".aws/config", f"[default]\n{line}")
    assert "which is not supported" in refusal()
    home.variables["AWS_PROFILE"] = "mistyped"
    assert 'no profile "mistyped"' in refusal()
