"""Runs the examples of the manual as they stand, each page in a network of its own.

A block whose first line is a comment with a file's name is saved under that name. `./dev` has built
everything already, so its lines are left out; tests/packages covers docs/installing.md.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.models import gpt2_folder
from tests.support.programs import ROOT

HERE = Path(__file__).parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks_of(page):
    return re.findall(r"^```(sh|python|console|toml)\n(.*?)^```$", page.read_text(), re.M | re.S)


def as_shell(language, text):
    if file := re.match(r"# (\w+\.\w+)\n", text):
        return f"printf %s {shlex.quote(text)} > {file[1]}"
    if language == "console":
        command, _, output = text.removeprefix("$ ").partition("\n")
        return f"diff <({command}) <(printf %s {shlex.quote(output)})"
    return re.sub(r"^\./dev .*", "", text, flags=re.M) if language == "sh" else ""


def script_of(page):
    """A reference page's Python runs first, as one program, after what the page takes as given."""
    blocks = blocks_of(page)
    steps = [as_shell(*block) for block in blocks]
    if page.parent.name != "guides" and any(steps):
        python = "".join(text for language, text in blocks if language == "python")
        given = f"from tests.docs.given import *\nprepare({page.stem!r}, globals())\n"
        steps[:0] = [f"source {HERE}/given.sh", f"python -c {shlex.quote(given + python)}"]
    return "\n".join(step for step in steps if step)


def run_page(page, folder, conda="release"):
    """Only slow tests have the conda build, so by default the release build stands in for it."""
    (folder / "build").mkdir()
    (folder / "build/conda").symlink_to(ROOT / "build" / conda)
    for name in ("build/release", "build/s390x", "build/venv", "deploy"):
        (folder / name).symlink_to(ROOT / name)
    alone = ["unshare", "-Urn", "--pid", "--fork", "--kill-child", "--mount-proc"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "no_proxy": "*"}
    command = [*alone, "bash", "-exo", "pipefail", "-c", "ip link set lo up\n" + script_of(page)]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )


RUNNABLE = [page for page in PAGES if page.stem != "installing" and script_of(page)]
SHOWN = {
    "training": ["starting after step 0", "starting after step 100", "starting after step 150"],
    "recipes": [
        "preempted after step",
        "its parent is team/base@",
        "its parent is team/tuned@1",
        *(f"saved team/{run}@2" for run in ("accelerate", "lora", "jax", "stages", "zero")),
    ],
    "publishing": ["waiting worker has step 20", "busy worker has step 20", "from the old file"],
    "operator": ["tensorkeep_stored_bytes 10"],
}


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path):
    if page.stem == "README":
        (tmp_path / "gpt2").symlink_to(gpt2_folder())
    result = run_page(page, tmp_path)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    for words in SHOWN.get(page.stem, []):
        assert words in result.stdout


@pytest.mark.slow
def test_the_operators_guide_runs_on_the_conda_build(tmp_path):
    result = run_page(ROOT / "docs/guides/operator.md", tmp_path, conda="conda")
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    assert "build/conda/bin:" in result.stderr
    assert SHOWN["operator"][0] in result.stdout


def test_an_example_that_fails_is_noticed(tmp_path):
    page = tmp_path / "guides/wrong.md"
    page.parent.mkdir()
    page.write_text("```console\n$ echo one\ntwo\n```\n```sh\ntrue\n```\n")
    assert run_page(page, tmp_path).returncode == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
