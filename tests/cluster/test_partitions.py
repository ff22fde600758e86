import subprocess
import sys

import pytest

from tests.support.programs import ROOT

pytestmark = pytest.mark.slow


def test_three_servers_in_a_network_of_their_own(tmp_path):
    isolated = ["unshare", "--user", "--map-root-user", "--net", "--mount"]
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        f"--basetemp={tmp_path}/inner",
        "--exitfirst",
        "--tb=short",
    ]
    subprocess.run([*isolated, *pytest, "tests/cluster/partitions.py"], cwd=ROOT, check=True)
