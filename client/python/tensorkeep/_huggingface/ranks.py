"""Collective steps of a Trainer's ranks, over the Trainer's own process group."""

import contextlib
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch.distributed as dist

from tensorkeep._huggingface.folders import generator_file
from tensorkeep._huggingface.options import Options
from tensorkeep.errors import Error, InputError, UsageError

T = TypeVar("T")

# A network file system may take a moment to show a new file to other machines.
_VISIBLE_WITHIN_SECONDS = 5.0


def _is_distributed(options: Options) -> bool:
    return options.world_size > 1 and dist.is_available() and dist.is_initialized()


def own_rank(options: Options) -> int:
    return dist.get_rank() if _is_distributed(options) else 0


def on_each(options: Options, action: Callable[[], T]) -> list[T]:
    """Returns every rank's result. If the action raises on any rank, this raises on all."""
    if not _is_distributed(options):
        return [action()]
    outcomes: list[Any] = [None] * dist.get_world_size()
    try:
        result = action()
    except Exception as error:
        portable = InputError(f"rank {dist.get_rank()}: {error!r}")
        dist.all_gather_object(outcomes, error if isinstance(error, Error) else portable)
        raise
    dist.all_gather_object(outcomes, result)
    for outcome in outcomes:
        if isinstance(outcome, Error):
            raise outcome
    return outcomes


def share_a_folder(options: Options) -> bool:
    """Whether all ranks see rank 0's `output_dir`. Raises if they must, but do not."""
    if not _is_distributed(options):
        return True
    is_rank_zero = dist.get_rank() == 0
    probe = options.output_dir / on_each(options, lambda: f"_tensorkeep-{uuid.uuid4().hex}")[0]
    timeout_seconds = _VISIBLE_WITHIN_SECONDS if options.needs_shared_folder else 0
    try:
        on_each(options, lambda: probe.mkdir(parents=True) if is_rank_zero else None)
        sees_it = on_each(options, lambda: wait_until(probe.exists, timeout_seconds))
    finally:
        if is_rank_zero:
            with contextlib.suppress(OSError):
                probe.rmdir()
    if options.needs_shared_folder and not all(sees_it):
        option = "enable_jit_checkpoint" if options.saves_on_sigterm else "a sharded model"
        raise UsageError(
            f"rank {sees_it.index(False)} does not see rank 0's output_dir; with {option}, all "
            "ranks must share that folder, or their parts of a checkpoint would not be stored"
        )
    return all(sees_it)


def gather_generators(options: Options, folder: Path) -> None:
    """Copies each rank's RNG state file into rank 0's folder, when the ranks share no folder."""
    rank = dist.get_rank()

    def own_files() -> tuple[list[Path], bytes | None]:
        generators = folder / generator_file(rank)
        names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
        return names, generators.read_bytes() if generators.exists() else None

    def complete(reports: list[tuple[list[Path], bytes | None]]) -> None:
        for other, (_, generators) in enumerate(reports):
            if generators is not None:
                (folder / generator_file(other)).write_bytes(generators)
        for other, (names, _) in enumerate(reports):
            for name in names:
                if not name.match("rng_state*") and not (folder / name).exists():
                    raise UsageError(
                        f"rank {other} wrote {folder / name}, which rank 0 does not see; all ranks "
                        "must share output_dir, or that part of a checkpoint would not be stored"
                    )

    reports = on_each(options, own_files)
    on_each(options, lambda: complete(reports) if rank == 0 and folder.exists() else None)


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)
    return True
