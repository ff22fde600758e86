"""How much more host memory this process can take before the kernel would kill it."""

import contextlib
from pathlib import Path


def _fields_of(path: Path) -> dict[str, int]:
    lines = (line.split() for line in path.read_text().splitlines())
    return {words[0]: int(words[1]) for words in lines}


def free_memory_bytes() -> int:
    """Counts the page cache as free. A container's or a scheduler's limit applies, in cgroup v2."""
    free = 1024 * _fields_of(Path("/proc/meminfo"))["MemAvailable:"]
    own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip().lstrip("/"))
    for group in (own, *own.parents):
        folder = "/sys/fs/cgroup" / group
        # A group without a limit has no such file, or the word "max" in it.
        with contextlib.suppress(OSError, ValueError):
            limit, used = (
                int((folder / "memory.max").read_text()),
                _fields_of(folder / "memory.stat"),
            )
            free = min(free, limit - used["anon"] - used["shmem"])
    return free
