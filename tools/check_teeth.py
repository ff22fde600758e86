"""Shows that the race test has teeth: it must fail when any one protection is taken out.

For each, this compiles the one batch of sources that has it, from a changed copy, and links that
into a copy of the test. The checkout and its build stay as they are.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/release"
ONE_SERVER = "Races.ThePromises*"
# These two need tools/local_cluster.py.
THREE_SERVERS, SEGMENTS = "*/ClusterRaces.*", "*/SegmentRaces.*"


class Mutation(NamedTuple):
    protection: str
    # Under server.
    source: str
    # A pattern that must occur once, and what replaces it.
    old: str
    new: str
    # The tests that must notice.
    tests: str = ONE_SERVER


MUTATIONS = [
    Mutation(
        "the newest healthy checkpoint",
        "checkpoints/lifecycle/protection.cc",
        r"chosen.insert\(&checkpoint.row\);",
        "",
    ),
    Mutation(
        "a damaged checkpoint",
        "checkpoints/lifecycle/protection.cc",
        r"chosen.insert\(&checkpoint.row\);",
        "if (!checkpoint.row.damaged()) chosen.insert(&checkpoint.row);",
    ),
    Mutation(
        "a damaged best checkpoint",
        "checkpoints/lifecycle/retention_rules.cc",
        r"if \(checkpoint.row.has_nan_or_bad_mark\(\)\)",
        "if (checkpoint.row.has_nan_or_bad_mark() || checkpoint.row.damaged())",
    ),
    Mutation(
        "new Inf", "checkpoints/stored/new_inf.cc", r"row.inf_count == 0 \|\| !last_healthy", "true"
    ),
    Mutation("the latest", "checkpoints/lifecycle/protection.cc", r"&row == latest\)", "false)"),
    Mutation(
        "a tag", "checkpoints/lifecycle/protection.cc", r"if \(checkpoint.tagged\)", "if (false)"
    ),
    Mutation(
        "a reader",
        "checkpoints/lifecycle/protection.cc",
        r"if \(checkpoint.being_read\)",
        "if (false)",
    ),
    Mutation(
        "a rollback",
        "checkpoints/lifecycle/protection.cc",
        r"if \(row.superseded &&",
        "if (false &&",
    ),
    Mutation(
        "an undeletion",
        "checkpoints/lifecycle/protection.cc",
        r"\(checkpoint.recently_undeleted\)",
        "(false)",
    ),
    Mutation(
        "the operator's policy beside a job's",
        "checkpoints/lifecycle/retention_rules.cc",
        r"if \(policies.operators\)",
        "if (policies.operators && !policies.jobs)",
    ),
    Mutation(
        "what another policy saved",
        "checkpoints/lifecycle/retention_rules.cc",
        r"row.saved_under == fingerprint",
        "true",
    ),
    Mutation(
        "what a lower step pushes out",
        "checkpoints/lifecycle/retention_rules.cc",
        r"row.step < lowest_later_step",
        "true",
    ),
    Mutation(
        "the trash, for an order",
        "checkpoints/lifecycle/removal.cc",
        r"if \(cause == Cause::kPurged",
        "if (cause == Cause::kDeleted || cause == Cause::kPurged",
    ),
    Mutation(
        "the trash's clock", "checkpoints/lifecycle/trash_clock.cc", r"jumped \? 0", "false ? 0"
    ),
    Mutation(
        "what others wrote under an overwritten name",
        "checkpoints/save/publish.cc",
        r"!row_.job.empty\(\) && holder.job == row_.job",
        "true",
    ),
    Mutation(
        "a tag, without overwrite",
        "checkpoints/save/publish.cc",
        r"if \(row_.overwrite\)",
        "if (true)",
    ),
    Mutation(
        "a superseded checkpoint whose step is taken",
        "checkpoints/save/publish.cc",
        r"ProtectionOf\(store_, tx_, other\) <= weakest",
        "false",
    ),
    Mutation("one line of history", "checkpoints/save/place.cc", r"!terms.conditional\(\)", "true"),
    Mutation(
        "a live upload",
        "checkpoints/save/make_room.cc",
        r"if \(request.abort_older\(\)\)",
        "if (request.has_job())",
    ),
    Mutation(
        "the writers' lock",
        "catalog/postgres/connection.cc",
        r"statements.push_back\(kWritersLock\);",
        "{}",
        THREE_SERVERS,
    ),
    Mutation(
        "the project's lock, in recording a segment",
        "checkpoints/save/write.cc",
        r"LockProjectOf\(tx, segment.checkpoint, LockMode::kShared\);",
        "",
        SEGMENTS,
    ),
    Mutation(
        "the project's lock, in dropping references",
        "catalog/tables/objects.cc",
        r"(uint32_t most\) {)\s*LockProjectOf.*",
        r"\1",
        SEGMENTS,
    ),
    Mutation(
        "the project's lock, in an abort",
        "checkpoints/lifecycle/removal.cc",
        r"LockProjectOf.*",
        "",
        SEGMENTS,
    ),
    Mutation("a segment's lock", "checkpoints/save/write.cc", r"LockSegment\(.*", "", SEGMENTS),
]


def build_mutant(mutation: Mutation, folder: Path) -> Path:
    source = ROOT / "server" / mutation.source
    changed, count = re.subn(mutation.old, mutation.new, source.read_text())
    if count != 1:
        sys.exit(f"{mutation.old} occurs {count} times in {source}; bring this list up to date")
    (folder / "changed.cc").write_text(changed)

    commands = json.loads((BUILD / "compile_commands.json").read_text())
    [entry] = [each for each in commands if f'"{source}"' in Path(each["file"]).read_text()]
    batch = Path(entry["file"]).read_text().replace(str(source), str(folder / "changed.cc"))
    (folder / "batch.cc").write_text(batch)
    compiler = shlex.split(entry["command"])
    compiler[compiler.index("-o") :] = ["-O0", "-w", "-c", "batch.cc"]
    subprocess.run(compiler, cwd=folder, check=True)

    # Given before the libraries, this object keeps the linker from taking the original.
    steps = subprocess.check_output(
        ["ninja", "-t", "commands", "faults-tests"], cwd=BUILD, text=True
    )
    objects = f"{shlex.quote(str(folder / 'batch.o'))} -o {shlex.quote(str(folder / 'mutant'))}"
    link = steps.splitlines()[-1].replace("-o bin/faults-tests", objects)
    subprocess.run(link, shell=True, cwd=BUILD, check=True)
    return folder / "mutant"


def first_failure(program: Path, tests: str) -> str | None:
    """The test ends at the first of its seeds that fails."""
    environment = os.environ | {"TENSORKEEP_STRIDE": "1", "TENSORKEEP_SEED": "0"}
    test = [str(program), f"--gtest_filter={tests}"]
    result = subprocess.run(test, env=environment, capture_output=True, text=True)
    found = re.search(r"BROKEN PROMISE.*?\) (.*?)\)?$", result.stdout, re.MULTILINE)
    found = found or re.search(r": Failure\n(.*)", result.stdout)
    if result.returncode != 0 and not found:
        sys.exit(f"{program} ended with {result.returncode}:\n{result.stdout}{result.stderr}")
    return found[1] if found else None


def is_noticed(mutation: Mutation) -> bool:
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        failure = first_failure(build_mutant(mutation, Path(folder)), mutation.tests)
    verdict = f"noticed: {failure[:120]}" if failure else "NOT NOTICED"
    print(f"without the protection of {mutation.protection}: {verdict}", flush=True)
    return failure is not None


if __name__ == "__main__":
    chosen = [each for each in MUTATIONS if any(w in each.protection for w in sys.argv[1:] or [""])]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        tests = ":".join({each.tests for each in chosen})
        control = pool.submit(first_failure, BUILD / "bin/faults-tests", tests)
        results = list(pool.map(is_noticed, chosen))
    if failure := control.result():
        sys.exit(f"the race test fails with every protection in place: {failure}")
    print(f"the race test notices {sum(results)} of {len(results)}")
    sys.exit(0 if results and all(results) else 1)
