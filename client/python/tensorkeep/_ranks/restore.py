"""A restore by all ranks, which either all succeed or all refuse with nothing changed."""

import hashlib
import warnings
from collections.abc import Callable
from typing import Any

from tensorkeep._ranks.group import Ranks
from tensorkeep._ranks.view import RankView
from tensorkeep._state.nodes import quoted
from tensorkeep._state.restoring import Report, Restorer
from tensorkeep._transfer.loading import Loader
from tensorkeep.errors import MismatchError


def restore(
    state: Any, name: str, opened: Callable[[], Loader], ranks: Ranks, strict: bool
) -> bool:
    """Returns whether the ranks, between them, took the whole checkpoint.

    1. If their states have different keys, as pipeline stages do, each learns the others'.
    2. Each matches its state with the checkpoint, and the leader judges what they found.
    3. An object whose state does not match may still accept it, so it is tried. If one refuses, all
       that were tried get their former state back.
    4. Each fills its tensors, and hands its objects their states.
    """
    restorer = Restorer(state)
    elsewhere = _paths_elsewhere(restorer, ranks) if ranks.size > 1 else None
    views: list[RankView] = []

    def plan() -> Report:
        loader = opened()
        views.append(RankView(loader.entries, ranks.rank, ranks.size))
        views[0].elsewhere, views[0].keys_differ = elsewhere or (), elsewhere is not None
        views[0].is_resized = (loader.checkpoint.world_size or 1) != ranks.size
        return restorer.plan(loader, views[0])

    def judge(reports: list[Report]) -> tuple[bool, bool]:
        gained = set[str]().union(*(report.gained for report in reports))
        left = [path for report in reports for path in report.left if path not in gained]
        at_top = [path for report in reports for path in report.left_at_top if path not in gained]
        doubts = [line for report in reports for line in report.doubts]
        mismatches = [line for report in reports for line in report.mismatches]
        mismatches += (f"{quoted(path)}: not in the state" for path in left + at_top * strict)
        if mismatches:
            refuse([mismatches, doubts])
        return not at_top, bool(doubts)

    def refuse(mismatches: list[list[str]]) -> None:
        if lines := list(dict.fromkeys(line for each in mismatches for line in each)):
            raise MismatchError(name, lines)

    is_whole, has_doubts = ranks.agree(plan, judge)
    if has_doubts:
        try:
            ranks.agree(restorer.run_trials, refuse)
        except BaseException:
            restorer.undo_trials()
            raise
    ranks.agree(restorer.finish, len)
    views[0].warn(name, views[0].fallbacks)
    for notice in views[0].notices:
        warnings.warn(notice, stacklevel=1)
    return is_whole


def _paths_elsewhere(restorer: Restorer, ranks: Ranks) -> set[str] | None:
    """Those that only other ranks' states have. None if all have the same."""
    own: set[str] = set()

    def digest() -> bytes:
        own.update(restorer.paths())
        return hashlib.sha256(repr(sorted(own)).encode()).digest()

    if ranks.agree(digest, lambda digests: len(set(digests)) == 1):
        return None
    return ranks.agree(lambda: own, lambda each: set[str]().union(*each)) - own
