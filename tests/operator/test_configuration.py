"""The server's settings and the clients', from files, the environment and flags."""

import os
import re
import subprocess

import pytest
import torch

import tensorkeep
from tests.support.programs import ROOT, Cli, Listener, Server, program, run_server
from tests.support.secured import ADMIN

SETTINGS = 'data = "störe"  # beside this file\nlisten = "127.0.0.1:0"\ncapacity = "3 GB"\n'


def capacity_with(config, *flags, variable=""):
    command = ["env", f"TENSORKEEP_SERVER_CAPACITY={variable}", *program("tensorkeep-server")]
    with Listener([*command, "--config", config, *flags]) as server:
        return Cli(server.address).json("quota", "p")["available_bytes"]


def test_a_flag_overrides_the_environment_and_that_the_file(tmp_path):
    config = tmp_path / "server.toml"
    config.write_text(SETTINGS)
    assert capacity_with(config) == 3 * 10**9
    assert capacity_with(config, variable="2GB\r") == 2 * 10**9
    assert capacity_with(config, "--capacity", "1GB", variable="2GB") == 10**9


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_was_saved_on_windows_works(tmp_path, encoding):
    config = tmp_path / "server.toml"
    config.write_text(SETTINGS, encoding=encoding, newline="\r\n")
    assert capacity_with(config) == 3 * 10**9
    assert (tmp_path / "störe/FORMAT").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('capasity = "1GB"', 'unknown key "capasity"; the keys are data, catalog'),
        ('capacity = "1,5 GB"', "capacity: "),
        ("capacity = 2TB", "Error while parsing"),
        ("capacity = [1]", "must be text in quotes"),
        ("lease = 300", "lease: "),
        ('log_level = "loud"', "choose from debug"),
        ('listen = "7470"', "write HOST:PORT"),
        ('insecure = "perhaps"', "neither true nor false"),
        ('tls-key = "~/key.pem"', "write the path out"),
        ('data = "again"', "redefine"),
        ("[server]", 'unknown table "server"'),
        ('admin-token-sha256 = "tk_the_token_itself"', "not the token"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, line, message):
    config = tmp_path / "server.toml"
    config.write_text(f'data = "store"\n\n{line}\n')
    result = run_server("--config", config)
    assert result.returncode == 2
    assert f"{config}, line 3: " in result.stderr
    assert message in result.stderr
    assert "hf_tk" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "from_disk"),
    [((), [1, 1, 0]), (("--direct-reads",), [1, 1, 1]), (("--direct-reads=false",), [1, 0, 0])],
)
def test_direct_reads_decide_which_loads_come_from_the_disk(tmp_path, write, flags, from_disk):
    path = write({"a": torch.randn(6_000_001), "b": torch.randn(7), "c": torch.randn(30_000)})
    with Server(tmp_path / "store", *flags) as server:
        tk = Cli(server.address, transport="grpc")
        tk("push", path, "m")
        shares = []
        for _ in range(3):
            before = server.bytes_read_from_disk()
            assert tk("pull", "m", "-") == path.read_bytes()
            shares.append((server.bytes_read_from_disk() - before) / path.stat().st_size)
    assert shares == pytest.approx(from_disk, abs=0.3)


def test_every_setting_is_in_the_manual():
    flags = set(re.findall(r"^  --([\w-]+)", run_server("--help").stdout, re.MULTILINE))
    manual = (ROOT / "docs/configuration.md").read_text()
    assert len(flags) > 15
    assert {flag for flag in flags if not re.search(f"`(--)?{flag}[ `]", manual)} == {"version"}


def test_new_token_prints_a_line_for_each_end(tmp_path):
    _, for_server, _, for_client = run_server("new-token").stdout.splitlines()
    (tmp_path / "server.toml").write_text(for_server)
    with Server(tmp_path / "store", "--config", tmp_path / "server.toml") as server:
        (tmp_path / "client.toml").write_text(f'server = "{server.address}"\n{for_client}')
        Cli(server.address).fails(7, "ls")
        assert Cli(server.address).json("--config", tmp_path / "client.toml", "tokens") == []


def test_the_cli_and_python_share_a_file_whose_secrets_go_to_their_own_servers(
    secured, server, tmp_path, monkeypatch
):
    folder = tmp_path / "home/.config/tensorkeep"
    folder.mkdir(parents=True)
    (folder / "token").write_text(secured.token("team=write") + "\r\n", encoding="utf-16")
    (folder / "client.toml").write_text(
        f'server = "{secured.address}"\ntls-ca = "{secured.authority}"\ntoken-file = "token"\n'
    )
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("TENSORKEEP_CONFIG", "XDG_CONFIG_HOME", "TENSORKEEP_SERVER"):
        monkeypatch.delenv(name, raising=False)

    weights = torch.randn(5)
    tensorkeep.save({"w": weights}, "team/m")
    with pytest.raises(tensorkeep.DeniedError):
        tensorkeep.save({"w": weights}, "other/m")
    cli = program("tensorkeep")
    assert subprocess.check_output([*cli, "cat", "team/m", "w"]) == weights.numpy().tobytes()
    as_admin = os.environ | {"TENSORKEEP_TOKEN": ADMIN}
    subprocess.run([*cli, "quota", "team", "1GB"], env=as_admin, check=True)

    # The plain server would refuse a handshake, so it was sent neither TLS nor the token.
    subprocess.run([*cli, "cp", "team/m", "copy", "--to-server", server.address], check=True)
    (folder / "client.toml").write_text(
        f'server = "{server.address}"\n\n["{secured.address}"]\ntls-ca = "{secured.authority}"\n'
    )
    back = [*cli, "cp", "copy", "team/back", "--to-server", secured.address]
    assert subprocess.run(back, env=as_admin).returncode == 7
    with (folder / "client.toml").open("a") as file:
        file.write('token-file = "token"\n')
    subprocess.run(back, check=True)

    (folder / "client.toml").write_text('\ntokn = "x"\n')
    assert 'client.toml, line 2: unknown key "tokn"' in Cli(server.address).fails(1, "ls")


def test_a_switch_with_another_value_is_refused(tmp_path):
    result = run_server("--data", tmp_path, "--direct-reads=auto")
    assert (result.returncode, "neither true nor false" in result.stderr) == (2, True)
