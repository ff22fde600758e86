import shutil

import pytest

from tests.packages.support import ROOT, run

pytestmark = pytest.mark.slow

UNIT = ROOT / "deploy/systemd/tensorkeep.service"


def test_the_unit_is_valid_beside_the_packages_files(unpacked, tmp_path):
    root = shutil.copytree(unpacked["amd64"], tmp_path / "root")
    shutil.copytree("/lib/systemd/system", root / "usr/lib/systemd/system", symlinks=True)
    verify = ["systemd-analyze", "verify", f"--root={root}", "--man=no", "--recursive-errors=no"]
    run(*verify, UNIT.name)

    (root / "usr/bin/tensorkeep-server").unlink()
    assert "is not executable" in run(*verify, UNIT.name, code=1)


def test_the_unit_is_confined():
    # The threshold is in tenths, on a scale on which a unit with no confinement has 9.6.
    report = run("systemd-analyze", "security", "--offline=true", "--threshold=15", UNIT)
    assert "Overall exposure level for tensorkeep.service" in report
