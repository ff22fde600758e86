"""The device that these checks use. A rehearsal of `./dev cuda` makes it the CPU."""

import os

DEVICE = os.environ.get("TENSORKEEP_TEST_DEVICE", "cuda")
