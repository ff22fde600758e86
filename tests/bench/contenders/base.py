"""What the race asks of a contender."""

import contextlib
import os
import shutil
import subprocess


class Contender:
    """It saves its workload's state into `folder`, and loads it back."""

    # "ours", "peer" or "ceiling".
    kind: str
    # Whether its bytes cross a socket, as they would between two machines.
    is_networked = False
    # The loads of a turn, of which the first finds nothing in the page cache.
    loads = ("cold load", "warm load")
    # One that only saves leaves this.
    load = None

    def __init__(self, name, workload, folder, servers=()):
        self.name, self.workload, self.folder = name, workload, folder
        self.state = workload.state.tensors
        self.clients = [os.getpid()]
        self.servers = [server.process.pid for server in servers]
        folder.mkdir(exist_ok=True)

    def checked(self):
        """The context of a load."""
        return self.workload.erased()

    def forget(self):
        shutil.rmtree(self.folder)
        self.folder.mkdir()


class Workers:
    """Processes that say "ready", and then answer each line with "done"."""

    def __init__(self, running, commands):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.processes = [running.enter_context(subprocess.Popen(c, **pipes)) for c in commands]
        for process in self.processes:
            running.callback(process.kill)
        self.pids = [process.pid for process in self.processes]
        self._expect(b"ready\n")

    def order(self, what):
        for process in self.processes:
            process.stdin.write(f"{what}\n".encode())
        self._expect(b"done\n")

    def _expect(self, answer):
        assert all(process.stdout.readline() == answer for process in self.processes)


class FileToFile:
    """For a program that copies the state's file, and brings it back as a new file in memory."""

    @property
    def copy(self):
        return self.workload.state.path.with_name("copy.safetensors")

    def run(self, command):
        """Returns its peak memory."""
        timed = ["/usr/bin/time", "--format=%M", *command]
        result = subprocess.run(timed, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return 1024 * int(result.stderr.splitlines()[-1])

    @contextlib.contextmanager
    def checked(self):
        yield
        subprocess.run(["cmp", self.copy, self.workload.state.path], check=True)
        self.copy.unlink()
