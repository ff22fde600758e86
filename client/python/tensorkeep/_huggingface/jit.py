"""Detects the folder that `enable_jit_checkpoint` writes on SIGTERM without telling any callback.

Each rank saves when its own timer ends, so the ranks cannot synchronize. Instead, rank 0 watches
for their files.
"""

import zipfile
from pathlib import Path

from tensorkeep import _notices
from tensorkeep._huggingface.folders import STATE_FILE, generator_file
from tensorkeep._huggingface.options import Options
from tensorkeep._huggingface.ranks import wait_until

_UNFINISHED_MARK = "checkpoint-is-incomplete.txt"
# The job is about to be killed, and a rank that saves a step later may never write to this folder.
_WAIT_FOR_RANKS_SECONDS = 5.0


class JitWatch:
    """Distinguishes this job's files from those that were there when training began."""

    def __init__(self, options: Options) -> None:
        self._ranks = range(options.world_size) if options.world_size > 1 else range(0)
        self._old = {path: _mtime_ns(path) for path in options.output_dir.glob("checkpoint-*/*")}

    def has_written(self, folder: Path) -> bool:
        return self._is_new(folder / STATE_FILE)

    def wait_for_other_ranks(self, folder: Path) -> None:
        def late_ranks() -> list[int]:
            files = {rank: folder / generator_file(rank) for rank in self._ranks}
            return [
                rank
                for rank, file in files.items()
                if not (self._is_new(file) and zipfile.is_zipfile(file))
            ]

        def is_finished() -> bool:
            # With save_only_model, no rank saves its generators.
            waits_for_ranks = self._is_new(folder / generator_file(0)) and late_ranks()
            return not waits_for_ranks and not (folder / _UNFINISHED_MARK).exists()

        if not wait_until(is_finished, _WAIT_FOR_RANKS_SECONDS):
            _notices.warn(
                f"ranks {late_ranks()} did not save to {folder} in time; it is stored without "
                "their random generators, so a resumed job will draw other numbers on them"
            )

    def _is_new(self, path: Path) -> bool:
        return _mtime_ns(path) not in (None, self._old.get(path))


def _mtime_ns(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None
