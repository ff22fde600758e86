"""What the tests of the packages share."""

import re
import subprocess

from tests.support.programs import ROOT, Listener, program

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


class Sandbox(Listener):
    """A server in a network of its own, where rendered commands run with their own ports and paths.

    `folder` appears there as /run, and `names` resolve to loopback.
    """

    def __init__(self, folder, variables, names=()):
        (folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(names)}\n")
        script = 'ip link set lo up && mount --bind "$0/hosts" /etc/hosts'
        script += ' && mount --bind "$0" /run && exec "$@"'
        self._bare = ["env", "-i", f"PATH={program('tensorkeep')[0].parent}:/usr/bin"]
        server = ["tensorkeep-server", "--data", folder / "store", "--listen", "0.0.0.0:7470"]
        alone = ["unshare", "-Urnm", "sh", "-c", script, folder]
        super().__init__([*alone, *self._bare, *with_variables(variables), *server])

    def inside(self, variables=None):
        """A prefix for a command."""
        enter = ["nsenter", f"--target={self.process.pid}", "--preserve-credentials"]
        enter += ["--user", "--net", "--mount"]
        return [*enter, *self._bare, *with_variables(variables or {})]

    def get(self, url, *flags, token=None):
        """The status and the body."""
        bearer = ["--oauth2-bearer", token] if token else []
        curl = ["curl", "--silent", "--show-error", "--location", "--write-out", "%{http_code}"]
        done = subprocess.run([*self.inside(), *curl, *bearer, *flags, url], capture_output=True)
        return int(done.stdout[-3:]), done.stdout[:-3]
