"""Runs the built programs, natively or under qemu, for the end-to-end tests and the benchmark."""

import json
import os
import re
import subprocess
import tempfile
import time
import weakref
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Set by `./dev soak`, for the long form of the tests that have one.
SOAK = "TENSORKEEP_SOAK" in os.environ
# Picks the cases of the tests that sample faults. `./dev` derives it from the commit's hash.
SEED = int(os.environ.get("TENSORKEEP_SEED", "0"))
# The build whose programs run. Some groups of `./dev bench` use the one that ships.
BUILD = os.environ.get("TENSORKEEP_BUILD", "release")


def program(name, arch="x86"):
    if arch == "s390x":
        return ["qemu-s390x", "-L", ROOT / "build/s390x/sysroot", ROOT / "build/s390x/bin" / name]
    return [ROOT / "build" / BUILD / "bin" / name]


def python_on_s390x():
    """Debian's Python, with its PyTorch and NumPy and our package, under qemu."""
    root = ROOT / "build/s390x/pytorch"
    libraries = root / "usr/lib/s390x-linux-gnu"
    folders = [libraries / name for name in ("blas", "lapack", "openblas-pthread", "openmpi/lib")]
    folders.append(ROOT / "build/s390x/sysroot/usr/lib/s390x-linux-gnu")
    environment = {
        "PYTHONHOME": root / "usr",
        "PYTHONPATH": f"{root}/usr/lib/python3/dist-packages:{ROOT}:{root.parent}/python",
        "LD_LIBRARY_PATH": ":".join(map(str, folders)),
    }
    flags = [word for pair in environment.items() for word in ("-E", "{}={}".format(*pair))]
    return ["qemu-s390x", "-L", root, *flags, root / "usr/bin/python3"]


def run_server(*arguments, under=(), **options):
    """For a run that ends by itself."""
    command = [*under, *program("tensorkeep-server"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def wait_until(condition, what):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def bytes_on_disk(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*") if path.is_file())


class Listener:
    """A process that logs "listening on ADDRESS" once it serves."""

    def __init__(self, command):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        # Tests read the log after the process has ended.
        weakref.finalize(self, self._log.close)
        self.process = subprocess.Popen(command, stdout=self._log, stderr=self._log)
        self.address = wait_until(self._address, "a server to start")[1]

    def _address(self):
        assert self.process.poll() is None, self.log()
        return re.search(r'listening on ([^\s"]+).*\n', self.log())

    def log(self):
        return Path(self._log.name).read_text()

    def peak_memory(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])

    def bytes_read_from_disk(self):
        counters = Path(f"/proc/{self.process.pid}/io").read_text()
        return int(re.search(r"read_bytes: (\d+)", counters)[1])

    def count(self, what):
        """Of "fd" or "task"."""
        return len(list(Path(f"/proc/{self.process.pid}/{what}").iterdir()))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Relay(Listener):
    """A link to a server that has a delay, or a limit on its rate."""

    def __init__(self, server, round_trip_ms=0, bytes_per_second=0, under=()):
        link = server.address.rpartition(":")[2], str(round_trip_ms), str(bytes_per_second)
        super().__init__([*under, *program("tensorkeep-probe"), "relay", *link])


class Server(Listener):
    @staticmethod
    def places_of(data):
        """`pytest --cluster` replaces this, to give each folder a database and a bucket."""

    def __init__(self, data, *flags, places=None, arch="x86", listen="127.0.0.1:0", under=()):
        self.data, self.places = data, places or self.places_of(data)
        self.in_s3 = bool(self.places and self.places.objects)
        self.object_folder = self.places.objects if self.in_s3 else data / "objects"
        command = [*program("tensorkeep-server", arch), "--data", data, "--listen", listen]
        super().__init__([*under, *command, *(self.places.flags if self.places else ()), *flags])

    @property
    def url(self):
        """Needs --http."""
        return re.search(r"the metrics are at ([^\s\"]+)", self.log())[1]

    def objects(self, pattern="*"):
        """Of checkpoints."""
        found = self.object_folder.glob(pattern)
        return sorted(path for path in found if not path.name.endswith(".pairing"))

    def stored_bytes(self):
        """What they take on the disk; in S3, what they would."""
        if self.in_s3:
            return sum(-(-path.stat().st_size // 4096) * 4096 for path in self.objects())
        return sum(path.stat().st_blocks * 512 for path in self.objects())


class Cli:
    def __init__(self, address, arch="x86", **settings):
        """Each setting, such as tls_ca, goes into its environment variable."""
        variables = [f"TENSORKEEP_{name.upper()}={value}" for name, value in settings.items()]
        self.prefix = ["env", *variables, *program("tensorkeep", arch), "--server", address]

    def command(self, *arguments):
        return [*self.prefix, *map(str, arguments)]

    def __call__(self, *arguments, code=0, stdin=None):
        """Returns standard output, as bytes."""
        result = subprocess.run(self.command(*arguments), capture_output=True, input=stdin)
        assert result.returncode == code, result.stderr.decode()
        return result.stdout

    def text(self, *arguments, code=0):
        return self(*arguments, code=code).decode()

    def json(self, *arguments, code=0):
        return json.loads(self("--json", *arguments, code=code))

    def output(self, *arguments):
        """Both streams, whatever the exit code."""
        result = subprocess.run(self.command(*arguments), capture_output=True)
        return (result.stdout + result.stderr).decode()

    def fails(self, code, *arguments):
        """Returns the one line on standard error."""
        result = subprocess.run(self.command(*arguments), capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (code, ""), result.stderr
        assert result.stderr.count("\n") == 1, result.stderr
        return result.stderr

    def peak_memory(self, *arguments):
        """Measured by GNU time, since a child of this process would start with its high mark."""
        timed = ["/usr/bin/time", "--format=%M", *self.command(*arguments)]
        result = subprocess.run(timed, capture_output=True, text=True, check=True)
        return 1024 * int(result.stderr.splitlines()[-1])
