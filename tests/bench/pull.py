"""`pull` on the server's host, beside `cp` and `sync` of the same files."""

import os
import random
import statistics
import subprocess

from tests.bench import workloads
from tests.bench.report import ROUNDS, report, seconds_of
from tests.support.programs import Cli, Server

FILE_COUNT = 20_000


def compare(title, tk, source, work, at_least):
    """Both read from the page cache, and write to the disk that holds the store."""
    tk("push", source, source.stem)
    target = work / f"copy{source.suffix}"

    def copy():
        subprocess.run(["cp", "-r", source, target], check=True)
        os.sync()

    ways = {"pull": lambda: tk("pull", source.stem, target), "cp": copy}
    times = {name: [] for name in ways}
    # The first two rounds bring the store's files into the cache.
    for number in range(2 + ROUNDS):
        for name, way in ways.items():
            os.sync()
            times[name].append(seconds_of(way))
            if number == 0:
                subprocess.run(["diff", "-rq", source, target], check=True)
            subprocess.run(["rm", "-r", target], check=True)
    pulled, copied = (statistics.median(times[name][2:]) for name in ways)
    report(f"Seconds to pull {title}", pulled)
    report("  its rate / that of cp and sync", copied / pulled, at_least=at_least)


def pull(work):
    with Server(work / "store") as server:
        tk = Cli(server.address)
        model = workloads.Workload(work, workloads.gpt2_with_adamw()).state.path
        compare("GPT-2 with AdamW", tk, model, work, at_least=0.8)

        folder, rng = work / "many", random.Random(0)
        for number in range(FILE_COUNT):
            path = folder / f"part{number % 20}" / f"{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(rng.randbytes(rng.randrange(100, 8000)))
        compare(f"{FILE_COUNT:,} small files", tk, folder, work, at_least=0.5)
