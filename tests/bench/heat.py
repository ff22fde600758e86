"""Contenders take turns on one workload, in shuffled rounds."""

import os
import random
import statistics
import threading
import time
from collections import defaultdict

from tests.bench.meter import cost_of

# A contender whose turns have taken this long gets no more, and its rows say how many it had.
SECONDS_EACH = 30
STEPS = ("save", "cold load", "second load", "warm load")
PLACES = {False: "On the same host", True: "Through sockets"}


def drop_from_cache(folder):
    for path in folder.rglob("*"):
        try:
            file = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            continue
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(file)


class Heat:
    """With `durable`, each save's time includes a sync of all that it has left in memory."""

    def __init__(self, title, contenders, rounds, durable=True):
        self.title, self.durable = title, durable
        self.costs, self.spent = defaultdict(list), defaultdict(float)
        order = random.Random(0)
        for _ in range(rounds):
            for contender in order.sample(contenders, len(contenders)):
                if self.spent[contender] < SECONDS_EACH:
                    self._take_turn(contender)
        self.rows = [self._row(c, s) for s in STEPS for c in contenders if (c, s) in self.costs]
        self._print()

    def _measure(self, contender, step, work):
        time.sleep(0.1)  # PyTorch's threads spin for a while after their work.
        # A Run goes on preparing its staging buffer after its first restore.
        for thread in threading.enumerate():
            if thread.name == "tensorkeep-pages":
                thread.join()
        cost = cost_of(work, contender.clients, contender.servers)
        self.costs[contender, step].append(cost)
        self.spent[contender] += cost.seconds

    def _take_turn(self, contender):
        def save():
            peak = contender.save()
            if self.durable:
                os.sync()
            return peak

        if contender.save:
            self._measure(contender, "save", save)
        if contender.load:
            os.sync()
            drop_from_cache(contender.folder)
            for step in contender.loads:
                with contender.checked():
                    self._measure(contender, step, contender.load)
        contender.forget()
        os.sync()

    def _row(self, contender, step):
        costs, gigabytes = self.costs[contender, step], contender.workload.size / 1e9
        rates = [gigabytes / cost.seconds for cost in costs]
        cpu_seconds = statistics.median(cost.cpu_seconds for cost in costs)
        return {
            "workload": self.title,
            "contender": contender.name,
            "kind": contender.kind,
            "networked": contender.is_networked,
            "step": step,
            "gb_per_second": statistics.median(rates),
            "rounds": rates,
            "cpu_seconds_per_gb": cpu_seconds / gigabytes,
            "peak_bytes": max(cost.peak_bytes for cost in costs),
        }

    def _print(self):
        print(f"\n{self.title:<48} median GB/s (range, rounds)   CPU s/GB  peak MiB")
        for networked, place in PLACES.items():
            rows = [row for row in self.rows if row["networked"] == networked]
            print(f" {place}\n" * bool(rows), end="")
            for row in rows:
                print(_line_of(row), flush=True)

    def row(self, step, name):
        (row,) = (row for row in self.rows if (row["step"], row["contender"]) == (step, name))
        return row

    def rate(self, step, name):
        return self.row(step, name)["gb_per_second"]

    def best(self, step, prefix="", **wanted):
        """Returns the best rate among the rows whose fields have the `wanted` values."""
        rows = (row for row in self.rows if (wanted | {"step": step}).items() <= row.items())
        return max(row["gb_per_second"] for row in rows if row["contender"].startswith(prefix))


def _line_of(row):
    spread = f"({min(row['rounds']):.3f} to {max(row['rounds']):.3f}, {len(row['rounds'])})"
    return (
        f"  {row['step']:<12}{row['contender']:<37}{row['gb_per_second']:>6.3f} "
        f"{spread:<22}{row['cpu_seconds_per_gb']:>7.2f}{row['peak_bytes'] / 2**20:>10.0f}"
    )
