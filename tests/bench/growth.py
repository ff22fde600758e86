"""Time and memory for each item, at one size and at ten times that."""

import shutil
import statistics
import subprocess
from collections import defaultdict

from tests.bench.report import report
from tests.support.programs import Listener, Server, program


def run_client(server, what, count):
    """Seconds for each phase, and the peak bytes of both ends."""
    timed = ["/usr/bin/time", "--format=%M", *program("tensorkeep-growth"), server.address]
    result = subprocess.run([*timed, what, str(count)], capture_output=True, text=True, check=True)
    phases = (line.split("\t") for line in result.stdout.splitlines())
    return {f"time to {phase}": float(seconds) for phase, seconds in phases} | {
        "client's memory": 1024 * int(result.stderr.splitlines()[-1]),
        "server's memory": server.peak_memory(),
    }


def compare(work, what, small, rounds):
    """The small size is measured before and after each large one."""
    measured = defaultdict(lambda: defaultdict(list))
    for count in [small, *[10 * small, small] * rounds]:
        with Server(work / "store") as server:
            for name, value in run_client(server, what, count).items():
                measured[name][count].append(value)
        shutil.rmtree(server.data)
        subprocess.run(["sync"], check=True)
    print(f"From {small:,} to {10 * small:,} {what}, for each:")
    for name, values in measured.items():
        few, many = (statistics.median(values[count]) for count in (small, 10 * small))
        unit, scale = ("s", 1) if name.startswith("time") else ("MiB", 2**20)
        report(
            f"  {name} ({few / scale:.3g} to {many / scale:.3g} {unit} in all)",
            many / few / 10,
            at_most=1.3,
        )


def growth(work):
    compare(work, "tensors", 10_000, rounds=7)
    compare(work, "checkpoints", 1000, rounds=1)
    compare(work, "megabytes", 1500, rounds=2)
    with Listener(
        [*program("tensorkeep-bench"), "discarding-server", "--data", work / "endless"]
    ) as server:
        measured = run_client(server, "ranks", 1024)
    report(
        "Seconds to admit 2,221,056 shards on 1,024 ranks", measured["time to admit"], at_most=10
    )
    report("  the server's peak MiB", measured["server's memory"] / 2**20)
