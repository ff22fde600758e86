"""Runs clang-tidy on a build's own sources, and skips those that it has already passed.

Sources are checked in the batches that are compiled together, since parsing headers takes most of
the time. Some checks look only at the file that clang-tidy is given, and not at what that includes,
so a batch's sources are pasted into one file. A pass is remembered by the contents of every file
that was read, the compiler's flags, the configuration and clang-tidy's version, so it holds in any
checkout.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONFIGURATION = ROOT / ".clang-tidy"
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tensorkeep/clang-tidy"
# At a macro, the check for duplicate includes starts anew, as it should for each source.
SEPARATOR = ["#define TK_NEXT_SOURCE", "#undef TK_NEXT_SOURCE"]


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def digest_of(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).digest()


@functools.cache
def tool_version() -> str:
    return output_of(["clang-tidy", "--version"]).split("Host CPU")[0]


def sources_of(batch: Path) -> list[Path]:
    """Those that a unity file of CMake's includes. Any other file stands for itself."""
    included = re.findall(r'^#include "(/.*\.cc)"', batch.read_text(), re.MULTILINE)
    return [Path(name) for name in included] or [batch]


def findings_in(sources: list[Path], flags: list[str]) -> str:
    """What clang-tidy says of the sources, under their own names and lines. Empty if they pass."""
    lines: list[str] = []
    origins: list[str] = []
    for source in sources:
        for number, line in enumerate(source.read_text().splitlines() + SEPARATOR, 1):
            lines.append(line)
            origins.append(f"{source}:{number}")
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as pasted:
        print(*lines, sep="\n", file=pasted, flush=True)
        tidy = ["clang-tidy", "--quiet", f"--config-file={CONFIGURATION}", pasted.name]
        result = subprocess.run([*tidy, "--", *flags, "-w"], capture_output=True, text=True)
    if result.returncode == 0:
        return ""
    report = result.stdout or result.stderr or f"clang-tidy ended with {result.returncode}"
    return re.sub(rf"{re.escape(pasted.name)}:(\d+)", lambda at: origins[int(at[1]) - 1], report)


def fingerprint(compiler: str, flags: list[str], batch: Path) -> str:
    rule = output_of([compiler, *flags, "-M", str(batch)])
    inputs = map(Path, shlex.split(rule.replace("\\\n", " "))[1:])
    digest = hashlib.sha256((tool_version() + " ".join(flags).replace(str(ROOT), "")).encode())
    for path in [CONFIGURATION, Path(__file__), *inputs]:
        digest.update(digest_of(path))
    return digest.hexdigest()


def check(batch: Path, command: str) -> bool:
    compiler, *words = shlex.split(command)
    flags = words[: words.index("-o")]
    passed = PASSES / fingerprint(compiler, flags, batch)
    if not passed.exists():
        if findings := findings_in(sources_of(batch), flags):
            print(findings, flush=True)
            return False
        passed.touch()
    return True


def main(build: Path) -> int:
    PASSES.mkdir(parents=True, exist_ok=True)
    commands = {
        Path(entry["file"]): entry["command"]
        for entry in json.loads((build / "compile_commands.json").read_text())
        if not sources_of(Path(entry["file"]))[0].name.endswith(".pb.cc")
    }
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, commands, commands.values()))
    print(f"clang-tidy: {results.count(True)} batches are clean, {results.count(False)} are not")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
