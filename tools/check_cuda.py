"""Runs the CUDA tests and benchmark from a wheel, with this Python's own PyTorch.

It installs the wheel into a temporary folder, and needs no network and no other package.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REQUIRE_GPU = "import sys, torch; sys.exit(not torch.cuda.is_available() and 'PyTorch sees no GPU')"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev cuda", description=__doc__)
    parser.add_argument("wheel", nargs="?", type=Path, help="by default, the one in build/dist")
    parser.add_argument("--rehearse", action="store_true", help="use the CPU, to try this command")
    arguments = parser.parse_args()
    wheel = arguments.wheel or next((ROOT / "build/dist").glob("*.whl"), None)
    if wheel is None:
        parser.error("name a wheel, or make one with `./dev build wheel`")

    with tempfile.TemporaryDirectory() as folder:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("TENSORKEEP_")}
        environment |= {"PYTHONPATH": folder, "TENSORKEEP_CONFIG": os.devnull}
        environment["TENSORKEEP_TEST_DEVICE"] = "cpu" if arguments.rehearse else "cuda"
        install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--target", folder]
        set_up = [[*install, str(wheel.resolve())]] + [["-c", REQUIRE_GPU]] * (
            not arguments.rehearse
        )
        checks = [
            ["-m", "unittest", "--verbose", "tests.cuda.test_cuda"],
            ["-m", "tests.cuda.benchmark"],
        ]

        def fails(step: list[str]) -> bool:
            return subprocess.call([sys.executable, *step], cwd=ROOT, env=environment) != 0

        # The benchmark runs even if a test fails, since time on a GPU is scarce.
        return int(any(map(fails, set_up)) or sum(map(fails, checks)) > 0)


if __name__ == "__main__":
    sys.exit(main())
