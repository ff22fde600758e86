"""Runs groups of measures, each beside its target. See docs/benchmarks.md."""

import sys
import tempfile
import warnings
from pathlib import Path

from tests.bench.cluster import cluster
from tests.bench.deltas import deltas
from tests.bench.formats import formats
from tests.bench.gateway import gateway
from tests.bench.growth import growth
from tests.bench.jax_race import jax
from tests.bench.links import links, tls
from tests.bench.memory import memory
from tests.bench.page import page
from tests.bench.pull import pull
from tests.bench.race import race, speed
from tests.bench.ranks import ranks
from tests.bench.size import size
from tests.bench.stall import stall
from tests.support.programs import ROOT

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    each = [race, speed, pull, links, cluster, ranks, stall, jax, deltas, gateway]
    each += [memory, size, formats, growth, page, tls]
    groups = {group.__name__: group for group in each}
    if not set(sys.argv[1:]) <= set(groups):
        sys.exit(f"the groups are: {', '.join(groups)}")
    for group in [groups[name] for name in sys.argv[1:]]:
        # Not in /tmp, which may be memory.
        with tempfile.TemporaryDirectory(prefix="bench.", dir=ROOT / "build") as scratch:
            group(Path(scratch))
        print()
