import re
import shutil

import pytest
import torch

from tests.packages.support import ROOT, Sandbox, make_secrets, run
from tests.support.programs import Listener

pytestmark = pytest.mark.slow

SERVER = ROOT / "deploy/systemd/tensorkeep.service"
GATEWAY = ROOT / "deploy/systemd/tensorkeep-gateway.service"


def settings_of(unit):
    return dict(re.findall(r"^(\w+)=(.*)", unit.read_text(), re.M))


@pytest.mark.parametrize("unit", [SERVER, GATEWAY], ids=["server", "gateway"])
def test_the_unit_is_valid_beside_the_packages_files(unit, unpacked, tmp_path):
    root = shutil.copytree(unpacked["amd64"], tmp_path / "root")
    shutil.copytree("/lib/systemd/system", root / "usr/lib/systemd/system", symlinks=True)
    verify = ["systemd-analyze", "verify", f"--root={root}", "--man=no", "--recursive-errors=no"]
    run(*verify, unit.name)

    (root / settings_of(unit)["ExecStart"].split()[0].lstrip("/")).unlink()
    assert "is not executable" in run(*verify, unit.name, code=1)


@pytest.mark.parametrize("unit", [SERVER, GATEWAY], ids=["server", "gateway"])
def test_the_unit_is_confined(unit):
    # The threshold is in tenths, on a scale on which a unit with no confinement has 9.6.
    report = run("systemd-analyze", "security", "--offline=true", "--threshold=15", unit)
    assert f"Overall exposure level for {unit.name}" in report


def test_the_gateway_is_kept_from_the_servers_user_and_folder():
    server, gateway = settings_of(SERVER), settings_of(GATEWAY)
    assert all(gateway[key] not in (server[key], "root") for key in ("User", "Group"))
    assert gateway["InaccessiblePaths"] == f"-/var/lib/{server['StateDirectory']}"
    assert gateway["EnvironmentFile"] != server["EnvironmentFile"]


def test_the_gateway_serves_with_the_examples_in_its_configuration(tmp_path, write):
    secrets = make_secrets(tmp_path / "secrets")
    for kind in ("pem", "key"):
        shutil.copy(secrets / f"server.{kind}", secrets / f"gateway.{kind}")
    token = (secrets / "admin.token").read_text().strip()
    text = (ROOT / "deploy/debian/gateway.env").read_text().replace("/etc/tensorkeep", str(secrets))
    unit = settings_of(GATEWAY)
    variables = dict([*re.findall(r"^#(\w+)=(.*)", text, re.M), unit["Environment"].split("=")])
    # Like systemd, the shell splits $NAME into words.
    command = ["sh", "-c", "exec " + unit["ExecStart"].removeprefix("/usr/bin/")]
    secured = {
        "TENSORKEEP_SERVER_TLS_CERT": secrets / "server.pem",
        "TENSORKEEP_SERVER_TLS_KEY": secrets / "server.key",
        "TENSORKEEP_SERVER_ADMIN_TOKEN_SHA256": (secrets / "admin.sha256").read_text().strip(),
    }
    model = write({"weight": torch.randn(64, 64)})
    url = "https://checkpoints.example.com:7472/team/model/resolve/main/model.safetensors"
    trust = ["--cacert", secrets / "ca.pem"]

    with Sandbox(tmp_path, secured, ["checkpoints.example.com"]) as machine:
        inside = machine.inside(variables)
        run(*inside, f"TENSORKEEP_TOKEN={token}", "tensorkeep", "push", model, "team/model")
        with Listener([*inside, *command]) as gateway:
            assert machine.get(url, *trust, token=token) == (200, model.read_bytes())
            assert machine.get(url, *trust)[0] == 401
            assert gateway.stop() == 0
        with Listener([*machine.inside(), *command]) as unconfigured:
            assert unconfigured.address == "http://127.0.0.1:7472"
        without_tls = machine.inside({"GATEWAY_FLAGS": "--listen 0.0.0.0:7472"})
        code = int(unit["RestartPreventExitStatus"])
        assert "needs TLS" in run(*without_tls, *command, code=code, timeout=60)


def test_the_packages_scripts_restart_and_stop_the_gateway_but_never_start_it(tmp_path):
    for name in ("adduser", "deb-systemd-invoke", "rm", "systemctl"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"\n')
        (tmp_path / name).chmod(0o755)
    booted = 'mount -t tmpfs none /run && mkdir -p /run/systemd/system && exec env -i "$@"'

    def calls(script, action):
        """With no getent on its path, the script finds no user."""
        command = [f"PATH={tmp_path}", ROOT / "deploy/debian/cli" / script, action]
        return run("unshare", "-Urm", "sh", "-c", booted, "sh", *command).splitlines()

    reload = "systemctl --system daemon-reload"
    adduser, *others = calls("postinst", "configure")
    assert adduser.split()[-1] == settings_of(GATEWAY)["User"]
    assert others == [reload, f"deb-systemd-invoke try-restart {GATEWAY.name}"]
    assert calls("prerm", "upgrade") == []
    assert calls("prerm", "remove") == [f"deb-systemd-invoke stop {GATEWAY.name}"]
    link = f"/etc/systemd/system/{settings_of(GATEWAY)['WantedBy']}.wants/{GATEWAY.name}"
    assert calls("postrm", "purge") == [f"rm -f {link}", reload]
