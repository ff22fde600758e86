"""PostgreSQL and SeaweedFS on one machine, for trying out and testing a cluster.

local_cluster.py serve FOLDER [FLAG...]   three servers over them, until interrupted
local_cluster.py run COMMAND...           a command, with empty ones named in its environment
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = ROOT / "build/cluster-tools"
BUCKET = "tensorkeep"
# They guard nothing: both services listen only where they are told to, on loopback by default.
KEY_ID, SECRET = "tensorkeep", "local-cluster"
KEYS = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": ""}

Command = Sequence[str | Path]


def free_ports(count: int) -> list[int]:
    """Below the range from which the kernel hands them out, so that they stay free."""
    ports: list[int] = []
    while len(ports) < count:
        port = 20_000 + int.from_bytes(os.urandom(2)) % 12_000
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            ports += [] if port in ports else [port]
    return ports


def succeeds(command: Command) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


class Service:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder

    def launch(self, command: Command, is_ready: Callable[[], bool]) -> None:
        log = self.folder / "log"
        with log.open("a") as output:
            # In a session of its own, so that Ctrl-C does not stop it before the servers.
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, start_new_session=True
            )
        deadline = time.monotonic() + 120
        while not is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}")
            time.sleep(0.1)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Postgres(Service):
    BIN = PROGRAMS / "usr/lib/postgresql/15/bin"
    # It refuses to run as root, or as a user whom the system does not know.
    AS_USER = ("unshare", "--map-user=nobody", "--map-group=nogroup")

    def __init__(self, folder: Path, host: str = "127.0.0.1") -> None:
        super().__init__(folder)
        self.host, self.port = host, free_ports(1)[0]
        data = folder / "data"
        if not data.exists():
            # A locale that does not sort by bytes, as most installations have.
            locale = ["-EUTF8", "--locale=C.UTF-8", "--locale-provider=icu", "--icu-locale=en-US"]
            login = ["--username=tensorkeep", "--auth=scram-sha-256", f"--pwfile={folder}/password"]
            (folder / "password").write_text(SECRET)
            initdb: Command = [*self.AS_USER, self.BIN / "initdb", "--no-sync", *locale, *login]
            subprocess.run([*initdb, data], check=True, stdout=subprocess.DEVNULL)
            (data / "pg_hba.conf").write_text("host all all samenet scram-sha-256\n")
        self.start()

    def start(self) -> None:
        where = ["-h", self.host, "-p", str(self.port)]
        postgres: Command = [*self.AS_USER, self.BIN / "postgres", "-D", self.folder / "data"]
        self.launch(
            [*postgres, *where, "-k", "", "-c", "jit=off"],
            lambda: succeeds([self.BIN / "pg_isready", *where]),
        )

    def stop(self) -> None:
        """Without a checkpoint, as in a crash."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://tensorkeep:{SECRET}@{self.host}:{self.port}/{database}"

    def sql(self, statement: str, database: str = "postgres") -> list[str]:
        psql: Command = [self.BIN / "psql", "-XAtq", "-c", statement, self.url(database)]
        return subprocess.check_output(psql, text=True).splitlines()


def make_bucket(endpoint: str, *curl_flags: str) -> bool:
    """False while the store is starting."""
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
    signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    curl = ["curl", "--fail", "--noproxy", "*", "--max-time", "20", *signed, *curl_flags]
    succeeds([*curl, "-XPUT", f"{endpoint}/{BUCKET}"])
    # A new SeaweedFS answers one put, and then holds the next for some seconds.
    put = [*curl, "-XPUT", "--data", "x"]
    return all(succeeds([*put, f"{endpoint}/{BUCKET}/ready/{number}"]) for number in range(2))


class Seaweed(Service):
    def __init__(self, folder: Path, host: str = "127.0.0.1") -> None:
        super().__init__(folder)
        # It records its own addresses, so they must stay the same.
        saved = folder / "ports.json"
        if not saved.exists():
            saved.write_text(json.dumps(free_ports(8)))
        self.ports: list[int] = json.loads(saved.read_text())
        self.endpoint = f"http://{host}:{self.ports[0]}"

        credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identity = {"name": "tensorkeep", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ("s3", "master", "volume", "filer")
        names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
        flags = dict(zip(names, map(str, self.ports), strict=True)) | {
            "dir": str(folder),
            "ip": host,
            "ip.bind": host,
            "s3": "true",
            "s3.config": str(folder / "s3.json"),
            "s3.port.iceberg": "0",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": "4096",
            "master.peers": "none",
            "volume.max": "100",
        }
        self.launch(
            [PROGRAMS / "bin/weed", "server", *(f"-{k}={v}" for k, v in flags.items())],
            lambda: make_bucket(self.endpoint),
        )

    def stop(self) -> None:
        super().stop()
        for port in self.ports:
            for left_behind in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left_behind.unlink()


def serve(folder: Path, flags: Sequence[str]) -> int:
    with (
        Postgres(folder / "postgres") as postgres,
        Seaweed(folder / "seaweed") as seaweed,
        contextlib.ExitStack() as running,
    ):
        command = [str(ROOT / "build/release/bin/tensorkeep-server"), "--data", f"{folder}/spool"]
        command += ["--store", f"s3://{BUCKET}/store", "--s3-endpoint", seaweed.endpoint, *flags]
        environment = os.environ | KEYS | {"TENSORKEEP_SERVER_CATALOG": postgres.url()}
        ports = (7470, 7472, 7474)
        for port in ports:
            where = ["--listen", f"127.0.0.1:{port}", "--http", f"127.0.0.1:{port + 1}"]
            server = running.enter_context(subprocess.Popen([*command, *where], env=environment))
            running.callback(server.terminate)
        addresses = ",".join(f"127.0.0.1:{port}" for port in ports)
        print(f"For clients: export TENSORKEEP_SERVER={addresses}", flush=True)
        return server.wait()


def run(command: Sequence[str]) -> int:
    with (
        tempfile.TemporaryDirectory(prefix="cluster.", dir=ROOT / "build") as folder,
        Postgres(Path(folder, "postgres")) as postgres,
        Seaweed(Path(folder, "seaweed")) as seaweed,
    ):
        places = {
            "TENSORKEEP_TEST_CATALOG": postgres.url(),
            "TENSORKEEP_TEST_S3_ENDPOINT": seaweed.endpoint,
        }
        return subprocess.call(command, env=os.environ | KEYS | places)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        match sys.argv[1:]:
            case ["serve", folder, *flags]:
                sys.exit(serve(Path(folder).resolve(), flags))
            case ["run", *command]:
                sys.exit(run(command))
            case _:
                sys.exit(__doc__)
    sys.exit(130)
