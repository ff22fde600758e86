"""What one save or load costs."""

import os
import re
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Cost:
    seconds: float
    # Of the whole machine, so clients, servers and the kernel's own threads all count.
    cpu_seconds: float
    peak_bytes: int


def machine_cpu_seconds():
    user, nice, system, _idle, _iowait, irq, softirq = Path("/proc/stat").read_text().split()[1:8]
    return sum(map(int, (user, nice, system, irq, softirq))) / os.sysconf("SC_CLK_TCK")


def status_bytes(pid, field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def cost_of(work, clients, servers):
    """Memory is the servers' peak, the clients' growth, and what `work` returns for others."""
    for pid in (*clients, *servers):
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
    before = sum(status_bytes(pid, "VmRSS") for pid in clients)
    cpu, start = machine_cpu_seconds(), time.perf_counter()
    others = work() or 0
    seconds, cpu = time.perf_counter() - start, machine_cpu_seconds() - cpu
    peak = sum(status_bytes(pid, "VmHWM") for pid in (*clients, *servers))
    return Cost(seconds, cpu, max(0, peak - before) + others)
