"""Starts the command line and the server, which are installed with the package."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from tensorkeep.errors import InputError

_FOLDER = Path(__file__).with_name("bin")
# A server stops when its stdin closes, so this set keeps the objects from being garbage-collected.
_running: set["Server"] = set()


def _run(name: str) -> NoReturn:
    os.execv(_FOLDER / name, [name, *sys.argv[1:]])


def run_cli() -> NoReturn:
    _run("tensorkeep")


def run_server() -> NoReturn:
    _run("tensorkeep-server")


class Server:
    """A server on a loopback port, which lives until `close` or until this process ends."""

    def __init__(self, folder: str | os.PathLike[str], capacity: int | str | None) -> None:
        self._outer_address = os.environ.get("TENSORKEEP_SERVER")
        flags = ["--listen=127.0.0.1:0", "--until-eof", f"--data={Path(folder).expanduser()}"]
        flags += [] if capacity is None else [f"--capacity={capacity}"]
        # The environment's settings are meant for some other server, so they are left out.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("TENSORKEEP_")}
        with tempfile.TemporaryFile() as log:
            # A session of its own lets the server outlive a Ctrl-C, and accept the job's last save.
            self._process = subprocess.Popen(
                [_FOLDER / "tensorkeep-server", *flags],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
            while True:
                has_ended = self._process.poll() is not None
                output = os.pread(log.fileno(), 2**16, 0).decode(errors="replace")
                if listening := re.search(r"listening on (\S+)\n", output):
                    break
                if has_ended:
                    self._process.communicate()
                    raise InputError(output.strip() or "the server did not start")
                time.sleep(0.01)
        self.address: str = listening[1]
        os.environ["TENSORKEEP_SERVER"] = self.address
        _running.add(self)

    def __repr__(self) -> str:
        return f"<Server at {self.address}{'' if self in _running else ', closed'}>"

    def close(self) -> None:
        self._process.terminate()
        if self in _running:
            _running.remove(self)
            self._process.communicate()
        if os.environ.get("TENSORKEEP_SERVER") == self.address:
            del os.environ["TENSORKEEP_SERVER"]
            if self._outer_address is not None:
                os.environ["TENSORKEEP_SERVER"] = self._outer_address

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(folder: str | os.PathLike[str], *, capacity: int | str | None = None) -> Server:
    """Starts a server on the folder, and makes it the default of this process and its children."""
    return Server(folder, capacity)
