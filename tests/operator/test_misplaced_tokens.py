"""A token that is given in the wrong place is not repeated in the error."""

import pytest

from tests.support.programs import Cli, run_server

TOKEN = "tk_" + "5ec2e7" * 10 + "abcd"
FLAGS = [
    ["--token", TOKEN],
    [f"--token={TOKEN}"],
    [f"--token {TOKEN}"],
    ["-token", TOKEN],
    ["--token-file", TOKEN],
    [f"--admin_token={TOKEN}"],
]


def test_as_the_tokens_file(server, tmp_path):
    errors = [Cli(server.address, token_file=TOKEN).fails(1, "ls")]
    for value in (f'"{TOKEN}"', TOKEN):
        (tmp_path / "client.toml").write_text(f'["{server.address}"]\ntoken-file = {value}')
        errors.append(Cli(server.address, config=tmp_path / "client.toml").fails(1, "ls"))
    assert ["it takes a path" in error for error in errors] == [True, True, False]
    assert "5ec2e7" not in "".join(errors)


@pytest.mark.parametrize("flag", FLAGS)
def test_on_the_clients_command_line(tk, flag):
    for arguments in ([*flag, "ls"], ["ls", *flag], ["show", "m", *flag]):
        error = tk.fails(2, *arguments)
        assert "TENSORKEEP_TOKEN" in error
        assert "5ec2e7" not in error


@pytest.mark.parametrize("flag", [*FLAGS, ["--admin-token-sha256", TOKEN]])
def test_on_the_servers_command_line(tmp_path, flag):
    result = run_server("--data", tmp_path, "--listen", "127.0.0.1:0", *flag)
    assert result.returncode == 2
    assert "admin-token-sha256" in result.stderr
    assert "5ec2e7" not in result.stdout + result.stderr
