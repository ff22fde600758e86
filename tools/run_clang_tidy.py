"""Runs clang-tidy on a build's own sources, and skips those that it has already passed.

Sources are checked in the batches that are compiled together, since parsing headers takes most of
the time. A pass is remembered by the contents of every file that was read, the compiler's flags,
the configuration and clang-tidy's version, so it holds in any checkout.
"""

import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path.cwd()
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tensorkeep/clang-tidy"


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def digest_of(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes().replace(bytes(ROOT), b"")).digest()


@functools.cache
def tool_version() -> str:
    return output_of(["clang-tidy", "--version"]).split("Host CPU")[0]


def fingerprint(command: str) -> str:
    words = shlex.split(command)
    del words[words.index("-o") : words.index("-o") + 2]
    inputs = shlex.split(output_of([*words, "-M"]).replace("\\\n", " "))[1:]
    digest = hashlib.sha256((tool_version() + command.replace(str(ROOT), "")).encode())
    for path in [".clang-tidy", *inputs]:
        digest.update(digest_of(path))
    return digest.hexdigest()


def check(build: Path, source: str, command: str) -> bool:
    passed = PASSES / fingerprint(command)
    if not passed.exists():
        tidy = ["clang-tidy", "--quiet", "-p", str(build), "--extra-arg=-w", source]
        result = subprocess.run(tidy, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        passed.touch()
    return True


def main(build: Path) -> int:
    PASSES.mkdir(parents=True, exist_ok=True)
    commands = {
        entry["file"]: entry["command"]
        for entry in json.loads((build / "compile_commands.json").read_text())
        if not entry["file"].endswith(".pb.cc")
    }
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(functools.partial(check, build), commands, commands.values()))
    print(f"clang-tidy: {results.count(True)} batches are clean, {results.count(False)} are not")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
