"""The manual pages and the completions, as the packages hold them."""

import os
import re
import shlex
import subprocess

import pytest

from tests.packages.support import ROOT, run

pytestmark = pytest.mark.slow

COMMANDS = sorted(path.stem for path in (ROOT / "client/cli/commands").glob("*.cc"))


@pytest.fixture
def share(unpacked):
    return unpacked["amd64"] / "usr/share"


def manual(share, page):
    text = run("man", "--manpath", share / "man", page, env=os.environ | {"MANWIDTH": "200"})
    return " ".join(text.split())


def test_each_command_has_a_page_with_all_of_its_help(share):
    subjects = [["tensorkeep"], ["tensorkeep-server"], ["tensorkeep-server", "rebuild"]]
    for name, *command in subjects + [["tensorkeep", command] for command in COMMANDS]:
        page = manual(share, "-".join([name, *command]))
        usage = run(share.parent / "bin" / name, *command, "--help")
        described = [line[30:].strip() for line in usage.splitlines() if line[28:30] == "  "]
        flags = re.findall(r"--[a-z][\w-]+", usage)
        assert described
        assert [text for text in described + flags if text not in page] == []


def test_a_page_has_its_arguments_values_and_examples(share):
    page = manual(share, "tensorkeep-push")
    assert "ARGUMENTS PATH A model file" in page
    assert "--store-as GLOB=bf16 Keep the float32" in page
    assert "EXAMPLES tensorkeep push ./gpt2 team/gpt2" in page


def complete_in_bash(share, line, folder):
    words = line.split(" ")
    script = f"""
        source {share}/bash-completion/completions/{words[0]}
        compopt() {{ compgen -f -- {shlex.quote(words[-1])}; }}
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        read -r _ _ function _ < <(complete -p {words[0]})
        $function {shlex.join([words[0], words[-1], words[-2]])}
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    return run("bash", "-c", script, cwd=folder).split()


def complete_in_fish(share, line, folder):
    file = f"{share}/fish/vendor_completions.d/{line.split()[0]}.fish"
    environment = {"PATH": f"{share.parent}/bin:/usr/bin", "HOME": str(folder.parent)}
    script = f"source {file}; complete --do-complete '{line}'"
    found = run("fish", "--no-config", "-c", script, cwd=folder, env=environment)
    return [row.split("\t")[0] for row in found.splitlines()]


def complete_in_zsh(share, line, folder):
    """Zsh completes only on a terminal. There, Ctrl-A inserts every match and prints the line."""
    (folder.parent / ".zshrc").write_text(f"""
        fpath=({share}/zsh/vendor-completions $fpath)
        autoload compinit; compinit -u -D
        insert-all() {{ _main_complete; compstate[insert]=all }}
        zle -C insert-all complete-word insert-all
        report() {{ zle insert-all; print -r -- $BUFFER >{folder.parent}/line; exit }}
        zle -N report; bindkey '^A' report
    """)
    ours, theirs = os.openpty()
    os.write(ours, line.encode() + b"\x01\n")
    environment = {"PATH": "/usr/bin", "ZDOTDIR": str(folder.parent), "TERM": "dumb"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command = ["setsid", "--ctty", "--wait", "zsh", "--no-globalrcs", "-i"]
    subprocess.run(command, cwd=folder, env=environment, timeout=60, **streams)
    os.close(ours)
    os.close(theirs)
    return (folder.parent / "line").read_text().split()[line.count(" ") :]


@pytest.mark.parametrize("complete", [complete_in_bash, complete_in_fish, complete_in_zsh])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("tensorkeep ", COMMANDS),
        ("tensorkeep --server host pu", ["pull", "push"]),
        ("tensorkeep pull run --byte", ["--byte-order"]),
        ("tensorkeep ls --byte", []),
        ("tensorkeep ls --js", ["--json"]),
        ("tensorkeep push --source-order ", ["big", "little"]),
        ("tensorkeep push mod", ["model.pt"]),
        ("tensorkeep --config mod", ["model.pt"]),
        ("tensorkeep-server --tls-k", ["--tls-key"]),
        ("tensorkeep-server rebuild --fo", ["--force"]),
    ],
)
def test_a_shell_completes(complete, line, expected, share, tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    if "mod" in line:
        (folder / "model.pt").touch()
    assert sorted(word for word in complete(share, line, folder) if word != "--byte") == expected
