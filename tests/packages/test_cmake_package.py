import os
import re
import shutil

import pytest

from tests.packages.support import BUILDS, ROOT, run

pytestmark = pytest.mark.slow


def test_a_project_outside_the_tree_builds_against_an_installed_copy(server, tk, tmp_path):
    run("cmake", "--install", BUILDS["amd64"], "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    assert {path.name for path in prefix.iterdir()} == {"bin", "include", "lib"}
    assert [path.name for path in (prefix / "include").iterdir()] == ["tensorkeep"]
    include = prefix / "include/tensorkeep"
    headers = {path.relative_to(include).as_posix() for path in include.rglob("*.h")}
    documented = re.findall(r"`((?:lib|transfer)/\w+\.h)`", (ROOT / "docs/library.md").read_text())
    assert {f"client/{name}" for name in documented} < headers
    assert len(documented) >= 7
    assert len(headers) <= 40

    project = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "installed"
    build = tmp_path / "build"
    run("cmake", "-GNinja", "-S", project, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert str(ROOT) not in (build / "build.ninja").read_text().replace(str(tmp_path), "")
    run("cmake", "--build", build)

    printed = run(build / "save-and-load", env=os.environ | {"TENSORKEEP_SERVER": server.address})
    assert f": {10 * 768 + 2} {11 * 768 + 2}, after 4096 samples" in printed
    run(build / "sample-model", tmp_path / "sample.safetensors")
    assert tk.json("estimate", tmp_path / "sample.safetensors")["logical_bytes"] > 1 << 20
