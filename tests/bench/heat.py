"""Contenders take turns on one workload, in shuffled rounds."""

import os
import random
import statistics
import time
from collections import defaultdict

from tests.bench.meter import cost_of

# A contender whose turns have taken this long gets no more, and its rows say how many it had.
SECONDS_EACH = 30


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
        steps = ("save", "cold load", "warm load")
        self.rows = [self._row(c, s) for s in steps for c in contenders if (c, s) in self.costs]
        self._print()

    def _measure(self, contender, step, work):
        time.sleep(0.1)  # PyTorch's threads spin for a while after their work.
        cost = cost_of(work, contender.clients, contender.servers)
        self.costs[contender, step].append(cost)
        self.spent[contender] += cost.seconds

    def _take_turn(self, contender):
        def save():
            peak = contender.save()
            if self.durable:
                os.sync()
            return peak

        self._measure(contender, "save", save)
        if contender.load:
            os.sync()
            drop_from_cache(contender.folder)
            for step in (
                ("cold load",) if contender.kind == "ceiling" else ("cold load", "warm load")
            ):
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
            "step": step,
            "gb_per_second": statistics.median(rates),
            "rounds": rates,
            "cpu_seconds_per_gb": cpu_seconds / gigabytes,
            "peak_bytes": max(cost.peak_bytes for cost in costs),
        }

    def _print(self):
        print(f"\n{self.title:<48} median GB/s (range, rounds)   CPU s/GB  peak MiB")
        for row in self.rows:
            spread = f"({min(row['rounds']):.3f} to {max(row['rounds']):.3f}, {len(row['rounds'])})"
            print(
                f"  {row['step']:<11}{row['contender']:<38}{row['gb_per_second']:>6.3f}",
                f"{spread:<22}{row['cpu_seconds_per_gb']:>7.2f}{row['peak_bytes'] / 2**20:>10.0f}",
                flush=True,
            )

    def rate(self, step, name):
        (row,) = (row for row in self.rows if (row["step"], row["contender"]) == (step, name))
        return row["gb_per_second"]

    def best(self, step, *, kind, prefix=""):
        rows = (row for row in self.rows if (row["step"], row["kind"]) == (step, kind))
        return max(row["gb_per_second"] for row in rows if row["contender"].startswith(prefix))
