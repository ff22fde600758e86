"""What the tests of the packages share."""

import re
import subprocess

from tests.support.programs import ROOT, program

TOOLS = ROOT / "build/deploy-tools/bin"
BUILDS = {"amd64": ROOT / "build/release", "s390x": ROOT / "build/s390x"}
CONDA_PREFIX = ROOT / "build/conda/prefix"
PACKAGES = {
    "amd64": ("tensorkeep", "tensorkeep-server", "tensorkeep-libs", "libtensorkeep-dev"),
    "s390x": ("tensorkeep", "tensorkeep-server", "libtensorkeep-dev"),
}


def run(*command, code=0, **options):
    """Returns standard output, or for a failure that was expected, standard error."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stderr if code else result.stdout


def deb(package, arch="amd64"):
    [path] = (BUILDS[arch] / "deb").glob(f"{package}_*_{arch}.deb")
    return path


def make_secrets(folder):
    run(ROOT / "deploy/make-secrets.sh", folder, "127.0.0.1", "checkpoints.example.com")
    return folder


def variables_that_the_server_ignores(names):
    flags = re.findall(r"^  --([\w-]+)", run(*program("tensorkeep-server"), "--help"), re.M)
    known = {"TENSORKEEP_SERVER_" + flag.upper().replace("-", "_") for flag in flags}
    return {name for name in names if name.startswith("TENSORKEEP_SERVER_")} - known


def with_variables(variables):
    """A prefix for a command."""
    return ["env", *(f"{name}={value}" for name, value in variables.items())]
